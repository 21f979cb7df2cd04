#include "harness.h"

// Rank 2 looks on while the others wait for it.
static void the_status_names_the_late_rank(allfold_context *context, int rank) {
    OK(allfold_barrier(context, NULL));
    for (bool is_known = rank != 2; !is_known;) {
        allfold_report *report;
        OK(allfold_report_status(context, &report));
        const allfold_call_status *call = allfold_report_call(report, 0);
        is_known = call && call->sequence == 2 && call->waiting_count == 2;
        if (is_known) {
            CHECK(!strcmp(call->operation, "all_reduce") && strstr(call->call, "i32, sum"));
            CHECK(call->waiting[1] == 1 && call->late_count == 1 && call->late[0] == 2);
            const allfold_rank_status *late = allfold_report_rank(report, 2);
            CHECK(!strcmp(late->state, "answering") && late->pid);
            CHECK(strstr(late->activity, "since barrier #1"));
            CHECK(strstr(allfold_report_text(report), "rank 2 has not entered it"));
            CHECK(!allfold_report_group(report)->failure && !allfold_report_peer(report, 0));
        }
        allfold_report_free(report);
    }
    check_usable(context, rank);
}

static void a_rank_knows_its_traffic_and_its_calls(allfold_context *context, int rank) {
    int32_t data[5] = {0};
    allfold_report *report;
    if (rank == 0) {
        OK(allfold_send(context, data, 5, I32, 1, 0, NULL));
        OK(allfold_report_traffic(context, &report));
        const allfold_peer_traffic *peer = allfold_report_peer(report, 1);
        CHECK(peer->sent == sizeof data && *peer->link && *peer->host);
        CHECK(allfold_report_peer(report, 2)->sent == 0);
        CHECK(!allfold_report_peer(report, RANKS) && !allfold_report_peer(report, -1));
        CHECK(!allfold_report_group(report) && !allfold_report_rank(report, 0));
        allfold_report_free(report);
    } else if (rank == 1) {
        OK(allfold_recv(context, data, 5, I32, 0, 0, NULL, NULL));
    }
    OK(allfold_broadcast(context, data, 5, I32, 0, NULL));

    OK(allfold_report_recent_calls(context, &report));
    const allfold_call_record *call = allfold_report_record(report, 0);
    CHECK(!allfold_report_record(report, 1) && call->finished && call->sequence == 1);
    CHECK(!strcmp(call->call, "broadcast(5 x i32, root 0)"));
    allfold_report_free(report);

    OK(allfold_report_explanation(context, &report));
    CHECK(strstr(allfold_report_text(report), "kernels: "));
    allfold_report_free(report);

    REFUSED(allfold_report_status(NULL, &report), "`context` is null");
    CHECK(!report && !allfold_report_text(report));
}

void test_diagnostics(void) {
    RUN_IN_GROUP(the_status_names_the_late_rank);
    RUN_IN_GROUP(a_rank_knows_its_traffic_and_its_calls);
}
