// Bad arguments are errors, and a refused collective takes its number.

#include <stdio.h>

#include "harness.h"

// The next collective is refused in these words, under the next number.
#define NUMBERED(call, name, words)                                     \
    do {                                                                \
        char start[80];                                                 \
        snprintf(start, sizeof start, name " #%d was refused", ++number); \
        REFUSED(call, words);                                           \
        CHECK(strstr(allfold_error_message(), start));                  \
    } while (0)

static void every_refusal_takes_a_number(allfold_context *c, int r) {
    int32_t a[8] = {0}, b[8] = {0};
    const size_t ones[] = {1, 1, 1}, endless[] = {SIZE_MAX, 2, 0};
    void *odd = (char *)a + 1;
    allfold_request *request = odd;
    allfold_bytes *list = odd;
    int number = 0;

    NUMBERED(allfold_all_reduce(c, NULL, b, 1, I32, SUM, NULL), "all_reduce", "null");
    NUMBERED(allfold_all_reduce(c, a, NULL, 1, I32, SUM, &request), "all_reduce", "null");
    CHECK(request == NULL);
    NUMBERED(allfold_all_reduce(c, odd, b, 1, I32, SUM, NULL), "all_reduce", "not aligned");
    NUMBERED(allfold_all_reduce(c, a, a + 1, 2, I32, SUM, &request), "all_reduce", "overlap");
    NUMBERED(allfold_all_reduce(c, a, b, SIZE_MAX / 2, I32, SUM, NULL), "all_reduce", "memory can hold");
    NUMBERED(allfold_all_reduce(c, a, b, 0, 99, SUM, NULL), "all_reduce", "`dtype` is 99");
    NUMBERED(allfold_all_reduce(c, a, a, 1, I32, 0, NULL), "all_reduce", "`op` is 0");
    NUMBERED(allfold_all_reduce(c, a, a, 1, I32, SUM, odd), "all_reduce", "`request`");
    NUMBERED(allfold_all_reduce(c, a, a, 1, ALLFOLD_DTYPE_F32, ALLFOLD_OP_BIT_OR, NULL), "all_reduce", "f32");
    NUMBERED(allfold_all_reduce_many(c, NULL, ones, 2, I32, SUM, NULL), "all_reduce_many", "`buffers` is null");
    NUMBERED(allfold_all_reduce_many(c, (void *[]){a, b, a}, ones, 3, I32, SUM, NULL), "all_reduce_many",
             "`buffers[0]` and `buffers[2]` overlap");
    NUMBERED(allfold_reduce(c, a, b, 1, I32, SUM, -1, NULL), "reduce", "`root` is -1");
    NUMBERED(allfold_reduce_scatter(c, a, a + 2, 1, I32, SUM, NULL), "reduce_scatter", "overlap");
    NUMBERED(allfold_reduce_scatter_uneven(c, a, NULL, b, I32, SUM, NULL), "reduce_scatter_uneven", "`counts` is null");
    NUMBERED(allfold_scan(c, a, 1, I32, 77, NULL), "scan", "`op` is 77");
    NUMBERED(allfold_exclusive_scan(c, a, 1, -1, SUM, NULL), "exclusive_scan", "`dtype` is -1");
    NUMBERED(allfold_barrier(c, odd), "barrier", "`request`");
    NUMBERED(allfold_broadcast(c, a, 1, I32, RANKS, &request), "broadcast", "root 3 is out of range");
    NUMBERED(allfold_all_gather(c, a + (r + 1) % RANKS, a, 1, I32, NULL), "all_gather", "overlap");
    NUMBERED(allfold_all_gather_uneven(c, a, b, endless, I32, NULL), "all_gather_uneven", "`counts` add up");
    NUMBERED(allfold_gather(c, a, b, 1, 0, 0, NULL), "gather", "`dtype` is 0");
    NUMBERED(allfold_gather_uneven(c, a, 1, b, ones, I32, -2, NULL), "gather_uneven", "`root` is -2");
    NUMBERED(allfold_scatter(c, a, b, 1, 0, 0, NULL), "scatter", "`dtype` is 0");
    NUMBERED(allfold_scatter_uneven(c, a, ones, NULL, 1, I32, 0, NULL), "scatter_uneven", "null");
    NUMBERED(allfold_all_to_all(c, a, a, 1, I32, NULL), "all_to_all", "overlap");
    NUMBERED(allfold_all_to_all_uneven(c, a, ones, b, odd, I32, NULL), "all_to_all_uneven", "`output_counts`");
    NUMBERED(allfold_broadcast_bytes(c, a, 1, 0, NULL, NULL), "broadcast_bytes", "`out` is null");
    NUMBERED(allfold_all_gather_bytes(c, NULL, 1, &list, NULL), "all_gather_bytes", "`data` is null");
    CHECK(list == NULL);
    NUMBERED(allfold_split(c, 0, 0, NULL), "split", "`out` is null");
    NUMBERED(allfold_grow(c, NULL, 1, NULL), "grow", "`out` is null");

    REFUSED(allfold_send(c, a, 1, I32, -1, 0, NULL), "`to` is -1");
    REFUSED(allfold_send(c, a, 1, I32, RANKS, 0, &request), "rank 3 is out of range");
    REFUSED(allfold_recv(c, a, 1, I32, 0, 0, odd, NULL), "`length`");
    REFUSED(allfold_recv_any(c, a, 1, I32, (int[]){0, -4}, 2, 0, NULL, NULL, NULL), "`from` holds -4");
    HOLDS(a, 0, 0, 0, 0, 0, 0, 0, 0);
    check_usable(c, r);
}

static void nobody_gets_the_next_calls_data(allfold_context *c, int r) {
    int32_t data = 1;
    if (r == 0) REFUSED(allfold_all_reduce(c, &data, &data, 1, 99, SUM, NULL), "`dtype`");
    FAILS(allfold_all_reduce(c, &data, &data, 1, I32, SUM, NULL), ALLFOLD_MISMATCH, "which it refused");
    // A rank that leaves gives its notice only half a second to connect.
    meet();
}

static void null_handles(void) {
    allfold_context *context = (void *)&context;
    allfold_request *request = (void *)&request;
    allfold_op op;
    REFUSED(allfold_barrier(NULL, &request), "`context` is null");
    REFUSED(allfold_with_tag(NULL, 1, &context), "`context` is null");
    CHECK(request == NULL && context == NULL);
    REFUSED(allfold_close((void *)((char *)&context + 1)), "not aligned");
    CHECK(allfold_rank(NULL) == -1 && allfold_size(NULL) == -1 && allfold_timeout(NULL) == -1);
    CHECK(allfold_dtype_size(0) == 0 && allfold_bytes_count(NULL) == 0);
    REFUSED(allfold_context_create(NULL, NULL), "`out` is null");
    REFUSED(allfold_context_connect(NULL, NULL, 0, 1, &context), "`store` is null");
    REFUSED(allfold_context_from_all_gather(NULL, NULL, NULL, 0, 1, &context), "`all_gather` is null");
    REFUSED(allfold_options_set(NULL, "timeout", "1"), "`options` is null");
    REFUSED(allfold_op_create(I32, NULL, NULL, NULL, &op), "`combine` is null");
    REFUSED(allfold_request_wait(NULL), "`request` is null");
    REFUSED(allfold_reply_set(NULL, "", 0), "`reply` is null");
    CHECK(allfold_error_ranks(NULL) == NULL);
    allfold_context_free(NULL);
    allfold_op_free(SUM);
}

void test_refusals(void) {
    RUN(null_handles);
    RUN_IN_GROUP(every_refusal_takes_a_number);
    RUN_IN_GROUP(nobody_gets_the_next_calls_data);
}
