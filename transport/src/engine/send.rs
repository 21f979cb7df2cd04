//! Routes sends, and the frames of every component, to a peer's connection.

use super::peers::Peer;
use super::{Engine, Kind, Purpose, Transfer};
use crate::UnboundBuffer;
use crate::connection::Written;
use crate::frame::{Envelope, Frame};
use crate::outputs::{Event, Owner, SendCompletion};
use crate::payload::{Body, BodyOwner};

impl Engine {
    /// Starts to send `source` to `rank`. `None` if it has finished already, and so gets no event.
    #[inline]
    pub fn send(
        &mut self,
        owner: Owner,
        rank: usize,
        envelope: Envelope,
        source: UnboundBuffer,
        purpose: Purpose,
    ) -> Option<Transfer> {
        let (group, len) = (&self.groups[owner.group], source.len());
        let (index, completion) = (group.peer(rank), SendCompletion { owner, rank, len });
        if group.failure().is_some() || self.peers.loss(group, rank).is_some() {
            return Some(self.refuse(owner, rank, envelope.slot.is_collective()));
        }
        let peer = &mut self.peers[index];
        // Most small messages have nothing ahead of them, and are written at once with no record.
        if !peer.connection.has_output()
            && !self.rma.has_output(index)
            && purpose != Purpose::Synchronous
            && !peer.zero_copy().suits_either(len, purpose)
            && let Some(serial) = peer.sender.try_send_now(len)
        {
            let (frame, credit) =
                (Frame::Eager { envelope, len, zero_copy: false }, peer.matcher.take_repayment());
            if peer.connection.write_now(frame, credit, source, BodyOwner::Send(serial)) {
                return None;
            }
            peer.sender.adopt(completion, envelope, source);
            self.peers.list_busy(index);
            return Some(Transfer(Kind::Send { peer: index, serial }));
        }
        Some(self.queue_send(index, completion, envelope, (source, purpose)))
    }

    fn queue_send(
        &mut self,
        peer: usize,
        completion: SendCompletion,
        envelope: Envelope,
        source: (UnboundBuffer, Purpose),
    ) -> Transfer {
        self.reach(peer);
        let serial = self.peers[peer].sender.send(completion, envelope, source, &mut self.out);
        self.route();
        self.transmit(peer);
        Transfer(Kind::Send { peer, serial })
    }

    /// Fails a new transfer whose group has failed, or which needs a `rank` that is lost.
    #[cold]
    pub(super) fn refuse(&mut self, owner: Owner, rank: usize, is_collective: bool) -> Transfer {
        if self.failure(owner.group).is_some() {
            self.out.event(Event::GroupFailed(owner.group));
        } else {
            self.fail_transfer(owner, rank, is_collective);
            self.route();
        }
        Transfer::ENDED
    }

    /// Queues a frame and a copy of its body, to go out ahead of the next message.
    pub(super) fn queue(&mut self, index: usize, frame: Frame, body: Body) {
        let peer = &mut self.peers[index];
        if peer.connection.is_open() {
            peer.connection.queue(frame, peer.matcher.take_repayment(), body);
            self.peers.list_busy(index);
        }
    }

    #[inline]
    pub(super) fn has_output(&self, index: usize) -> bool {
        let peer = &self.peers[index];
        peer.connection.has_output()
            || peer.sender.has_output()
            || self.rma.has_output(index) && peer.connection.is_open()
    }

    /// Gives a peer's link one turn to write, with a new batch if the last is out. True if any
    /// bytes or transfers got further.
    pub(super) fn transmit(&mut self, index: usize) -> bool {
        self.peers.list_busy(index);
        let (zero_copy, events) = (self.peers[index].zero_copy(), self.out.events.len());
        let Peer { connection, sender, matcher, .. } = &mut self.peers[index];
        if connection.begin_batch() {
            while connection.has_room_in_batch()
                && connection.is_open()
                && let Some(outbound) = sender
                    .poll_frame(zero_copy)
                    .or_else(|| self.rma.poll_frame(index, zero_copy, &mut self.out))
                    .or_else(|| sender.poll_chunk(zero_copy))
            {
                connection.load(outbound, matcher.take_repayment());
            }
        }
        let written = connection.write();
        if written == Written::All {
            sender.handle_written(&mut self.out);
        }
        written != Written::Nothing || self.out.events.len() > events
    }
}
