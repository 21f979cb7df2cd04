// Runs the fragments of docs/c.md, which .ci/c writes to the files that are included below.

#include <stdio.h>

#include "../harness.h"

int main(void) {
    allfold_context *world;
#include "settings.c"
    const int rank = allfold_rank(world), size = allfold_size(world);
    check_usable(exact, rank);
    allfold_context_free(exact);

#include "status.c"

    const int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    allfold_gpu *gpu;
    allfold_gpu_window *source;
    void *data, *stream = NULL;
    OK(allfold_gpu_open(NULL, 0, &gpu));
    OK(allfold_gpu_window_create(world, gpu, ALLFOLD_MEMORY_GPU, 1024, ALLFOLD_DTYPE_F32, 0, &source));
    OK(allfold_gpu_window_part(source, &data));
#include "window.c"

    // The fragments leave out the checks of their calls.
    CHECK(!*allfold_error_message());
    allfold_gpu_window_free(source);
    allfold_gpu_free(gpu);
    allfold_context_free(world);
}
