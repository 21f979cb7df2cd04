// The two binary interfaces.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>

#include "harness.h"

static void *find(const char *name) {
    void *symbol = dlsym(RTLD_DEFAULT, name);
    if (!symbol) fail(__FILE__, __LINE__, name);
    return symbol;
}

// The library exports each of its constants for MPItrampoline, and uses the same value for MPICH.
// constants.inc has a line for each of those variables, with its size.
void constants(void) {
    int checked = 0, bytes;
#define CONSTANT(variable, width, name)                                                                  \
    CHECK(width == 4 ? *(int *)find(variable) == (int)(intptr_t)name                                     \
          : sizeof(name) == 4 ? *(uintptr_t *)find(variable) == (unsigned)(intptr_t)name                 \
                              : *(intptr_t *)find(variable) == (intptr_t)name);                          \
    /* MPICH writes the size of such a datatype in its handle. */                                        \
    if (sizeof(name) == 4 && (unsigned)(intptr_t)name >> 24 == 0x4c)                                     \
        CHECK(!MPI_Type_size((int)(intptr_t)name, &bytes) && bytes == ((intptr_t)name >> 8 & 0xff));     \
    checked++;
#include "constants.inc"
    CHECK(checked > 250);

    char text[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Get_library_version(text, &bytes);
    CHECK(!strncmp(text, "allfold ", 8) && bytes == (int)strlen(text));

    MPI_Request requests[2];
    MPI_Status statuses[3] = {[2] = {7, 7, 7, 7, 7}};
    MPI_Isend("abc", 3, MPI_CHAR, next, 11, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(text, 9, MPI_CHAR, previous, MPI_ANY_TAG, MPI_COMM_WORLD, &requests[1]);
    MPI_Waitall(2, requests, statuses);
    CHECK(statuses[1].MPI_SOURCE == previous && statuses[1].MPI_TAG == 11 && statuses[1].MPI_ERROR == MPI_SUCCESS);
    CHECK(statuses[1].count_lo == 3 && statuses[1].count_hi_and_cancelled == 0 && statuses[2].count_lo == 7);
    MPI_Status_set_elements_x(statuses, MPI_BYTE, (3LL << 32) + 5);
    MPI_Status_set_cancelled(statuses, 1);
    CHECK(statuses[0].count_lo == 5 && statuses[0].count_hi_and_cancelled == 7);
}

static int scans;

int MPI_Scan(const void *input, void *output, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    scans++;
    return PMPI_Scan(input, output, count, type, op, comm);
}

// A profiler replaces a function, and calls the library's under its second name.
void profiling(void) {
    int before = scans, ranks;
    MPI_Scan(&(int){1}, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK(scans == before + 1 && ranks == rank + 1);
}

// MPItrampoline's handles and status.
typedef uintptr_t Handle;
typedef struct {
    uint64_t hidden[3];
    int source, tag, error;
} Status;

int MPIABI_Init_thread(int *, char ***, int, int *) __attribute__((weak));
int MPIABI_Finalize(void) __attribute__((weak));
int MPIABI_Is_thread_main(int *) __attribute__((weak));
int MPIABI_Comm_split(Handle, int, int, Handle *) __attribute__((weak));
int MPIABI_Comm_free(Handle *) __attribute__((weak));
int MPIABI_Isend(const void *, int, Handle, int, int, Handle, Handle *) __attribute__((weak));
int MPIABI_Irecv(void *, int, Handle, int, int, Handle, Handle *) __attribute__((weak));
int MPIABI_Waitall(int, Handle *, Status *) __attribute__((weak));
int MPIABI_Get_count(const Status *, Handle, int *) __attribute__((weak));
int MPIABI_Allgather(const void *, int, Handle, void *, int, Handle, Handle) __attribute__((weak));

static void *ask_if_main(void *answer) {
    MPIABI_Is_thread_main(answer);
    return NULL;
}

static Handle handle(const char *name) { return *(Handle *)find(name); }

// It starts and ends within the other interface's job, as JAX does within mpi4py's.
void trampoline(void) {
    Handle integer = handle("MPIABI_INT"), comm = -1, requests[2] = {-1, -1};
    Status statuses[2];
    pthread_t thread;
    int got[8], count;
    MPIABI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &count);
    pthread_create(&thread, NULL, ask_if_main, &count);
    pthread_join(thread, NULL);
    CHECK(count == 1);
    MPIABI_Comm_split(handle("MPIABI_COMM_WORLD"), 0, rank, &comm);
    MPIABI_Isend((int[]){rank, 5}, 2, integer, next, 11, comm, &requests[0]);
    MPIABI_Irecv(got, 8, integer, previous, 11, comm, &requests[1]);
    MPIABI_Waitall(2, requests, statuses);
    MPIABI_Get_count(&statuses[1], integer, &count);
    CHECK(got[0] == previous && count == 2 && requests[1] == handle("MPIABI_REQUEST_NULL"));
    CHECK(statuses[1].source == previous && statuses[1].tag == 11 && statuses[1].error == 0);
    MPIABI_Allgather(&rank, 1, integer, got, 1, integer, comm);
    CHECK(got[0] == 0 && got[size - 1] == size - 1);
    MPIABI_Comm_free(&comm);
    CHECK(comm == handle("MPIABI_COMM_NULL"));
    MPIABI_Finalize();
    MPI_Barrier(MPI_COMM_WORLD);
}

static _Thread_local long allocations;

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *malloc(size_t bytes) { return allocations++, __libc_malloc(bytes); }
void *calloc(size_t count, size_t bytes) { return allocations++, __libc_calloc(count, bytes); }
void *realloc(void *old, size_t bytes) { return allocations++, __libc_realloc(old, bytes); }

// The first calls fill caches, and a rank that is kept waiting may allocate. So this looks at the best of many calls.
#define CHECK_NO_ALLOCATION(calls)                                               \
    do {                                                                         \
        int clean = 0;                                                           \
        for (int round = 0; round < 200; round++) {                              \
            long before = allocations;                                           \
            calls;                                                               \
            clean += allocations == before;                                      \
        }                                                                        \
        CHECK(clean > 0);                                                        \
    } while (0)

void no_allocation(void) {
    long before = allocations;
    MPI_Comm comm = returning_errors();
    MPI_Status status;
    double value = 1, sum, all[8] = {0};
    CHECK(allocations > before);
    CHECK_NO_ALLOCATION(MPI_Send(&value, 1, MPI_DOUBLE, next, 0, comm);
                        MPI_Recv(&sum, 1, MPI_DOUBLE, previous, 0, comm, &status));
    CHECK_NO_ALLOCATION(MPI_Send(&value, 1, MPI_DOUBLE, next, 0, comm);
                        MPI_Recv(&sum, 1, MPI_DOUBLE, previous, MPI_ANY_TAG, comm, &status));
    CHECK_NO_ALLOCATION(MPI_Sendrecv(&value, 1, MPI_DOUBLE, next, 0, &sum, 1, MPI_DOUBLE, previous, 0, comm, &status));
    CHECK_NO_ALLOCATION(MPI_Allreduce(&value, &sum, 1, MPI_DOUBLE, MPI_SUM, comm));
    CHECK_NO_ALLOCATION(MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_MAX, comm));
    CHECK_NO_ALLOCATION(MPI_Bcast(&value, 1, MPI_DOUBLE, 0, comm));
    CHECK_NO_ALLOCATION(MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all, 1, MPI_DOUBLE, comm));
    CHECK_NO_ALLOCATION(MPI_Barrier(comm));
    MPI_Comm_free(&comm);
}
