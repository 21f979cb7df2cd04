//! Two ends over connections that cut reads and writes short, and lose their bytes when reset.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::link::{LinkKind, Striped};

#[derive(Default)]
struct Wire {
    /// By the end that reads them.
    bytes: [VecDeque<u8>; 2],
    is_reset: bool,
    unsent_limits: [Option<u32>; 2],
}

struct End {
    wire: Arc<Mutex<Wire>>,
    side: usize,
    /// The longest read or write.
    most: usize,
    peeked: Vec<u8>,
}

impl Link for End {
    fn capabilities(&self) -> Capabilities {
        Capabilities::socket(LinkKind::Tcp)
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> io::Result<usize> {
        let wire = &mut *self.wire.lock().unwrap();
        let (bytes, all) = (&mut wire.bytes[self.side ^ 1], head.len() + body.len());
        let len = all.min(self.most).min(8 * self.most - bytes.len());
        bytes.extend(head.iter().chain(body).take(len));
        if wire.is_reset { Err(ErrorKind::BrokenPipe.into()) } else { Ok(len) }
    }

    fn peek(&mut self, _wanted: usize) -> io::Result<&[u8]> {
        let wire = self.wire.lock().unwrap();
        self.peeked = wire.bytes[self.side].iter().take(self.most).copied().collect();
        if wire.is_reset { Err(ErrorKind::ConnectionReset.into()) } else { Ok(&self.peeked) }
    }

    fn consume(&mut self, len: usize) {
        self.wire.lock().unwrap().bytes[self.side].drain(..len);
    }

    fn limit_unsent(&mut self, len: u32) {
        self.wire.lock().unwrap().unsent_limits[self.side] = Some(len);
    }
}

#[derive(Clone, Default)]
#[allow(clippy::type_complexity, reason = "what `poll` gives")]
struct Mailbox(Arc<Mutex<Option<Option<Box<dyn Link>>>>>);

impl Redial for Mailbox {
    fn begin(&mut self) {}

    fn poll(&mut self) -> Option<Option<Box<dyn Link>>> {
        self.0.lock().unwrap().take()
    }
}

struct Pair {
    ends: [Resumable; 2],
    mailboxes: [Mailbox; 2],
    wire: Arc<Mutex<Wire>>,
    most: usize,
}

impl Pair {
    fn new(most: usize) -> Self {
        let (wire, mailboxes) = (Arc::default(), [Mailbox::default(), Mailbox::default()]);
        let end =
            |side: usize| Resumable::new(end(&wire, side, most), Box::new(mailboxes[side].clone()));
        Self { ends: [end(0), end(1)], mailboxes, wire, most }
    }

    /// Each end finds its new connection with its next `handle_readable`.
    fn reset(&mut self) {
        std::mem::take(&mut self.wire).lock().unwrap().is_reset = true;
        for (side, mailbox) in self.mailboxes.iter().enumerate() {
            *mailbox.0.lock().unwrap() = Some(Some(end(&self.wire, side, self.most)));
        }
    }
}

fn end(wire: &Arc<Mutex<Wire>>, side: usize, most: usize) -> Box<dyn Link> {
    Box::new(End { wire: wire.clone(), side, most, peeked: Vec::new() })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn no_byte_is_lost_or_repeated_wherever_resets_fall(
        most in prop_oneof![1..20usize, 1000..40_000usize],
        script in prop::collection::vec((0..12usize, 0..2usize), 0..300),
    ) {
        let stream: Vec<_> = (0..20 * most as u32).map(|at| (at.wrapping_mul(0x9e37_79b1) >> 24) as u8).collect();
        let (mut pair, mut written, mut read) = (Pair::new(most), [0; 2], [Vec::new(), Vec::new()]);
        // After the script, both ends go on with no more resets.
        let calm = [1, 4, 8].into_iter().flat_map(|act| [(act, 0), (act, 1)]).cycle().take(3000);
        for (act, side) in script.into_iter().chain(calm) {
            let end = &mut pair.ends[side];
            match act {
                0 => pair.reset(),
                1..4 => end.handle_readable(),
                4..8 => {
                    let rest = &stream[written[side]..];
                    let (head, body) = rest[..rest.len().min(3 * most)].split_at(rest.len().min(2));
                    written[side] += end.write(head, body).unwrap();
                }
                _ => {
                    let mut buffer = vec![0; most];
                    let len = end.read(&mut buffer).unwrap();
                    read[side].extend_from_slice(&buffer[..len]);
                }
            }
        }
        prop_assert!(read[0] == stream && read[1] == stream);
    }
}

#[test]
fn the_replay_is_bounded_and_acknowledgements_free_it() {
    let (Pair { ends: [mut near, mut far], .. }, mut buffer) =
        (Pair::new(4 << 20), vec![0; 1 << 20]);
    let written: usize = (0..100).map(|_| near.write(&[], &buffer).unwrap()).sum();
    assert_eq!(written, MAX_REPLAY);
    assert!(far.read(&mut buffer).unwrap() > 0 && near.write(&[], &buffer).unwrap() > 0);
}

#[test]
fn the_stream_ends_only_when_there_is_no_new_connection() {
    let mut pair = Pair::new(100);
    pair.reset();
    let near = &mut pair.ends[0];
    assert!(near.peek(1).unwrap().is_empty() && !near.flush().unwrap());
    *pair.mailboxes[0].0.lock().unwrap() = Some(None);
    near.handle_readable();
    assert!(is_hang_up(&near.peek(1).unwrap_err()) && is_hang_up(&near.flush().unwrap_err()));
}

#[test]
fn only_a_stream_among_several_limits_its_unsent_bytes_and_it_does_so_after_a_reset_too() {
    let Pair { ends: [near, _], mailboxes, wire: first, .. } = Pair::new(100);
    let is_limited = |wire: &Arc<Mutex<Wire>>| wire.lock().unwrap().unsent_limits[0].is_some();
    let (mut link, second, redialled) =
        (Striped::new(Box::new(near)), Arc::default(), Arc::default());
    assert!(!is_limited(&first));
    link.add_stream(end(&second, 0, 100));
    assert!(is_limited(&first) && is_limited(&second));
    *mailboxes[0].0.lock().unwrap() = Some(Some(end(&redialled, 0, 100)));
    link.handle_readable();
    assert!(is_limited(&redialled));
}
