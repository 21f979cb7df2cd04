// A stand-in for NCCL that moves no data, for tests of time limits and aborts.
//
// An init never ends if it has over 8 ranks. A send never finishes connecting. An all-reduce's kernel
// never ends, and an abort waits for every kernel.
// The process aborts if a communicator is aborted in a way that NCCL does not allow.

#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { INTERNAL_ERROR = 3, IN_PROGRESS = 7 };
typedef struct { char bytes[128]; } unique_id;
typedef struct { _Atomic int is_blocking, is_in_call, status; pthread_t caller; uint64_t is_aborted; } comm;

int cuCtxSynchronize(void);
int cuStreamWaitValue64_v2(void *stream, uint64_t *word, uint64_t value, unsigned flags);

// How many communicators have been aborted, for tests to read.
int mock_aborts;

// The communicators of this thread's unfinished call or group.
static __thread comm *unfinished[8];
static __thread int unfinished_count;

static int version(void) { return getenv("MOCK_NCCL_VERSION") ? atoi(getenv("MOCK_NCCL_VERSION")) : 22809; }

static int wait_for_ever(comm *c) {
    c->caller = pthread_self();
    unfinished[unfinished_count++] = c;
    for (c->is_in_call = c->is_blocking; c->is_blocking;) pause();
    return c->status = IN_PROGRESS;
}

int ncclCommInitRankConfig(comm **out, int size, unique_id id, int rank, void *config) {
    comm *c = *out = calloc(1, sizeof(comm));
    c->is_blocking = getenv("NCCL_COMM_BLOCKING") != NULL;
    return size > 8 ? wait_for_ever(c) : c->is_blocking ? 0 : IN_PROGRESS;
}

int ncclCommAbort(comm *c) {
    if (!c) return 0;
    int is_another_threads = c->status == IN_PROGRESS && !pthread_equal(c->caller, pthread_self());
    if (c->is_in_call || c->is_aborted || (is_another_threads && version() < 21900)) abort();
    while (unfinished_count) unfinished[--unfinished_count]->status = INTERNAL_ERROR;
    __atomic_store_n(&c->is_aborted, 1, __ATOMIC_SEQ_CST);
    cuCtxSynchronize();
    __atomic_add_fetch(&mock_aborts, 1, __ATOMIC_SEQ_CST);
    return 0;
}

int ncclAllReduce(void *from, void *to, size_t count, int of, int op, comm *c, void *stream) {
    c->is_in_call = 1;
    cuStreamWaitValue64_v2(stream, &c->is_aborted, 1, 0);
    return c->is_in_call = 0;
}

// NCCL 2.18 says that it has succeeded while it is still in progress.
int ncclSend(void *from, size_t count, int of, int peer, comm *c, void *stream) {
    return wait_for_ever(c) && version() >= 21900 ? IN_PROGRESS : 0;
}

int ncclGroupEnd(void) { return unfinished_count ? IN_PROGRESS : 0; }
int ncclCommGetAsyncError(comm *c, int *status) { return *status = c->status, 0; }
int ncclGetVersion(int *code) { return *code = version(), 0; }
int ncclGetUniqueId(unique_id *id) { return memset(id, 1, sizeof *id), 0; }
const char *ncclGetErrorString(int status) { return "mock"; }
const char *ncclGetLastError(comm *c) { return ""; }

#define SUCCEEDS(name) int name(void) { return 0; }
SUCCEEDS(ncclCommFinalize) SUCCEEDS(ncclCommDestroy) SUCCEEDS(ncclGroupStart)
SUCCEEDS(ncclReduce) SUCCEEDS(ncclReduceScatter) SUCCEEDS(ncclBroadcast) SUCCEEDS(ncclAllGather) SUCCEEDS(ncclRecv)
