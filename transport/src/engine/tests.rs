use std::io;

use super::*;
use crate::frame::{Control, Frame};
use crate::link::{Capabilities, Link, LinkKind};
use crate::wire::Wire;
use crate::{EndpointId, UnboundBuffer};

/// Takes every byte and never says that it has left, as while a link is resumed. It reads a script.
struct Unflushed(Vec<u8>);

impl Link for Unflushed {
    fn capabilities(&self) -> Capabilities {
        Capabilities::in_memory(LinkKind::Local)
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> io::Result<usize> {
        Ok(head.len() + body.len())
    }

    fn flush(&mut self) -> io::Result<bool> {
        Ok(false)
    }

    fn peek(&mut self, _: usize) -> io::Result<&[u8]> {
        Ok(&self.0)
    }

    fn consume(&mut self, len: usize) {
        self.0.drain(..len);
    }
}

#[test]
fn a_send_that_the_link_has_taken_does_not_fail_when_its_receiver_leaves() {
    let left = Control::Left.encode();
    let left = [&Frame::Control { group: 1, len: left.len() }.encode(0)[..], &left].concat();
    for farewell in [left, Frame::Goodbye.encode(0).to_vec()] {
        let info = |id| Arc::new(EndpointInfo::new(EndpointId(id), String::new(), Vec::new()));
        let mut engine = Engine::new(info(0), BUDGET);
        let group = engine.join(1, 0, &[info(0), info(1)]);
        engine.peers[1].sender.handle_credit(100, 100, &mut engine.out);
        let slot = Slot { group: 1, sequence: 0, tag: 0, segment: 0 };
        let (envelope, mut bytes) = (Envelope { slot, label: Label::default() }, [7; 8]);
        // SAFETY: the bytes outlive the send.
        let source = unsafe { UnboundBuffer::new(bytes.as_mut_ptr(), bytes.len()) };
        engine.send(Owner { token: 9, group }, 1, envelope, source, Purpose::Any);
        engine.attach(LinkId(1), Box::new(Unflushed(farewell)));
        engine.transmit(1);
        assert_eq!(engine.poll_event(), None);
        engine.sweep();
        assert_eq!(engine.poll_event(), Some(Event::Finished { token: 9, rank: 1, len: 8 }));
    }
}

#[test]
fn a_loss_ends_the_wait_at_a_barrier_where_ranks_are_in_different_calls() {
    let all =
        [0, 1].map(|id| Arc::new(EndpointInfo::new(EndpointId(id), String::new(), Vec::new())));
    let (mut handle, mut engines) = (None, Vec::new());
    for (rank, sequence) in [(0, 1), (1, 2)] {
        let mut engine = Engine::new(all[rank].clone(), BUDGET);
        let group = engine.join(1, rank, &all);
        assert!(engine.open_arena(group, 1024, handle.as_ref()));
        handle = engine.arena_handle(group);
        let slot = Slot { group: 1, sequence, tag: 0, segment: 0 };
        let envelope = Envelope { slot, label: Label::default() };
        assert!(!engine.arrive(Owner { token: 9, group }, &envelope, 1, |label| label).1);
        engines.push((engine, group));
    }
    let (engine, group) = &mut engines[0];
    engine.lose(1, crate::Loss::Closed);
    engine.sweep();
    assert!(matches!(engine.failure(*group), Some(Failure::Lost { rank: 1, .. })));
}
