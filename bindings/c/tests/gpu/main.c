// The NCCL path and windows, as one of two launched ranks on GPU 0. .ci/gpu runs it.
// With the argument `windows` it tests only those, which .ci/c does on a stand-in for the driver.

#include <dlfcn.h>

#include "../harness.h"

static int (*to_device)(void *, const void *, size_t), (*to_host)(void *, const void *, size_t);
static int32_t *in, *out;
static allfold_nccl *nccl;

enum { BYTES = 8 * sizeof(int32_t) };

// The driver is loaded by hand so that this builds with no CUDA.
static void allocate(void) {
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW), *context;
    int (*retain)(void **, int), (*use)(void *), (*allocate)(int32_t **, size_t);
    CHECK(cuda);
    *(void **)&retain = dlsym(cuda, "cuDevicePrimaryCtxRetain");
    *(void **)&use = dlsym(cuda, "cuCtxSetCurrent");
    *(void **)&allocate = dlsym(cuda, "cuMemAlloc_v2");
    *(void **)&to_device = dlsym(cuda, "cuMemcpyHtoD_v2");
    *(void **)&to_host = dlsym(cuda, "cuMemcpyDtoH_v2");
    CHECK(!retain(&context, 0) && !use(context) && !allocate(&in, BYTES) && !allocate(&out, BYTES));
}

// Makes `call` with `out` full of -1, and compares what it then holds.
#define GIVES(call, ...)                                \
    do {                                                \
        int32_t host[8];                                \
        CHECK(!to_device(out, memset(host, -1, BYTES), BYTES)); \
        OK(call);                                       \
        OK(allfold_nccl_synchronize(nccl, NULL));       \
        CHECK(!to_host(host, out, BYTES));              \
        HOLDS(host, __VA_ARGS__);                       \
    } while (0)

// Rank 0's part is in GPU memory, and rank 1's in the host's.
static void windows(allfold_context *world, allfold_gpu *gpu) {
    const allfold_memory HOST = ALLFOLD_MEMORY_HOST, GPU = ALLFOLD_MEMORY_GPU;
    const int r = allfold_rank(world), other = 1 - r, b = 10 * other;
    allfold_gpu_window *window, *hasty;
    int32_t host[8] = {0};
    size_t count;
    uint64_t value;
    bool is_direct;
    void *part;
    OK(allfold_gpu_window_create(world, gpu, r ? HOST : GPU, 8 + r, I32, 1, &window));
    CHECK(allfold_gpu_window_count(window, other, &count) == ALLFOLD_OK && count == 8u + other);
    CHECK(allfold_gpu_window_is_direct(window, r, &is_direct) == ALLFOLD_OK && is_direct);
    REFUSED(allfold_gpu_window_is_direct(window, 2, &is_direct), "out of range");
    REFUSED(allfold_gpu_window_put(window, in, GPU, 8, I32, other, 2, NULL), "do not fit");
    REFUSED(allfold_gpu_window_put(window, in, 7, 1, I32, other, 0, NULL), "`memory` is 7");

    OK(allfold_gpu_window_put(window, (int32_t[]){77}, HOST, 1, I32, other, 0, NULL));
    OK(allfold_gpu_window_put_signal(window, in, GPU, 2, I32, other, 1, 0, 2, NULL));
    OK(allfold_gpu_window_signal(window, other, 0, 3, NULL));
    OK(allfold_gpu_window_enqueue_wait_signal(window, 0, 5, &other, 1, 60, NULL));
    OK(allfold_gpu_window_get(window, host, HOST, 4, I32, r, 0, NULL));
    HOLDS(host, 77, b, b + 1, 0);
    OK(allfold_gpu_window_part(window, &part));
    CHECK(!to_host(memset(host, -1, BYTES), part, BYTES));
    HOLDS(host, 77, b, b + 1, 0);
    OK(allfold_gpu_window_wait_signal(window, 0, 5, &other, 1, 60));
    CHECK(allfold_gpu_window_read_signal(window, 0, &value) == ALLFOLD_OK && value == 5);
    CHECK(allfold_gpu_window_reset_signal(window, 0, &value, NULL) == ALLFOLD_OK && value == 5);
    OK(allfold_gpu_window_flush(window, NULL));
    OK(allfold_gpu_window_get(window, out, GPU, 3, I32, other, 0, NULL));
    OK(allfold_gpu_window_synchronize(window, NULL));
    CHECK(!to_host(host, out, BYTES));
    HOLDS(host, 77, 10 * r, 10 * r + 1);
    OK(allfold_gpu_window_fence(window, NULL));

    OK(allfold_gpu_window_with_timeout(window, 0.2, &hasty));
    OK(allfold_barrier(world, NULL));
    if (r == 0) {
        OK(allfold_gpu_window_enqueue_wait_signal(window, 0, 1, &other, 1, 60, NULL));
        FAILS(allfold_gpu_window_synchronize(hasty, NULL), ALLFOLD_TIMED_OUT, "timed out");
    } else {
        FAILS(allfold_gpu_window_wait_signal(window, 0, 1, &other, 1, 60), ALLFOLD_ABORTED, "timed out");
    }
    allfold_gpu_window_free(hasty);
    allfold_gpu_window_free(window);
}

static void collectives(allfold_context *world, allfold_gpu *gpu) {
    allfold_nccl_group *group;
    OK(allfold_nccl_create(world, gpu, &nccl));
    const int r = allfold_nccl_rank(nccl), b = 10 * r;
    CHECK(r == allfold_rank(world) && allfold_nccl_size(nccl) == 2);
    char line[400];
    OK(allfold_nccl_describe(nccl, line, sizeof line));
    CHECK(strstr(line, r ? "rank 1 of 2, GPU 0" : "rank 0 of 2, GPU 0") && strstr(line, "NCCL 2."));
    CHECK(allfold_nccl_describe(nccl, line, 6) == ALLFOLD_OK && !strcmp(line, "group"));
    REFUSED(allfold_nccl_describe(nccl, line, 0), "`capacity` is 0");

    REFUSED(allfold_nccl_all_reduce(nccl, out, out + 1, 2, I32, SUM, NULL, NULL), "overlap");
    REFUSED(allfold_nccl_all_to_all(nccl, out, out, 1, I32, NULL, NULL), "overlap");
    GIVES(allfold_nccl_all_reduce(nccl, in, out, 2, I32, SUM, NULL, NULL), 10, 12, -1);
    // 0x38 is 1 in one 8-bit float, and 0.5 in the other.
    GIVES(allfold_nccl_all_reduce(nccl, in + 4, out, 4, ALLFOLD_DTYPE_F8E4M3, SUM, NULL, NULL), 0x40404040, -1);
    GIVES(allfold_nccl_all_reduce(nccl, in + 4, out, 4, ALLFOLD_DTYPE_F8E5M2, SUM, NULL, NULL), 0x3c3c3c3c, -1);
    GIVES(allfold_nccl_reduce(nccl, in, r ? out : NULL, 1, I32, SUM, 1, NULL, NULL), r ? 10 : -1, -1);
    GIVES(allfold_nccl_reduce_scatter(nccl, in, out, 2, I32, SUM, NULL, NULL), 10 + 4 * r, 12 + 4 * r, -1);
    GIVES(allfold_nccl_reduce_scatter(nccl, out, out + r, 1, I32, SUM, NULL, NULL), r - 2, -1 - r, -1);
    GIVES(allfold_nccl_broadcast(nccl, r ? in : out, 2, I32, 1, NULL, NULL), r ? -1 : 10, r ? -1 : 11, -1);
    GIVES(allfold_nccl_all_gather(nccl, in, out, 2, I32, NULL, NULL), 0, 1, 10, 11, -1);
    GIVES(allfold_nccl_gather(nccl, in, r ? NULL : out, 1, I32, 0, NULL, NULL), r ? -1 : 0, r ? -1 : 10, -1);
    GIVES(allfold_nccl_scatter(nccl, r ? in : NULL, out, 1, I32, 1, NULL, NULL), 10 + r, -1);
    GIVES(allfold_nccl_all_to_all(nccl, in, out, 1, I32, NULL, NULL), r, 10 + r, -1);
    OK(allfold_nccl_group_create(&group));
    OK(allfold_nccl_send(nccl, in, 2, I32, 1 - r, NULL, group));
    OK(allfold_nccl_recv(nccl, out, 2, I32, 1 - r, NULL, group));
    GIVES(allfold_nccl_group_enqueue(group), 10 - b, 11 - b, -1);
    allfold_nccl_group_free(group);
    OK(allfold_nccl_close(nccl, NULL));
    allfold_nccl_free(nccl);

    char id[ALLFOLD_NCCL_ID_BYTES];
    void *raw;
    if (r == 0) OK(allfold_nccl_unique_id(gpu, id));
    OK(allfold_broadcast(world, id, sizeof id, ALLFOLD_DTYPE_U8, 0, NULL));
    OK(allfold_nccl_from_unique_id(id, gpu, r, 2, 60, &nccl));
    GIVES(allfold_nccl_all_reduce(nccl, in, out, 1, I32, ALLFOLD_OP_MAX, NULL, NULL), 10, -1);
    OK(allfold_nccl_synchronize_all((const allfold_nccl *[]){nccl}, (void *[]){NULL}, 1, 60));
    CHECK(allfold_nccl_raw(nccl, &raw) == ALLFOLD_OK && raw);
    OK(allfold_barrier(world, NULL));
    OK(allfold_nccl_abort(nccl, "enough"));
    FAILS(allfold_nccl_synchronize(nccl, NULL), ALLFOLD_ABORTED, "enough");
    allfold_nccl_free(nccl);
}

int main(int argc, char **argv) {
    allfold_context *world;
    allfold_gpu *gpu;
    OK(allfold_context_create(NULL, &world));
    OK(allfold_gpu_open(NULL, 0, &gpu));
    const int b = 10 * allfold_rank(world);
    allocate();
    CHECK(!to_device(in, (int32_t[8]){b, b + 1, b + 2, b + 3, 0x38383838}, BYTES));
    if (argc == 1 || strcmp(argv[1], "windows")) collectives(world, gpu);
    windows(world, gpu);
    allfold_gpu_free(gpu);
    allfold_context_free(world);
    announce("gpu passed");
    return 0;
}
