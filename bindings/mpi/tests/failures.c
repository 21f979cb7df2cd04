// What a program hears when something goes wrong.
#include <unistd.h>

#include "harness.h"

static int handled;

static void handler(MPI_Comm *comm, int *code, ...) {
    int ranks;
    MPI_Comm_size(*comm, &ranks);
    CHECK(ranks == size);
    handled = *code;
}

void unsupported(void) {
    MPI_Comm comm = returning_errors(), new;
    MPI_Errhandler custom;
    MPI_File file;
    MPI_Win window;
    enum { CLASS = MPI_ERR_UNSUPPORTED_OPERATION };
    FAILS(MPI_File_open(comm, "x", MPI_MODE_RDONLY, MPI_INFO_NULL, &file), CLASS, "MPI_File_open: ", "files");
    FAILS(MPI_Win_create(NULL, 0, 1, MPI_INFO_NULL, comm, &window), CLASS, "MPI_Win_create: ", "windows");
    FAILS(MPI_Comm_spawn("x", NULL, 1, MPI_INFO_NULL, 0, comm, &new, NULL), CLASS, "MPI_Comm_spawn: ", "spawning");
    FAILS(MPI_Intercomm_create(comm, 0, comm, 0, 0, &new), CLASS, "MPI_Intercomm_create: ", "inter-communicators");

    MPI_Comm_create_errhandler(handler, &custom);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, custom);
    MPI_Errhandler_free(&custom);
    CHECK(MPI_Win_fence(0, MPI_WIN_NULL) == handled);
    FAILS(handled, CLASS, "MPI_Win_fence: ");
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_free(&comm);
}

// Each is refused by name, and harms nothing.
void bad_arguments(void) {
    MPI_Comm comm = returning_errors(), new;
    MPI_Datatype type, freed;
    MPI_Group group, part;
    int value = 1, position = 0;
    double real = 1;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    FAILS(MPI_Send(&value, 1, MPI_INT, 9, 0, comm), MPI_ERR_RANK, "MPI_Send: there is no rank 9");
    FAILS(MPI_Send(&value, 1, MPI_INT, 0, -1, comm), MPI_ERR_TAG, "the tag -1");
    FAILS(MPI_Send(&value, -2, MPI_INT, 0, 0, comm), MPI_ERR_COUNT, "the count -2");
    FAILS(MPI_Send(NULL, 1, MPI_INT, 0, 0, comm), MPI_ERR_BUFFER, "null");
    FAILS(MPI_Send(MPI_IN_PLACE, 1, MPI_INT, 0, 0, comm), MPI_ERR_BUFFER, "MPI_IN_PLACE");
    FAILS(MPI_Send(&value, 1, MPI_SUM, 0, 0, comm), MPI_ERR_TYPE, "0x58000003 is no datatype");
    FAILS(MPI_Bcast(&value, 1, MPI_INT, 9, comm), MPI_ERR_ROOT, "rank 9");
    FAILS(MPI_Allreduce(MPI_IN_PLACE, &real, 1, MPI_DOUBLE, MPI_BXOR, comm), MPI_ERR_OP, "MPI_BXOR cannot reduce MPI_DOUBLE");
    FAILS(MPI_Comm_rank(comm, NULL), MPI_ERR_ARG, "MPI_Comm_rank: ", "null");
    FAILS(MPI_Pack(&real, 1, MPI_DOUBLE, &value, 4, &position, comm), MPI_ERR_TRUNCATE, "8 bytes");
    FAILS(MPI_Cart_create(comm, 2, (int[]){size, 2}, (int[]){0, 0}, 0, &new), MPI_ERR_DIMS, ", 2] cannot be made");
    FAILS(MPI_Dims_create(7, 2, (int[]){2, 0}), MPI_ERR_DIMS, "[2, 0]");
    MPI_Comm_group(comm, &group);
    FAILS(MPI_Group_incl(group, 2, (int[]){1, 1}, &part), MPI_ERR_RANK, "rank 1 is listed twice");
    MPI_Group_free(&group);
    MPI_Type_contiguous(1 << 30, MPI_DOUBLE, &type);
    FAILS(MPI_Type_contiguous(1 << 30, type, &freed), MPI_ERR_COUNT, "larger than memory");
    freed = type;
    MPI_Type_free(&type);
    FAILS(MPI_Type_size(freed, &value), MPI_ERR_TYPE, "has been freed");
    CHECK(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS && value == size);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_free(&comm);
}

// Every rank gets both calls. Other communicators still work.
void mismatch(void) {
    MPI_Comm comm = returning_errors();
    float values[4] = {0};
    int code = MPI_Allreduce(MPI_IN_PLACE, values, rank == 1 ? 4 : 3, MPI_FLOAT, MPI_SUM, comm);
    FAILS(code, MPI_ERR_NOT_SAME, "MPI_Allreduce: ", "rank 1 called all_reduce(4 x f32, sum)", "all_reduce(3 x f32, sum)");
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Comm_free(&comm);
}

// Only rank 1 has a bad argument. The others must not take its next call for the one that it missed.
void refusal_on_one_rank(void) {
    for (int way = 0; way < 3; way++) {
        MPI_Comm comm = returning_errors();
        MPI_Request request;
        int value = 1, code;
        MPI_Op op = rank == 1 ? MPI_OP_NULL : MPI_SUM;
        if (way == 0) code = MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, op, comm);
        else if (way == 1) code = MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_INT, op, comm, &request);
        else code = MPI_Allreduce_init(MPI_IN_PLACE, &value, 1, MPI_INT, op, comm, MPI_INFO_NULL, &request);
        if (rank == 1) {
            FAILS(code, MPI_ERR_OP, "null handle");
            if (way < 2) code = MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm, &request);
            else code = MPI_Allreduce_init(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm, MPI_INFO_NULL, &request);
        }
        if (way == 2) MPI_Start(&request);
        if (way > 0 || rank == 1) code = MPI_Wait(&request, MPI_STATUS_IGNORE);
        FAILS(code, MPI_ERR_NOT_SAME, "rank 1 ", "all_reduce");
        if (way == 2) MPI_Request_free(&request);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Comm_free(&comm);
    }
}

// Rank 1 of three vanishes. Each call has a communicator of its own, so each must find that out.
void dead_rank(void) {
    MPI_Comm comms[6], rotated;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    int value = 0;
    for (int i = 0; i < LENGTH(comms); i++) comms[i] = returning_errors();
    MPI_Comm_split(comms[0], 0, next, &rotated);
    MPI_Irecv(&value, 1, MPI_INT, 2 - rank, 0, comms[4], &requests[0]);
    MPI_Irecv(&value, 1, MPI_INT, 1, 0, comms[4], &requests[1]);
    // Its peers have finished every collective by the time that it hears from them.
    if (rank != 1) MPI_Send(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
    for (int i = 0; rank == 1 && i < 2; i++) MPI_Recv(NULL, 0, MPI_INT, 2 * i, 0, MPI_COMM_WORLD, statuses);
    if (rank == 1) _exit(0);

    enum { CLASS = MPI_ERR_PROC_ABORTED };
    FAILS(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comms[0]), CLASS, "MPI_Allreduce: ", "rank 1 (");
    FAILS(MPI_Recv(&value, 1, MPI_INT, 1, 0, comms[1], statuses), CLASS, "MPI_Recv: ", "rank 1 (");
    FAILS(MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comms[2], statuses), CLASS, "rank 1 (");
    FAILS(MPI_Probe(MPI_ANY_SOURCE, 0, comms[3], statuses), CLASS, "MPI_Probe: ", "rank 1 (");
    FAILS(MPI_Barrier(rotated), CLASS, "rank 2 (", "in MPI_COMM_WORLD, rank 2 is rank 1");
    // The first request waits for a rank that is alive, and that will never send.
    CHECK(MPI_Waitall(2, requests, statuses) == MPI_ERR_IN_STATUS);
    FAILS(MPI_ERR_IN_STATUS, MPI_ERR_IN_STATUS, "MPI_Waitall: ", "rank 1 (");
    CHECK(statuses[0].MPI_ERROR == MPI_ERR_PENDING && requests[0] != MPI_REQUEST_NULL);
    FAILS(statuses[1].MPI_ERROR, CLASS, "rank 1 (");
    // A freed communicator's handler still gets the errors of its requests.
    MPI_Irecv(&value, 1, MPI_INT, 1, 0, comms[5], &requests[1]);
    MPI_Comm_free(&comms[5]);
    FAILS(MPI_Wait(&requests[1], statuses), CLASS, "MPI_Wait: ", "rank 1 (");
    // The receive comes first: once the peer has the message, its MPI_Finalize fails MPI_COMM_WORLD.
    MPI_Irecv(NULL, 0, MPI_INT, 2 - rank, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Send(NULL, 0, MPI_INT, 2 - rank, 0, MPI_COMM_WORLD);
    MPI_Wait(&requests[1], statuses);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
}

void early_finalize(void) {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    if (rank != 1) FAILS(MPI_Barrier(MPI_COMM_WORLD), MPI_ERR_NOT_SAME, "rank 1 called MPI_Finalize");
}

// These two end the job. .ci/mpi checks its status and what it prints.
void fatal_error(void) {
    if (rank == 1) MPI_Send(NULL, 0, MPI_INT, 9, 0, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void finalize(void) { MPI_Finalize(); }

void aborting(void) {
    if (rank == 1) atexit(finalize);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    // The reason reaches the ranks that it has a link to. Others may only see it exit.
    MPI_Sendrecv(NULL, 0, MPI_INT, next, 0, NULL, 0, MPI_INT, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(NULL, 0, MPI_INT, previous, 0, NULL, 0, MPI_INT, next, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Abort(MPI_COMM_WORLD, 42);
    FAILS(MPI_Barrier(MPI_COMM_WORLD), MPI_ERR_PROC_ABORTED, "rank 1 aborted", "the code 42");
}
