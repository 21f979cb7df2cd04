//! Invariants of what is made of other processes' answers. Each function takes any bytes, and panics
//! if one fails.

use allfold_transport::wire::Wire;

use super::{Answer, Findings, GroupStatus, RankState, Report};
use crate::Peer;

/// Reads `input` as the answers of one rank after another to a survey.
pub fn survey_answers(mut input: &[u8]) {
    let answer = || match u8::take(&mut input).ok()? {
        0 => Report::take(&mut input).ok().map(Answer::Report),
        1 => Some(Answer::NotJoined),
        _ => Some(Answer::Absent(RankState::Silent, "does not answer".to_owned())),
    };
    let peer = |rank| Peer { rank, host: "host".to_owned(), pid: 1 };
    let answers = (0..).map(peer).zip(std::iter::from_fn(answer)).collect();
    let findings = Findings { group: 0, answers, failure: None };

    let (status, size) = (findings.status(), findings.answers.len());
    let mut named = status.calls.iter().flat_map(|call| call.waiting.iter().chain(&call.late));
    assert!(named.all(|&rank| rank < size), "it names a rank outside the group");
    status.to_string().split('\n').for_each(assert_printable);
    if let Some((_, Answer::Report(own))) = findings.answers.first() {
        own.unfinished
            .iter()
            .for_each(|it| assert_printable(&findings.warning(0, it, (it.age, it.age))));
    }
}

/// Reads `input` as a device's reply to `allfold status`.
pub fn group_statuses(input: &[u8]) {
    let Ok(statuses) = Vec::<GroupStatus>::decode(input) else { return };
    assert_eq!(statuses.encode(), input);
    statuses.iter().for_each(|it| it.to_string().split('\n').for_each(assert_printable));
}

fn assert_printable(line: &str) {
    assert!(!line.contains(char::is_control), "{line:?} could control a terminal");
}
