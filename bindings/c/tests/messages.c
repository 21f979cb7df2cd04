// Tagged messages, and what can be done with a request.

#include <math.h>

#include "harness.h"

static void tags_sources_and_lengths(allfold_context *c, int r) {
    int32_t data[4] = {r, r + 10};
    size_t length = 0;
    if (r) {
        OK(allfold_send(c, data, r, I32, 0, 1, NULL));
        OK(allfold_send(c, data, 2, I32, 0, UINT32_MAX, NULL));
        return;
    }
    FAILS(allfold_recv(c, data, 1, I32, 2, UINT32_MAX, &length, NULL), ALLFOLD_TOO_LONG, "8 bytes");
    CHECK(length == 8 && blames(2));
    OK(allfold_recv(c, data, 4, I32, 2, UINT32_MAX, NULL, NULL));
    HOLDS(data, 2, 12, 0);
    int seen = 0, source;
    for (int i = 0; i < 2; i++) {
        OK(allfold_recv_any(c, data, 4, I32, (int[]){2, 1}, 2, 1, &source, &length, NULL));
        CHECK(data[0] == source && length == 4u * source);
        seen += source;
    }
    CHECK(seen == 3);
}

static void polling_cancelling_and_freeing(allfold_context *c, int r) {
    allfold_request *request;
    int32_t got = -1, sent = 42;
    size_t length = 0;
    bool ended = true;
    OK(allfold_recv(c, &got, 1, I32, r, 0, &length, &request));
    OK(allfold_request_wait_for(request, 0.001, &ended));
    CHECK(!ended);
    REFUSED(allfold_request_wait_for(request, NAN, &ended), "`seconds` is NaN");
    OK(allfold_request_cancel(request));
    FAILS(allfold_request_wait(request), ALLFOLD_CANCELLED, "recv");
    allfold_request_free(request);
    OK(allfold_recv(c, &got, 1, I32, r, 0, &length, &request));
    allfold_request_free(request);

    OK(allfold_send(c, &sent, 1, I32, r, 0, NULL));
    CHECK(got == -1 && length == 0);
    OK(allfold_recv(c, &got, 1, I32, r, 0, &length, &request));
    while (!ended) OK(allfold_request_wait_for(request, 0, &ended));
    CHECK(got == 42 && length == 4);
    length = 0;
    OK(allfold_request_wait(request));
    CHECK(length == 0);
    allfold_request_free(request);
}

static void a_timeout_harms_nothing(allfold_context *c, int r) {
    allfold_context *hasty;
    int32_t data;
    OK(allfold_with_timeout(c, 0.25 / 8, &hasty));
    CHECK(allfold_timeout(hasty) == 0.25 / 8 && allfold_timeout(c) == 60);
    FAILS(allfold_recv(hasty, &data, 1, I32, (r + 1) % RANKS, 0, NULL, NULL), ALLFOLD_TIMED_OUT, "recv");
    CHECK(blames((r + 1) % RANKS));
    allfold_context_free(hasty);
    check_usable(c, r);
}

static void tags_order_collectives_apart(allfold_context *c, int r) {
    allfold_request *requests[2];
    int32_t data[] = {r, 10 * r};
    for (int i = 0; i < 2; i++) {
        int which = (i + r) % 2;
        allfold_context *tagged;
        OK(allfold_with_tag(c, 5 + which, &tagged));
        OK(allfold_all_reduce(tagged, data + which, data + which, 1, I32, SUM, &requests[i]));
        allfold_context_free(tagged);
    }
    for (int i = 0; i < 2; i++) {
        OK(allfold_request_wait(requests[i]));
        allfold_request_free(requests[i]);
    }
    HOLDS(data, 3, 30);
}

static void an_unfinished_list_is_not_given(allfold_context *c, int r) {
    if (r) {
        FAILS(allfold_recv(c, NULL, 0, I32, 0, 0, NULL, NULL) != ALLFOLD_OK, true, "rank 0");
        return;
    }
    allfold_request *request;
    allfold_bytes *list;
    OK(allfold_all_gather_bytes(c, "abc", 3, &list, &request));
    allfold_request_free(request);
    CHECK(list == NULL && allfold_check(c) != ALLFOLD_OK);
}

void test_messages(void) {
    RUN_IN_GROUP(tags_sources_and_lengths);
    RUN_IN_GROUP(polling_cancelling_and_freeing);
    RUN_IN_GROUP(a_timeout_harms_nothing);
    RUN_IN_GROUP(tags_order_collectives_apart);
    RUN_IN_GROUP(an_unfinished_list_is_not_given);
}
