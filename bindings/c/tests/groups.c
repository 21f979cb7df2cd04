// Groups made from a group, and failures.

#include "harness.h"

static void split_and_subgroup(allfold_context *c, int r) {
    allfold_context *group = c;
    CHECK(allfold_local_rank(c) == r && allfold_local_size(c) == RANKS);
    OK(allfold_split(c, r == 1 ? -1 : 5, -r, &group));
    if (r == 1) {
        CHECK(group == NULL);
        REFUSED(allfold_subgroup(c, (int[]){0, 2}, 2, &group), "lacks this rank");
        return;
    }
    CHECK(allfold_size(group) == 2);
    check_usable(group, r == 0);
    allfold_context_free(group);
    OK(allfold_subgroup(c, (int[]){0, 2}, 2, &group));
    check_usable(group, r == 2);
    allfold_context_free(group);
}

static void abort_reaches_everyone(allfold_context *c, int r) {
    if (r == 1) {
        OK(allfold_check(c));
        OK(allfold_abort(c, "out of patience"));
    }
    FAILS(allfold_barrier(c, NULL), ALLFOLD_ABORTED, "out of patience");
    FAILS(allfold_check(c), ALLFOLD_ABORTED, "rank 1");
    CHECK(blames(1));
    // A rank that leaves gives its notice only half a second to connect.
    meet();
}

static allfold_store *lobby;

static void a_lost_rank_is_replaced(allfold_context *c, int r) {
    allfold_context *smaller, *larger;
    check_usable(c, r);
    // Rank 1 leaves only once the others have finished that call.
    if (r != 1) OK(allfold_send(c, NULL, 0, I32, 1, 0, NULL));
    if (r == 1) {
        for (int from = 0; from < RANKS; from += 2) OK(allfold_recv(c, NULL, 0, I32, from, 0, NULL, NULL));
        OK(allfold_close(c));
        FAILS(allfold_barrier(c, NULL), ALLFOLD_CLOSED, "closed");
        allfold_device *device = local_device();
        OK(allfold_context_join(lobby, device, &larger));
        allfold_device_free(device);
    } else {
        int old_ranks[RANKS] = {-1, -1, -1};
        uint64_t completed;
        FAILS(allfold_barrier(c, NULL), ALLFOLD_PEER_LOST, "rank 1");
        CHECK(blames(1));
        OK(allfold_shrink(c, old_ranks, &completed, &smaller));
        HOLDS(old_ranks, 0, 2, -1);
        CHECK(completed == 1);
        check_usable(smaller, r / 2);
        OK(allfold_grow(smaller, r == 0 ? lobby : NULL, 1, &larger));
        allfold_context_free(smaller);
    }
    CHECK(allfold_size(larger) == RANKS);
    check_usable(larger, r == 1 ? 2 : r / 2);
    allfold_context_free(larger);
}

static void a_rank_may_vouch_that_the_others_are_gone(allfold_context *c, int r) {
    allfold_context *alone;
    int gone[] = {(r + 1) % RANKS, (r + 2) % RANKS}, old_ranks[RANKS] = {-1, -1, -1};
    FAILS(allfold_shrink_without(c, &r, 1, NULL, NULL, &alone), ALLFOLD_REFUSED, "this one");
    if (r != 1) return;
    OK(allfold_shrink_without(c, gone, 2, old_ranks, NULL, &alone));
    HOLDS(old_ranks, 1, -1, -1);
    allfold_context_free(alone);
}

void test_groups(void) {
    RUN_IN_GROUP(split_and_subgroup);
    RUN_IN_GROUP(abort_reaches_everyone);
    RUN_IN_GROUP(a_rank_may_vouch_that_the_others_are_gone);
    OK(allfold_store_in_memory(&lobby));
    RUN_IN_GROUP(a_lost_rank_is_replaced);
    allfold_store_free(lobby);
}
