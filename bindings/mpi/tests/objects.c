// Attributes and info objects.
#include "harness.h"

static int deletions;

static int count_deletion(MPI_Comm comm, int key, void *value, void *state) {
    (void)comm, (void)key, (void)state;
    deletions += value == &deletions;
    return MPI_SUCCESS;
}

// A key lives as long as an attribute has it.
void freed_keys(void) {
    int key, copy, before = deletions;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, count_deletion, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_WORLD, copy = key, &deletions);
    MPI_Comm_free_keyval(&key);
    MPI_Comm_delete_attr(MPI_COMM_WORLD, copy);
    CHECK(key == MPI_KEYVAL_INVALID && deletions == before + 1);
}

void info_strings(void) {
    MPI_Info info;
    MPI_Comm comm;
    MPI_Request request;
    char text[] = "......";
    int room = 0, found, likeness;
    MPI_Info_create(&info);
    MPI_Info_set(info, "colour", "green");
    MPI_Info_get_string(info, "colour", &room, NULL, &found);
    CHECK(found && room == 6);
    room = 3;
    MPI_Info_get_string(info, "colour", &room, text, &found);
    CHECK(room == 6 && !memcmp(text, "gr\0...", 6));
    MPI_Comm_idup_with_info(MPI_COMM_WORLD, info, &comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_compare(comm, MPI_COMM_WORLD, &likeness);
    CHECK(likeness == MPI_CONGRUENT);
    MPI_Comm_free(&comm);
    MPI_Info_free(&info);
}
