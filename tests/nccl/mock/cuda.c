// A stand-in for the CUDA driver, so that windows can be tested with no GPU.
//
// A stream is a thread with a bounded queue. Device memory is a memfd, and its addresses have a bit
// set that makes the host fault on them. A new stream gets the handle of the last that was destroyed.
// The process aborts if a callback calls CUDA, or if memory is freed that another process has open.

#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

enum { OUT_OF_MEMORY = 2, NOT_READY = 600, NOT_SUPPORTED = 801, DEPTH = 1024, PAGE = 4096 };
enum kind { COPY, FILL, WAIT, WRITE, CALL, KERNEL };
static const uint64_t ON_DEVICE = 1ull << 60;

typedef struct { enum kind kind; uint64_t to, from, count, value, delay; } work;
typedef struct queue { work items[DEPTH]; uint64_t given, done; struct queue *next; } queue;
typedef struct stream { queue *of; intptr_t context; struct stream *next_free; } stream;
typedef struct { queue *on; uint64_t at; } event;
// The page before an allocation.
typedef struct { int pid, fd; size_t bytes; } header;
typedef union { header of; char bytes[64]; } ipc_handle;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static queue *queues;
static stream *default_stream, *free_streams;
static __thread int is_stream, depth;
// A context is its device's number plus 1.
static __thread intptr_t contexts[8];

// How many allocations there are, for tests to read.
int mock_allocations;

static void *host(uint64_t address) { return (void *)(address & ~ON_DEVICE); }

static void carry_out(work w) {
    uint32_t *to = host(w.to), *from = host(w.from);
    switch (w.kind) {
    case COPY: memmove(to, from, w.count); break;
    case FILL: memset(to, w.value, w.count); break;
    case CALL: ((void (*)(void *))w.to)((void *)w.from); break;
    case WAIT:
        while ((int64_t)(__atomic_load_n((uint64_t *)to, __ATOMIC_SEQ_CST) - w.value) < 0) usleep(100);
        break;
    case WRITE: __atomic_store_n((uint64_t *)to, w.value, __ATOMIC_SEQ_CST); break;
    case KERNEL: // The one in kernel.rs.
        usleep(w.delay / 1000);
        for (size_t i = 0; i < w.count; i++) to[i] = from[i] + w.value;
    }
}

static void *run(void *argument) {
    queue *s = argument;
    is_stream = 1;
    for (pthread_mutex_lock(&lock);; s->done++, pthread_cond_broadcast(&changed)) {
        while (s->done == s->given) pthread_cond_wait(&changed, &lock);
        pthread_mutex_unlock(&lock);
        carry_out(s->items[s->done % DEPTH]);
        pthread_mutex_lock(&lock);
    }
    return NULL;
}

int cuStreamCreate(stream **out, unsigned flags) {
    pthread_t thread;
    queue *q = calloc(1, sizeof(queue));
    pthread_mutex_lock(&lock);
    q->next = queues, queues = q;
    *out = free_streams ? free_streams : calloc(1, sizeof(stream));
    free_streams = (*out)->next_free;
    **out = (stream){q, contexts[depth]};
    pthread_mutex_unlock(&lock);
    return pthread_create(&thread, NULL, run, q);
}

int cuStreamDestroy_v2(stream *s) {
    pthread_mutex_lock(&lock);
    s->next_free = free_streams, free_streams = s;
    return pthread_mutex_unlock(&lock);
}

static queue *resolve(stream *s) { return (s ? s : default_stream)->of; }

static int enqueue(stream *s, work w) {
    queue *q = resolve(s);
    pthread_mutex_lock(&lock);
    while (q->given - q->done == DEPTH) pthread_cond_wait(&changed, &lock);
    q->items[q->given++ % DEPTH] = w;
    pthread_cond_broadcast(&changed);
    return pthread_mutex_unlock(&lock);
}

int cuEventRecord(event *e, stream *s) {
    pthread_mutex_lock(&lock);
    *e = (event){resolve(s), resolve(s)->given};
    return pthread_mutex_unlock(&lock);
}

static int reach(event e, int waits) {
    pthread_mutex_lock(&lock);
    while (waits && e.on->done < e.at) pthread_cond_wait(&changed, &lock);
    int status = e.on && e.on->done < e.at ? NOT_READY : 0;
    pthread_mutex_unlock(&lock);
    return status;
}

int cuEventCreate(event **out, unsigned flags) { return !(*out = calloc(1, sizeof(event))); }
int cuEventDestroy_v2(event *e) { return free(e), 0; }
int cuEventQuery(event *e) { return reach(*e, 0); }
int cuStreamQuery(stream *s) { event end; return cuEventRecord(&end, s), reach(end, 0); }
int cuStreamSynchronize(stream *s) { event end; return cuEventRecord(&end, s), reach(end, 1); }
int cuStreamGetCtx(stream *s, intptr_t *context) { return *context = s->context, 0; }
int cuStreamGetId(stream *s, queue **id) { return *id = resolve(s), 0; }
int cuStreamIsCapturing(stream *s, int *status) { return *status = 0; }

int cuCtxSynchronize(void) {
    for (queue *q = queues; q; q = q->next) cuStreamSynchronize(&(stream){q});
    return 0;
}

int cuMemcpyAsync(uint64_t to, uint64_t from, size_t bytes, stream *s) { return enqueue(s, (work){COPY, to, from, bytes}); }
int cuMemcpyHtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, stream *s) { return cuMemcpyAsync(to, from, bytes, s); }
int cuMemcpyDtoHAsync_v2(uint64_t to, uint64_t from, size_t bytes, stream *s) { return cuMemcpyAsync(to, from, bytes, s); }
int cuMemcpyHtoD_v2(uint64_t to, uint64_t from, size_t bytes) { return cuMemcpyAsync(to, from, bytes, NULL) || cuStreamSynchronize(NULL); }
int cuMemcpyDtoH_v2(uint64_t to, uint64_t from, size_t bytes) { return cuMemcpyHtoD_v2(to, from, bytes); }
int cuMemsetD8Async(uint64_t to, uint8_t value, size_t bytes, stream *s) { return enqueue(s, (work){FILL, to, 0, bytes, value}); }
int cuStreamWaitValue64_v2(stream *s, uint64_t word, uint64_t value, unsigned flags) { return enqueue(s, (work){WAIT, word, 0, 0, value}); }
int cuStreamWriteValue64_v2(stream *s, uint64_t word, uint64_t value, unsigned flags) { return enqueue(s, (work){WRITE, word, 0, 0, value}); }
int cuLaunchHostFunc(stream *s, uint64_t function, uint64_t data) { return enqueue(s, (work){CALL, function, data}); }

int cuModuleGetLoadingMode(int *mode) { return *mode = 1, 0; }
int cuModuleLoadData(void **module, const char *ptx) { return 0; }
int cuModuleGetFunction(void **function, void *module, const char *name) { return 0; }
int cuLaunchKernel(void *function, int gx, int gy, int gz, int bx, int by, int bz, int shared, stream *s, uint64_t **p, void *extra) {
    return enqueue(s, (work){KERNEL, *p[0], *p[1], *p[2], *p[3], *p[4]});
}

static int map(uint64_t *address, int fd, size_t bytes) {
    char *start = mmap(NULL, PAGE + bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    *address = (uint64_t)(start + PAGE) | ON_DEVICE;
    return start == MAP_FAILED ? OUT_OF_MEMORY : 0;
}

int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
    if (bytes > 1ull << 32) return OUT_OF_MEMORY;
    int fd = memfd_create("mock-gpu", MFD_CLOEXEC);
    if (ftruncate(fd, PAGE + bytes) || map(address, fd, bytes)) return OUT_OF_MEMORY;
    *(header *)host(*address - PAGE) = (header){getpid(), fd, bytes};
    __atomic_add_fetch(&mock_allocations, 1, __ATOMIC_SEQ_CST);
    return 0;
}

int cuIpcCloseMemHandle(uint64_t address) {
    if (getenv("MOCK_CLOSES_SLOWLY")) usleep(200000);
    cuCtxSynchronize();
    header *of = host(address - PAGE);
    return munmap(of, PAGE + of->bytes);
}

int cuMemFree_v2(uint64_t address) {
    header *at = host(address - PAGE), of = *at;
    cuCtxSynchronize();
    if (flock(of.fd, LOCK_EX | LOCK_NB)) abort();
    __atomic_sub_fetch(&mock_allocations, 1, __ATOMIC_SEQ_CST);
    return munmap(at, PAGE + of.bytes) || close(of.fd);
}

int cuIpcGetMemHandle(ipc_handle *out, uint64_t address) {
    *out = (ipc_handle){.bytes = {0}};
    out->of = *(header *)host(address - PAGE);
    return getenv("MOCK_REFUSES_EXPORT") ? NOT_SUPPORTED : 0;
}

int cuIpcOpenMemHandle_v2(uint64_t *address, ipc_handle handle, unsigned flags) {
    if (getenv("MOCK_REFUSES_IMPORT")) return NOT_SUPPORTED;
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.of.pid, handle.of.fd);
    int fd = open(path, O_RDWR);
    // The mapping keeps the lock.
    return flock(fd, LOCK_SH) || map(address, fd, handle.of.bytes) || close(fd);
}

int cuMemHostRegister_v2(void *start, size_t bytes, unsigned flags) { return getenv("MOCK_REFUSES_PIN") ? NOT_SUPPORTED : 0; }
int cuMemHostUnregister(void *start) { return cuCtxSynchronize(); }
int cuMemHostGetDevicePointer_v2(uint64_t *address, uint64_t start, unsigned flags) { return *address = start | ON_DEVICE, 0; }

int cuInit(unsigned flags) { return default_stream ? 0 : cuStreamCreate(&default_stream, 0); }
int cuGetErrorString(int status, const char **text) { return *text = status == OUT_OF_MEMORY ? "out of memory" : "refused", 0; }
int cuDeviceGetCount(int *count) { return *count = 2, 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char *name, int capacity, int device) { return strcpy(name, "mock"), 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { return *value = 9, 0; }
int cuDevicePrimaryCtxRetain(intptr_t *context, int device) { return *context = device + 1, 0; }
int cuCtxGetDevice(int *device) { return *device = contexts[depth] - 1, 0; }
int cuCtxSetCurrent(intptr_t context) { return contexts[depth] = context, 0; }
int cuCtxPushCurrent_v2(intptr_t context) { return is_stream ? abort(), 1 : (contexts[++depth] = context, 0); }
int cuCtxPopCurrent_v2(intptr_t *context) { return *context = contexts[depth--], 0; }
