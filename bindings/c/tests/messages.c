// Tagged messages, and what can be done with a request.

#include <math.h>

#include "harness.h"

static void tags_sources_and_lengths(allfold_context *c, int r) {
    int32_t data[4] = {r, r + 10};
    size_t length = 0;
    if (r) {
        OK(allfold_send(c, data, r, I32, 0, 1, NULL));
        if (r == 2) OK(allfold_send(c, data, 2, I32, 0, UINT32_MAX, NULL));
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

static void filters_probes_and_claims(allfold_context *c, int r) {
    int32_t data[4] = {r, r + 10, r + 20};
    if (r) {
        for (uint32_t tag = 3; tag > 0; tag--) OK(allfold_send(c, data, tag, I32, 0, 10 * r + tag, NULL));
        OK(allfold_barrier(c, NULL));
        return;
    }
    allfold_filter from_1 = {(int[]){1}, 1, 0, ALLFOLD_ANY_TAG}, tagged = {NULL, 0, 22, ALLFOLD_FAIL_ON_LOSS};
    allfold_envelope envelope;
    allfold_message *message, *none;
    allfold_bytes *list;
    allfold_request *request;
    size_t length;
    bool found;
    OK(allfold_probe(c, &tagged, &envelope, NULL));
    CHECK(envelope.source == 2 && envelope.tag == 22 && envelope.length == 8);
    OK(allfold_try_probe(c, NULL, &found, NULL));
    CHECK(found);
    OK(allfold_try_claim(c, &tagged, &message, NULL));
    OK(allfold_try_probe(c, &tagged, &found, NULL));
    OK(allfold_try_claim(c, &tagged, &none, NULL));
    CHECK(message && !found && !none);
    OK(allfold_recv_claimed(c, data, 4, I32, message, NULL));
    HOLDS(data, 2, 12, 20);
    allfold_message_free(message);

    OK(allfold_claim(c, &from_1, &message, &envelope));
    CHECK(envelope.tag == 13);
    OK(allfold_recv_bytes(c, &from_1, &list, &envelope, &request));
    OK(allfold_request_wait(request));
    allfold_request_free(request);
    HOLDS(allfold_bytes_get(list, 0, &length), 1, 11);
    CHECK(envelope.tag == 12 && length == 8);
    allfold_bytes_free(list);
    allfold_message_free(message);
    FAILS(allfold_recv_matching(c, data, 1, I32, &from_1, &envelope, NULL), ALLFOLD_TOO_LONG, "12 bytes");
    CHECK(envelope.tag == 13 && envelope.length == 12);
    OK(allfold_recv_matching(c, data, 4, I32, &from_1, NULL, NULL));
    HOLDS(data, 1, 11, 21);
    allfold_filter truncating = {NULL, 0, 23, ALLFOLD_TRUNCATE};
    FAILS(allfold_recv_matching(c, data, 2, I32, &truncating, NULL, NULL), ALLFOLD_TOO_LONG, "12 bytes");
    HOLDS(data, 2, 12, 21);
    OK(allfold_try_probe(c, &truncating, &found, NULL));
    CHECK(!found);

    REFUSED(allfold_probe(c, &(allfold_filter){NULL, 0, 0, 8}, NULL, NULL), "`flags` is 0x8");
    REFUSED(allfold_claim(c, &(allfold_filter){(int[]){-1}, 1, 0, 0}, &message, NULL), "negative");
    OK(allfold_barrier(c, NULL));
}

static void waiting_for_any_and_synchronous_sends(allfold_context *c, int r) {
    allfold_request *requests[3] = {NULL};
    int32_t sent = 7, got = 0, never;
    size_t index;
    OK(allfold_recv(c, &never, 1, I32, r, 1, NULL, &requests[1]));
    OK(allfold_send_synchronous(c, &sent, 1, I32, r, 0, &requests[2]));
    OK(allfold_request_wait_any(requests, 3, 0.01, &index));
    CHECK(index == 3);
    OK(allfold_recv(c, &got, 1, I32, r, 0, NULL, NULL));
    OK(allfold_request_wait_any(requests, 3, INFINITY, &index));
    CHECK(index == 2 && got == 7);
    OK(allfold_request_cancel(requests[1]));
    FAILS(allfold_request_wait_any(requests, 3, INFINITY, &index), ALLFOLD_CANCELLED, "recv");
    CHECK(index == 1);
    for (int i = 0; i < 3; i++) allfold_request_free(requests[i]);
}

// A record is a number and ten to the power of its length. This writes one number after the other.
static void concatenate(void *user, void *left, const void *right, size_t count) {
    (void)user;
    int32_t *l = left;
    const int32_t *r = right;
    for (size_t i = 0; i < count; i += 2) {
        l[i] = l[i] * r[i + 1] + r[i];
        l[i + 1] *= r[i + 1];
    }
}

static void records_and_hosts(allfold_context *c, int r) {
    allfold_op op;
    int32_t data[4] = {r + 1, 10, 9 - r, 10};
    int hosts[RANKS] = {-1, -1, -1};
    OK(allfold_op_create_for_records(I32, 2, false, concatenate, NULL, NULL, &op));
    OK(allfold_all_reduce(c, data, data, 4, I32, op, NULL));
    HOLDS(data, 123, 1000, 987, 1000);
    REFUSED(allfold_all_reduce(c, data, data, 3, I32, op, NULL), "whole number of records");
    allfold_op_free(op);
    OK(allfold_hosts(c, hosts));
    HOLDS(hosts, 0, 0, 0);
}

void test_messages(void) {
    RUN_IN_GROUP(tags_sources_and_lengths);
    RUN_IN_GROUP(polling_cancelling_and_freeing);
    RUN_IN_GROUP(filters_probes_and_claims);
    RUN_IN_GROUP(waiting_for_any_and_synchronous_sends);
    RUN_IN_GROUP(records_and_hosts);
    RUN_IN_GROUP(a_timeout_harms_nothing);
    RUN_IN_GROUP(tags_order_collectives_apart);
    RUN_IN_GROUP(an_unfinished_list_is_not_given);
}
