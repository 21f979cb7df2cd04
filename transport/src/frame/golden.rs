//! Pins the payloads of `Control` frames. Changing one calls for a new protocol version.

use super::control::Control;
use crate::wire::assert_golden;

const FAILURES: &[(&str, &str)] = &[
    ("00 01000000 02000000 00", "Lost { rank: 1, witness: 2, loss: Left }"),
    ("00 01000000 02000000 01", "Lost { rank: 1, witness: 2, loss: Closed }"),
    (
        "00 01000000 02000000 06 01000000 72",
        r#"Lost { rank: 1, witness: 2, loss: Quit { reason: "r" } }"#,
    ),
    (
        "00 01000000 02000000 02 01000000 65",
        r#"Lost { rank: 1, witness: 2, loss: Vanished { error: "e" } }"#,
    ),
    (
        "00 01000000 02000000 03 06000000 5b3a3a5d3a39 01000000 65",
        r#"Lost { rank: 1, witness: 2, loss: Refused { address: [::]:9, error: "e" } }"#,
    ),
    (
        "00 01000000 02000000 04 06000000 5b3a3a5d3a39 01000000 65",
        r#"Lost { rank: 1, witness: 2, loss: Unreachable { address: [::]:9, error: "e" } }"#,
    ),
    (
        "00 01000000 02000000 05 01000000 65",
        r#"Lost { rank: 1, witness: 2, loss: Garbled { error: "e" } }"#,
    ),
    (
        "01 0100000000000000 02000000 0300000000000000 0400000000000000 \
         05000000 0600000000000000 0700000000000000",
        "Differs { sequence: 1, first: Caller { rank: 2, label: Label(3, 4) }, \
         second: Caller { rank: 5, label: Label(6, 7) } }",
    ),
    (
        "02 0100000000000000 0200000000000000 0300000000000000 04000000 05000000 \
         0600000000000000 0700000000000000",
        "Length { sequence: 1, label: Label(2, 3), from: 4, to: 5, sent: 6, expected: 7 }",
    ),
    (
        "03 0100000000000000 0200000000000000 0300000000000000 e803000000000000 \
         01000000 0500000000000000",
        "TimedOut { sequence: 1, label: Label(2, 3), after: 1ms, \
         missing: Stragglers(RankSet([5])) }",
    ),
    ("04 01000000 02000000 6e6f", r#"Aborted { rank: 1, reason: "no" }"#),
];

const BALLOT: (&str, &str) = ("0100000000000000 02000000", "Ballot { round: 1, leader: 2 }");
const DECISION: (&str, &str) = (
    "01000000 0300000000000000 0400000000000000",
    "Decision { members: RankSet([3]), completed: 4 }",
);
const CALL: (&str, &str) = ("01000000 0200000000000000", "CallId { tag: 1, sequence: 2 }");

#[test]
fn every_failure_has_its_golden_bytes() {
    let (call_bytes, call) = CALL;
    for (bytes, failure) in FAILURES {
        assert_golden::<Control>(
            &format!("00 {bytes}"),
            &format!("Failed {{ failure: {failure} }}"),
        );
        assert_golden::<Control>(
            &format!("03 {call_bytes} {bytes}"),
            &format!("PeerLostBeforeEntry {{ call: {call}, failure: {failure} }}"),
        );
    }
}

#[test]
fn every_vote_has_its_golden_bytes() {
    let ((ballot_bytes, ballot), (decision_bytes, decision)) = (BALLOT, DECISION);
    let proposal_bytes = format!("{ballot_bytes} {decision_bytes}");
    let proposal = format!("Proposal {{ ballot: {ballot}, decision: {decision} }}");
    for (bytes, vote) in [
        ("00".into(), "Join".into()),
        (
            format!("01 {ballot_bytes} 0300000000000000"),
            format!("Prepare {{ ballot: {ballot}, patience: 3µs }}"),
        ),
        (
            format!(
                "02 {ballot_bytes} 0500000000000000 0300000000000000 00000000 01 {proposal_bytes}"
            ),
            format!(
                "Promise {{ ballot: {ballot}, promise: Promise {{ completed: 5, patience: 3µs, \
                 cut_off: RankSet([]), accepted: Some({proposal}) }} }}"
            ),
        ),
        (format!("03 {ballot_bytes}"), format!("Reject {{ ballot: {ballot} }}")),
        (format!("04 {proposal_bytes}"), format!("Propose {{ proposal: {proposal} }}")),
        (format!("05 {ballot_bytes}"), format!("Accept {{ ballot: {ballot} }}")),
        (
            format!("06 {ballot_bytes} 00000000 03000000"),
            format!("NoMajority {{ ballot: {ballot}, answered: RankSet([]), possible: 3 }}"),
        ),
    ] {
        assert_golden::<Control>(
            &format!("05 01000000 02000000 0300000000000000 01 {bytes}"),
            &format!(
                "Vote {{ packet: Packet {{ from: 1, to: 2, number: 3, vote: Some({vote}) }} }}"
            ),
        );
    }
}

#[test]
fn every_other_control_message_has_its_golden_bytes() {
    let ((call_bytes, call), (decision_bytes, decision)) = (CALL, DECISION);
    assert_golden::<Control>(
        "10 03000000 01000000 72",
        r#"ReasonToLeave { rank: 3, reason: "r" }"#,
    );
    assert_golden::<Control>("01", "Left");
    assert_golden::<Control>("07", "Severed");
    assert_golden::<Control>(
        &format!("02 {call_bytes} 03000000 0400000000000000 0500000000000000"),
        &format!(
            "MismatchQuery {{ call: {call}, caller: Caller {{ rank: 3, label: Label(4, 5) }} }}"
        ),
    );
    assert_golden::<Control>(
        &format!("04 {call_bytes} 00000000 01000000 0300000000000000"),
        &format!("StragglerQuery {{ call: {call}, entered: RankSet([]), answered: RankSet([3]) }}"),
    );
    assert_golden::<Control>(
        &format!("06 {decision_bytes}"),
        &format!("Decided {{ decision: {decision} }}"),
    );
}

#[test]
fn a_survey_has_its_golden_bytes() {
    let (call_bytes, call) = CALL;
    let (bytes, survey) = ("02000000 0300000000000000", "SurveyId { leader: 2, serial: 3 }");
    assert_golden::<Control>(
        &format!("08 {bytes} 01 01 {call_bytes} 0500000000000000"),
        &format!(
            "StatusQuery {{ survey: {survey}, stall: Some(Stall {{ call: Some({call}), waited: 5µs }}) }}"
        ),
    );
    assert_golden::<Control>(
        &format!("09 {bytes} 04000000 02000000 0607"),
        &format!("StatusReply {{ survey: {survey}, rank: 4, answer: [6, 7] }}"),
    );
    assert_golden::<Control>(&format!("0a {bytes}"), &format!("NotJoined {{ survey: {survey} }}"));
}
