use std::time::Duration;

use super::*;
use crate::frame::{Label, Slot};
use crate::link;

#[test]
fn only_a_dial_that_has_got_through_wins_over_a_call() {
    for (has_lower_id, asks_first, expected) in [
        (true, false, Admission::Welcome),
        (true, true, Admission::SimultaneousOpen),
        (false, false, Admission::Welcome),
        (false, true, Admission::Welcome),
    ] {
        let mut state = DialState::default();
        state.begin_dial();
        assert!(!asks_first || state.may_ask().is_some());
        assert_eq!(state.admit(0, has_lower_id, false), expected);
        assert_eq!(state.may_ask().is_some(), expected == Admission::SimultaneousOpen);
    }
}

#[test]
fn a_failed_dial_is_reported_after_a_pause_and_the_peer_is_then_rejected() {
    let (mut connection, now) = (Connection::default(), Instant::now());
    connection.state_mut().begin_dial();
    connection.handle_dial_failure(Loss::Left);
    let until = connection.handle_time(now).unwrap().unwrap();
    assert!(until > now && until < now + Duration::from_secs(1));
    assert_eq!((connection.handle_time(until), connection.loss()), (Err(Loss::Left), None));
    connection.close(Loss::Left);
    assert_eq!(connection.state_mut().admit(0, true, false), Admission::Rejected);
    assert!(!connection.attach(link::local()));
}

#[test]
fn a_failed_dial_loses_the_peer_only_if_it_was_needed() {
    for is_needed in [false, true] {
        let mut connection = Connection::default();
        connection.state_mut().begin_dial();
        if is_needed {
            connection.state_mut().need();
        }
        connection.handle_dial_failure(Loss::Vanished { error: String::new() });
        let state = connection.state();
        assert_eq!((state.has_failed_to_dial(), state.is_idle()), (is_needed, !is_needed));
    }
}

#[test]
fn only_a_dial_that_follows_a_loss_replaces_a_link() {
    let [mut caller, mut callee] = [(); 2].map(|()| Connection::default());
    for _ in 0..3 {
        caller.state_mut().begin_dial();
        let generation = caller.state_mut().may_ask().unwrap();
        assert_eq!(callee.state().is_superseded_by(generation), generation > 0);
        if generation > 0 {
            callee.close(Loss::Closed);
        }
        assert_eq!(callee.state_mut().admit(generation, true, false), Admission::Welcome);
        assert!(caller.attach(link::local()) && callee.attach(link::local()));
        assert!(caller.loss().is_none() && !callee.state().is_superseded_by(generation));
        caller.close(Loss::Closed);
    }
}

#[test]
fn a_released_body_is_finished_from_a_copy_and_queued_frames_follow_it() {
    // This link reads back what is written to it, and holds less than the body.
    let (mut connection, mut bytes) = (Connection::default(), vec![5; 400_000]);
    connection.attach(link::local());
    let slot = Slot { group: 1, sequence: 0, tag: 0, segment: 0 };
    let envelope = Envelope { slot, label: Label::default() };
    let frame = Frame::Eager { envelope, len: bytes.len(), zero_copy: false };
    // SAFETY: `release_body` comes before the bytes change.
    let body = unsafe { UnboundBuffer::new(bytes.as_mut_ptr(), bytes.len()) };
    assert!(!connection.write_now(frame, 3, body, BodyOwner::Send(0)));
    connection.queue(Frame::Goodbye, 0, Body::EMPTY);
    connection.release_body(BodyOwner::Send(0));
    bytes.fill(6);

    assert_eq!(connection.read(), Ok(Incoming::Frame(frame, 3)));
    connection.expect_payload(PayloadKind::Message, bytes.len());
    let mut got = Vec::new();
    while !connection.read_payload(Destination::Buffer(&mut got)).unwrap().1 {
        connection.write();
    }
    assert!(got == [5; 400_000] && connection.read() == Ok(Incoming::Nothing));
    assert!(connection.begin_batch() && connection.write() == Written::All);
    assert_eq!(connection.read(), Ok(Incoming::Frame(Frame::Goodbye, 0)));
    assert!(!connection.is_open() && !connection.has_output());
}
