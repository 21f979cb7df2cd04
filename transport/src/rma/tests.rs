//! One `Rma` that serves its own accesses, as peer 1 of a window whose rank 0 is itself.

use super::*;
use crate::outputs::Event;

const WINDOW: u64 = 9;
const PEER: usize = 1;
const OWNER: Owner = Owner { token: 7, group: GroupKey(0) };
const PLACE: Place = Place { window: WINDOW, rank: 1, offset: 8 };
const OWN: Place = Place { window: WINDOW, rank: 0, offset: 0 };

fn open() -> Rma {
    let (mut rma, own) = (Rma::default(), Region::private(Extent { bytes: 1 << 20, signals: 1 }));
    rma.open(
        WINDOW,
        GroupKey(0),
        [0, PEER].into(),
        Arc::new(Regions::new([own.ok(), None].into(), 0)),
    );
    rma
}

fn unbound(bytes: &mut [u8]) -> UnboundBuffer {
    // SAFETY: each test keeps its buffers to its end.
    unsafe { UnboundBuffer::new(bytes.as_mut_ptr(), bytes.len()) }
}

/// Serves one frame that is due, and gives it.
fn step(rma: &mut Rma, zero_copy: ZeroCopy, out: &mut Outputs) -> Option<Frame> {
    let Outbound { frame, body, .. } = rma.poll_frame(PEER, zero_copy, out)?;
    let mut payload = Vec::new();
    body.raw().append_to(&mut payload);
    match frame {
        Frame::Put { window, offset, len, serial, add } => {
            rma.handle_put(PEER, IncomingPut { window, offset, serial, add }, len, out).unwrap()
        }
        Frame::Reply { window, len } => rma.handle_reply(PEER, window, len).unwrap(),
        Frame::Get { window, offset, len } => {
            rma.handle_get((PEER, window), (offset, len), false, out).unwrap();
            return Some(frame);
        }
        other => panic!("{other:?}"),
    }
    match rma.destination(PEER) {
        Destination::Window(range) => range.copy_from(&payload),
        Destination::Sink(cursor) => cursor.absorb(&payload),
        Destination::Buffer(_) | Destination::Discard => {}
    }
    rma.handle_payload(PEER, payload.len(), true, out);
    rma.review_waits(|_, _| None, out);
    Some(frame)
}

#[test]
fn a_get_sees_the_put_before_it_and_a_flush_ends_after_both() {
    let (mut rma, out) = (open(), &mut Outputs::default());
    let (mut sent, mut got) = (vec![5; 700_000], vec![0; 700_000]);
    let owner = |token| Owner { token, ..OWNER };
    rma.put((owner(1), PEER, PLACE), unbound(&mut sent), SignalAdd::NONE, true);
    rma.get((owner(2), PEER, PLACE), Sink::copy(unbound(&mut got)));
    rma.begin_wait((owner(3), OWN), None, rma.unconfirmed(WINDOW), |_| false, out);
    while step(&mut rma, ZeroCopy::NEVER, out).is_some() {}
    assert!(out.take_finished() == [1, 2, 3] && got == sent && rma.unconfirmed(WINDOW).is_empty());
}

#[test]
fn a_zero_copy_put_signals_only_after_it_has_been_read() {
    let (mut rma, out, mut sent) = (open(), &mut Outputs::default(), [5; 100]);
    rma.put((OWNER, PEER, PLACE), unbound(&mut sent), SignalAdd { signal: 0, amount: 3 }, false);
    let frames: Vec<_> =
        std::iter::from_fn(|| step(&mut rma, ZeroCopy { from: 100, ..ZeroCopy::NEVER }, out))
            .collect();
    assert!(matches!(
        frames[..],
        [
            Frame::Put { len: 100, add: SignalAdd::NONE, .. },
            Frame::Get { len: 0, .. },
            Frame::Reply { len: 0, .. },
            Frame::Put { len: 0, add: SignalAdd { amount: 3, .. }, .. },
        ]
    ));
    assert_eq!(out.take_finished(), [7]);
}

#[test]
fn the_reply_to_a_cancelled_get_goes_nowhere() {
    let (mut rma, out, mut got) = (open(), &mut Outputs::default(), [5; 100]);
    let serial = rma.get((OWNER, PEER, PLACE), Sink::copy(unbound(&mut got)));
    step(&mut rma, ZeroCopy::NEVER, out);
    rma.cancel(PEER, serial, out);
    assert!(matches!(step(&mut rma, ZeroCopy::NEVER, out), Some(Frame::Reply { len: 100, .. })));
    assert!(got == [5; 100] && out.events.is_empty() && !rma.is_waiting(PEER));
}

#[test]
fn a_wait_for_a_signal_fails_when_its_rank_dies() {
    let (mut rma, out) = (open(), &mut Outputs::default());
    rma.begin_wait((OWNER, OWN), Some((0, 1)), vec![(1, PEER)], |_| false, out);
    rma.review_waits(|_, _| None, out);
    assert!(out.events.is_empty());
    rma.review_waits(|_, _| Some(Loss::Closed), out);
    assert_eq!(out.events, [Event::Lost { token: 7, rank: 1 }]);
}

#[test]
fn a_target_serves_only_members_within_its_range_while_it_is_open() {
    let (mut rma, out) = (open(), &mut Outputs::default());
    assert!(rma.handle_get((PEER, WINDOW), (1 << 20, 1), true, out).is_err());
    assert!(rma.handle_get((2, WINDOW), (0, 1), true, out).is_err());
    drop(rma.close(WINDOW, false, out));
    assert!(matches!(rma.handle_get((PEER, WINDOW), (0, 1), true, out), Ok(None)));
    assert_eq!(out.take_frames(), [Frame::Freed { window: WINDOW, landed: 0 }; 2]);
}
