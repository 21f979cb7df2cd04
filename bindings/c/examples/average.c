// Averages a gradient over all ranks, and passes a message round a ring while that runs.
//
//   cc average.c -o average $(pkg-config --cflags --libs allfold)
//   allfold run -n 4 -- ./average

#include <allfold.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 1 << 16, RING_TAG = 7 };

static void check(allfold_status status) {
    if (status != ALLFOLD_OK) {
        fprintf(stderr, "%s\n", allfold_error_message());
        exit(EXIT_FAILURE);
    }
}

int main(void) {
    allfold_context *world;
    check(allfold_context_create(NULL, &world));
    int rank = allfold_rank(world), size = allfold_size(world);

    static float gradient[COUNT];
    for (int i = 0; i < COUNT; i++) gradient[i] = (float)(2 * rank + i);
    allfold_request *averaging;
    check(allfold_all_reduce(world, gradient, gradient, COUNT, ALLFOLD_DTYPE_F32,
                             ALLFOLD_OP_AVERAGE, &averaging));

    // With no request, a call blocks.
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    int32_t ours = rank, theirs;
    check(allfold_send(world, &ours, 1, ALLFOLD_DTYPE_I32, next, RING_TAG, NULL));
    check(allfold_recv(world, &theirs, 1, ALLFOLD_DTYPE_I32, previous, RING_TAG, NULL, NULL));

    check(allfold_request_wait(averaging));
    allfold_request_free(averaging);
    check(allfold_close(world));
    allfold_context_free(world);

    int wrong = theirs != previous;
    for (int i = 0; i < COUNT; i++) {
        float error = gradient[i] - (float)(size - 1 + i);
        wrong += error < -0.25f || error > 0.25f;
    }
    printf("rank %d of %d: gradient[0] = %g, %d wrong\n", rank, size, gradient[0], wrong);
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
