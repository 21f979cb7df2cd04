// Where MPI's messages differ from allfold's own, and threads.
#include <pthread.h>

#include "harness.h"

enum { LARGE = 100000 };

static int *counting_from(int first, int count) {
    int *values = malloc(count * sizeof *values);
    for (int i = 0; i < count; i++) values[i] = first + i;
    return values;
}

// A message that is too long is used up, whichever way it is received.
void truncation(void) {
    MPI_Comm comm = returning_errors();
    int *sent = counting_from(7, LARGE);
    for (int way = 0; way < 6; way++) {
        MPI_Request sends[2], receive;
        MPI_Message message;
        MPI_Status status;
        int got[3] = {0}, code, class;
        MPI_Isend(sent, way % 2 ? LARGE : 3, MPI_INT, next, 5, comm, &sends[0]);
        MPI_Isend(&rank, 1, MPI_INT, next, 5, comm, &sends[1]);
        if (way < 2) {
            code = MPI_Recv(got, 2, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &status);
        } else if (way < 4) {
            MPI_Irecv(got, 2, MPI_INT, previous, 5, comm, &receive);
            code = MPI_Wait(&receive, &status);
        } else {
            MPI_Mprobe(previous, 5, comm, &message, MPI_STATUS_IGNORE);
            code = MPI_Mrecv(got, 2, MPI_INT, &message, &status);
        }
        MPI_Error_class(code, &class);
        CHECK(class == MPI_ERR_TRUNCATE && status.MPI_SOURCE == previous && status.MPI_TAG == 5);
        CHECK(got[0] == 7 && got[1] == 8 && got[2] == 0);
        CHECK(MPI_Recv(got, 1, MPI_INT, previous, 5, comm, &status) == MPI_SUCCESS && got[0] == previous);
        MPI_Status statuses[2];
        CHECK(MPI_Waitall(2, sends, statuses) == MPI_SUCCESS);
    }
    MPI_Comm_free(&comm);
    free(sent);
}

// A message that is too long does not go on to a later receive, and its send does not wait for MPI_Wait.
void truncation_among_receives(void) {
    MPI_Comm comm = returning_errors();
    MPI_Datatype every_other;
    MPI_Type_vector(2, 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    int *sent = counting_from(7, LARGE), *later = counting_from(0, LARGE);
    for (int way = 0; way < 4; way++) {
        MPI_Request receives[2];
        MPI_Status statuses[2];
        int got[4] = {0}, is_spread = way / 2, count;
        MPI_Irecv(got, is_spread ? 1 : 2, is_spread ? every_other : MPI_INT, previous, 5, comm, &receives[0]);
        MPI_Irecv(later, LARGE, MPI_INT, previous, 5, comm, &receives[1]);
        MPI_Barrier(comm);
        MPI_Ssend(sent, way % 2 ? LARGE : 3, MPI_INT, next, 5, comm);
        MPI_Ssend(&rank, 1, MPI_INT, next, 5, comm);
        MPI_Barrier(comm);
        CHECK(MPI_Waitall(2, receives, statuses) == MPI_ERR_IN_STATUS);
        FAILS(statuses[0].MPI_ERROR, MPI_ERR_TRUNCATE, "but the buffer holds 8");
        CHECK(got[0] == 7 && got[1 + is_spread] == 8 && got[2 - is_spread] == 0 && got[3] == 0);
        MPI_Get_count(&statuses[1], MPI_INT, &count);
        CHECK(statuses[1].MPI_ERROR == MPI_SUCCESS && count == 1 && later[0] == previous);
    }
    MPI_Type_free(&every_other);
    MPI_Comm_free(&comm);
    free(sent);
    free(later);
}

// They go on, even when their datatype and their communicator are freed too.
void freed_requests(void) {
    MPI_Comm comm = returning_errors();
    MPI_Datatype every_other;
    MPI_Request request;
    int *sent = counting_from(rank, LARGE), *got = calloc(LARGE, sizeof *got), spread[4] = {-1, -1, -1, -1};
    MPI_Type_vector(2, 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    MPI_Irecv(spread, 1, every_other, previous, 1, comm, &request);
    MPI_Request_free(&request);
    MPI_Type_free(&every_other);
    MPI_Isend(sent, LARGE, MPI_INT, next, 0, comm, &request);
    MPI_Request_free(&request);
    CHECK(request == MPI_REQUEST_NULL);
    MPI_Ssend(sent, 2, MPI_INT, next, 1, comm);
    MPI_Irecv(got, LARGE, MPI_INT, previous, 0, comm, &request);
    MPI_Comm_free(&comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(got[0] == previous && got[LARGE - 1] == previous + LARGE - 1);
    CHECK(spread[0] == previous && spread[1] == -1 && spread[2] == previous + 1 && spread[3] == -1);
    free(sent);
    free(got);
}

void probing_a_rank_that_has_freed(void) {
    MPI_Comm comm = returning_errors();
    MPI_Barrier(comm);
    if (rank == 1) MPI_Comm_free(&comm);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) return;
    for (int i = 0, found; i < 100; i++)
        CHECK(MPI_Iprobe(1, MPI_ANY_TAG, comm, &found, MPI_STATUS_IGNORE) == MPI_SUCCESS && !found);
    MPI_Comm_free(&comm);
}

static void *cancel(void *request) {
    MPI_Cancel(request);
    return NULL;
}

// One thread cancels what another waits for. The next receive gets the message.
void cancellation(void) {
    MPI_Request request;
    MPI_Status status;
    pthread_t thread;
    int got = -1, is_cancelled;
    MPI_Irecv(&got, 1, MPI_INT, previous, 3, MPI_COMM_WORLD, &request);
    MPI_Request copy = request;
    pthread_create(&thread, NULL, cancel, &copy);
    MPI_Wait(&request, &status);
    pthread_join(thread, NULL);
    MPI_Test_cancelled(&status, &is_cancelled);
    CHECK(is_cancelled && got == -1);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Sendrecv(&rank, 1, MPI_INT, next, 3, &got, 1, MPI_INT, previous, 3, MPI_COMM_WORLD, &status);
    CHECK(got == previous);
}

// The message that replaces a buffer is there before the call begins.
void replacing_after_arrival(void) {
    int value = rank;
    if (rank > 0) MPI_Probe(previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv_replace(&value, 1, MPI_INT, next, 0, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK(value == previous);

    MPI_Request request;
    if (rank > 0) MPI_Probe(previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Isendrecv_replace(&value, 1, MPI_INT, next, 0, previous, 0, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(value == (previous + size - 1) % size);
}

// The buffer is not read, so it need not exist.
void sends_to_nobody(void) {
    MPI_Datatype every_other;
    MPI_Request request;
    void *nowhere = (void *)4096;
    MPI_Status status;
    MPI_Type_vector(2, 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    MPI_Isend(nowhere, 1, every_other, MPI_PROC_NULL, 0, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Bsend(nowhere, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
    MPI_Sendrecv(nowhere, 1, every_other, MPI_PROC_NULL, 0, NULL, 0, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD, &status);
    CHECK(status.MPI_SOURCE == MPI_PROC_NULL);
    MPI_Type_free(&every_other);
}

// Each would deadlock if a send above the eager size waited for its receive alone.
void large_exchanges(void) {
    int *values = counting_from(rank, LARGE), room = LARGE * sizeof(int) + MPI_BSEND_OVERHEAD, count;
    void *attached = malloc(room);
    MPI_Status status;
    MPI_Sendrecv_replace(values, LARGE, MPI_INT, next, 0, previous, 0, MPI_COMM_WORLD, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK(count == LARGE && values[0] == previous && values[LARGE - 1] == previous + LARGE - 1);

    MPI_Buffer_attach(attached, room);
    MPI_Bsend(values, LARGE, MPI_INT, previous, 0, MPI_COMM_WORLD);
    memset(values, 0xff, LARGE * sizeof *values);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Recv(values, LARGE, MPI_INT, next, 0, MPI_COMM_WORLD, &status);
    CHECK(values[0] == rank && values[LARGE - 1] == rank + LARGE - 1);
    MPI_Buffer_detach(&attached, &room);
    free(attached);
    free(values);
}

enum { THREADS = 4, ROUNDS = 20 };

struct worker {
    pthread_t thread;
    int number;
    MPI_Comm own;
    long sum;
};

static void *work(void *argument) {
    struct worker *worker = argument;
    int is_main;
    MPI_Is_thread_main(&is_main);
    CHECK(!is_main);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Request request;
        MPI_Message message;
        MPI_Comm comm;
        int sent = worker->number * ROUNDS + round, got, total = sent;
        // The threads compete for each other's messages.
        MPI_Issend(&sent, 1, MPI_INT, next, worker->number, MPI_COMM_WORLD, &request);
        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(&got, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
        worker->sum += got;
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Comm_dup(worker->own, &comm);
        MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_INT, MPI_SUM, comm);
        CHECK(total == sent * size);
        MPI_Comm_free(&comm);
    }
    return NULL;
}

void threads(void) {
    struct worker workers[THREADS] = {0};
    long sum = 0;
    for (int i = 0; i < THREADS; i++) {
        workers[i].number = i;
        MPI_Comm_dup(MPI_COMM_WORLD, &workers[i].own);
    }
    for (int i = 0; i < THREADS; i++) pthread_create(&workers[i].thread, NULL, work, &workers[i]);
    for (int i = 0; i < THREADS; i++) {
        pthread_join(workers[i].thread, NULL);
        sum += workers[i].sum;
    }
    for (int i = 0; i < THREADS; i++) MPI_Comm_free(&workers[i].own);
    CHECK(sum == THREADS * ROUNDS * (THREADS * ROUNDS - 1) / 2);
    MPI_Barrier(MPI_COMM_WORLD);
}

// Along a periodic dimension of one rank, that rank is its own neighbour on both sides.
void grids(void) {
    int dims[2] = {0}, periods[2] = {1, 1}, sent[4], got[4], found;
    MPI_Dims_create(72, 2, dims);
    CHECK(dims[0] == 9 && dims[1] == 8);

    MPI_Comm grid;
    MPI_Request any;
    MPI_Cart_create(MPI_COMM_WORLD, 2, (int[]){size, 1}, periods, 0, &grid);
    MPI_Irecv(&found, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, grid, &any);
    for (int side = 0; side < 4; side++) sent[side] = 10 * rank + side;
    MPI_Neighbor_alltoall(sent, 1, MPI_INT, got, 1, MPI_INT, grid);
    CHECK(got[0] == 10 * previous + 1 && got[1] == 10 * next && got[2] == 10 * rank + 3 && got[3] == 10 * rank + 2);
    MPI_Send(&(int){-5}, 1, MPI_INT, rank, 0, grid);
    MPI_Wait(&any, MPI_STATUS_IGNORE);
    CHECK(found == -5);
    MPI_Comm_free(&grid);
}
