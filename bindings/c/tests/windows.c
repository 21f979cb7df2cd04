// One-sided operations.

#include <math.h>

#include "harness.h"

static void puts_gets_and_signals(allfold_context *c, int r) {
    int next = (r + 1) % RANKS, previous = (r + RANKS - 1) % RANKS;
    int32_t data[] = {r + 1, r + 10}, got[3];
    allfold_window *w;
    size_t count;
    uint64_t value;
    OK(allfold_window_create(c, 3 + r, I32, 2, &w));
    OK(allfold_window_count(w, next, &count));
    CHECK(count == 3u + next);
    OK(allfold_window_put(w, data, 1, I32, next, 2, NULL));
    OK(allfold_window_put_signal(w, data + 1, 1, I32, next, 0, 1, 5));
    OK(allfold_window_wait_signal(w, 1, 5, &previous, 1, INFINITY));
    OK(allfold_window_get(w, got, 3, I32, r, 0, NULL));
    HOLDS(got, previous + 10, 0, previous + 1);

    OK(allfold_window_signal(w, 0, 0, UINT64_C(1) << 40));
    OK(allfold_window_flush(w));
    OK(allfold_window_fence(w));
    OK(allfold_window_get(w, got, 2, I32, next, 1, NULL));
    HOLDS(got, 0, r + 1);
    OK(allfold_window_reset_signal(w, 0, &value));
    CHECK(value == (r ? 0 : (uint64_t)RANKS << 40));
    OK(allfold_window_read_signal(w, 1, &value));
    CHECK(value == 5);
    OK(allfold_window_reset_signal(w, 1, NULL));
    FAILS(allfold_window_wait_signal(w, 1, 1, &next, 1, 0.01), ALLFOLD_TIMED_OUT, "wait_signal");
    CHECK(blames(next));
    OK(allfold_window_fence(w));
    allfold_window_free(w);
}

static void requests_keep_their_window(allfold_context *c, int r) {
    int32_t sent = r + 7, got = 0;
    allfold_request *put, *get;
    allfold_window *w;
    OK(allfold_window_create(c, 1, I32, 0, &w));
    OK(allfold_window_put(w, &sent, 1, I32, (r + 1) % RANKS, 0, &put));
    OK(allfold_window_get(w, &got, 1, I32, (r + 1) % RANKS, 0, &get));
    allfold_window_free(w);
    OK(allfold_request_wait(put));
    OK(allfold_request_wait(get));
    CHECK(got == sent);
    check_usable(c, r);
    allfold_request_free(put);
    allfold_request_free(get);
}

static void a_freed_part_is_an_error(allfold_context *c, int r) {
    int32_t got;
    allfold_window *w;
    OK(allfold_window_create(c, 1, I32, 0, &w));
    if (r == 1) allfold_window_free(w);
    check_usable(c, r);
    if (r != 1) {
        FAILS(allfold_window_get(w, &got, 1, I32, 1, 0, NULL), ALLFOLD_PEER_LOST, "freed the window");
        CHECK(blames(1));
        allfold_window_free(w);
    }
    check_usable(c, r);
}

static void bad_arguments_are_refused(allfold_context *c, int r) {
    int32_t data[2] = {0};
    size_t count;
    allfold_window *w = (allfold_window *)data;
    allfold_request *request = (allfold_request *)data;
    REFUSED(allfold_window_create(c, 2, 99, 1, &w), "`dtype` is 99");
    CHECK(w == NULL);
    REFUSED(allfold_window_create(c, 2, I32, 1, NULL), "`out` is null");
    REFUSED(allfold_window_create(c, r == 2 ? SIZE_MAX : 2, I32, 1, &w), "could not allocate");
    OK(allfold_window_create(c, 2, I32, 1, &w));
    REFUSED(allfold_window_count(w, RANKS, &count), "rank 3 is out of range");
    REFUSED(allfold_window_put(w, data, 2, I32, 0, 1, &request), "do not fit");
    CHECK(request == NULL);
    REFUSED(allfold_window_put(w, NULL, 1, I32, 0, 0, NULL), "null");
    REFUSED(allfold_window_put(w, data, SIZE_MAX, I32, 0, 0, NULL), "put was refused");
    REFUSED(allfold_window_put(w, data, 1, ALLFOLD_DTYPE_F32, 0, 0, NULL), "the window holds i32");
    REFUSED(allfold_window_get(w, data, 1, I32, 0, SIZE_MAX, NULL), "do not fit");
    REFUSED(allfold_window_get(w, data, 1, I32, -1, 0, NULL), "`from` is -1");
    REFUSED(allfold_window_get(w, (char *)data + 1, 1, I32, 0, 0, NULL), "align");
    REFUSED(allfold_window_put_signal(w, data, 1, I32, 0, 0, 1, 1), "no signal 1");
    REFUSED(allfold_window_signal(NULL, 0, 0, 1), "`window` is null");
    REFUSED(allfold_window_wait_signal(w, 0, 0, NULL, 0, 1), "no rank to wait for");
    REFUSED(allfold_window_wait_signal(w, 0, 0, &r, 1, NAN), "`seconds` is NaN");
    REFUSED(allfold_window_read_signal(w, 0, NULL), "`value` is null");
    OK(allfold_window_fence(w));
    allfold_window_free(w);
    allfold_window_free(NULL);
}

void test_windows(void) {
    RUN_IN_GROUP(puts_gets_and_signals);
    RUN_IN_GROUP(requests_keep_their_window);
    RUN_IN_GROUP(a_freed_part_is_an_error);
    RUN_IN_GROUP(bad_arguments_are_refused);
}
