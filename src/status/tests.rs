use std::time::{Duration, Instant};

use allfold_transport::engine::CallId;
use allfold_transport::wire::assert_golden;

use super::*;

const GROUP: u64 = 0xabc;
const MINUTE: Duration = Duration::from_secs(60);

fn all_reduce(sequence: u64, seconds: u64) -> Activity {
    Activity {
        group: GROUP,
        name: "all_reduce".into(),
        call: "all_reduce(8 x f32, sum)".into(),
        tag: 0,
        sequence: Some(sequence),
        peers: Vec::new(),
        age: Duration::from_secs(seconds),
        is_awaited: true,
    }
}

fn recv(from: usize) -> Activity {
    let (name, call) = ("recv".into(), format!("recv(from rank {from}, tag 0)"));
    Activity { name, call, sequence: None, peers: vec![from], ..all_reduce(0, 61) }
}

fn report(entered: u64, unfinished: Option<Activity>) -> Answer {
    Answer::Report(Report {
        entered: vec![CallId { tag: 0, sequence: entered }],
        has_all_tags: true,
        last: unfinished.clone().or(Some(all_reduce(entered, 65))),
        unfinished: unfinished.into_iter().collect(),
    })
}

fn findings(answers: Vec<Answer>) -> Findings {
    let peer = |rank| Peer { rank, host: format!("node{rank}"), pid: 100 + rank as u32 };
    Findings { group: GROUP, answers: (0..).map(peer).zip(answers).collect(), failure: None }
}

#[test]
fn a_status_tells_the_late_from_the_silent_and_says_what_they_did() {
    let waits = |seconds| report(42, Some(all_reduce(42, seconds)));
    let elsewhere = report(41, Some(Activity { group: 7, ..all_reduce(3, 9) }));
    let stopped = Answer::Absent(RankState::Silent, "does not answer".into());
    let answers =
        vec![waits(64), waits(65), report(41, None), stopped, elsewhere, Answer::NotJoined];
    assert_eq!(
        findings(answers).status().to_string(),
        "group 0000000000000abc, of 6 ranks
  all_reduce #42 has waited 65s: ranks 2, 4-5 have not entered it, and rank 3 does not answer
    ranks 0-1 called all_reduce(8 x f32, sum)
  rank 2 (node2, pid 102) has made no call for 65s, since all_reduce #41
  rank 3 (node3, pid 103) does not answer
  rank 4 (node4, pid 104) has waited 9.0s in all_reduce #3 in group 0000000000000007
  rank 5 (node5, pid 105) has not made this group yet"
    );
}

#[test]
fn a_rank_that_does_not_report_a_tag_is_late_for_it_only_if_it_reports_all() {
    let call = Activity { tag: 9, ..all_reduce(1, 1) };
    let partial = Answer::Report(Report::default());
    let mut own = Report { unfinished: vec![call], ..Report::default() };
    own.entered.push(CallId { tag: 9, sequence: 1 });
    let status = findings(vec![Answer::Report(own), partial, report(5, None)]).status();
    assert_eq!(status.calls[0].late, [2]);
}

#[test]
fn a_warning_follows_the_waits_to_their_end_or_round_their_circle() {
    let warning = |last| {
        let [first, second] = [1, 2].map(|from| report(41, Some(recv(from))));
        findings(vec![first, second, report(41, last)]).warning(0, &recv(1), (MINUTE, MINUTE))
    };
    let start = "recv has waited 60s: rank 0 waits for rank 1 (node1, pid 101). Rank 1 has waited 61s \
                 in recv(from rank 2, tag 0). The waits lead to rank 2 (node2, pid 102), which has";
    assert_eq!(
        warning(None),
        format!(
            "{start} made no call for 65s, since all_reduce #41. Rank 1 waits for a message too"
        )
    );
    assert_eq!(
        warning(Some(recv(0))),
        format!("{start} waited 61s in recv(from rank 0, tag 0). Ranks 1-2 wait for a message too")
    );
}

#[test]
fn a_rank_that_only_listens_does_not_hide_the_wait_of_another() {
    let listen = Activity { peers: Vec::new(), ..recv(0) };
    let stopped = Answer::Absent(RankState::Silent, "does not answer".into());
    let found = findings(vec![report(1, Some(listen.clone())), report(1, Some(recv(2))), stopped]);
    assert_eq!(
        found.warning(0, &listen, (MINUTE, MINUTE)),
        "recv has waited 60s: rank 0 waits for any rank. Rank 1 waits for a message too. \
         A wait leads to rank 2 (node2, pid 102), which does not answer"
    );
}

#[test]
fn an_old_receive_does_not_hide_what_a_late_rank_last_did() {
    let warning = |is_awaited| {
        let Answer::Report(mut late) = report(41, None) else { unreachable!() };
        late.unfinished.push(Activity { is_awaited, ..recv(0) });
        let call = all_reduce(42, 60);
        let found = findings(vec![report(42, Some(call.clone())), Answer::Report(late)]);
        found.warning(0, &call, (MINUTE, MINUTE)).split_once(". Rank 1 ").unwrap().1.to_owned()
    };
    assert_eq!(
        warning(false),
        "has made no call for 65s, since all_reduce #41. It has not waited for its recv(from rank 0, tag 0)"
    );
    assert_eq!(
        warning(true),
        "has waited 61s in recv(from rank 0, tag 0), and made no other call for 65s, since all_reduce #41"
    );
}

#[test]
fn a_peer_cannot_control_the_terminal_or_name_a_rank_outside_the_group() {
    let hostile = Activity { call: "\x1b[2J\nrecv".into(), ..recv(99) };
    let found = findings(vec![report(1, Some(recv(1))), report(1, Some(hostile))]);
    for text in [found.status().to_string(), found.warning(0, &recv(1), (MINUTE, MINUTE))] {
        assert!(text.contains(r"\u{1b}[2J\nrecv") && !text.contains('\x1b'), "{text}");
    }
}

#[test]
fn a_report_has_its_golden_bytes() {
    assert_golden::<Report>(
        "01000000 02000000 0300000000000000 01 00000000 \
         01 0400000000000000 01000000 61 01000000 62 05000000 00 01000000 06000000 0700000000000000 01",
        "Report { entered: [CallId { tag: 2, sequence: 3 }], has_all_tags: true, unfinished: [], \
         last: Some(Activity { group: 4, name: \"a\", call: \"b\", tag: 5, sequence: None, \
         peers: [6], age: 7µs, is_awaited: true }) }",
    );
}

/// The minutes at which `rank` warns during an hour in a rendezvous.
fn minutes_of_warnings(rank: usize, phase: &Phase) -> Vec<u64> {
    let (mut rendezvous, began, mut minutes) =
        (RendezvousTable::default(), Instant::now(), Vec::new());
    rendezvous.begin(Some((rank, 64)), MINUTE, began);
    let mut next = Some(began);
    while let Some(now) = next.filter(|&now| now < began + 60 * MINUTE) {
        rendezvous.note(phase.clone(), now);
        next =
            rendezvous.handle_time(MINUTE, now, |_, _| minutes.push((now - began).as_secs() / 60));
    }
    minutes
}

#[test]
fn few_ranks_warn_of_a_rendezvous_and_ever_more_rarely() {
    let (all, text) = ([1, 2, 4, 8, 16, 32], missing([2].into_iter()));
    assert_eq!(minutes_of_warnings(50, &Phase::Leading(text.clone().unwrap())), all);
    assert_eq!(minutes_of_warnings(0, &Phase::Following(text.clone())), all);
    assert_eq!(minutes_of_warnings(1, &Phase::Following(text)), [0; 0]);
    let first = |rank| minutes_of_warnings(rank, &Phase::Searching).first() == Some(&1);
    assert!((0..64).filter(|&rank| first(rank)).eq([0, 1, 2, 4, 8, 16, 32]));
    assert_eq!(minutes_of_warnings(9, &Phase::Searching), [4, 8, 16, 32]);
}
