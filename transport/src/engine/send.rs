//! A send, from its posting to the peer's last word on it.

use super::frame::Frame;
use super::{Engine, Envelope, Event, Owner};
use crate::UnboundBuffer;

/// All that is needed to report on a send.
#[derive(Debug, Clone, Copy)]
pub(super) struct Ticket {
    pub owner: Owner,
    pub rank: usize,
    pub len: usize,
    pub collective: bool,
    /// The peer has read every lent byte, and only our seal is left to write.
    pub is_read: bool,
}

impl Ticket {
    #[inline]
    pub fn finished(&self) -> Event {
        Event::Finished { token: self.owner.token, rank: self.rank, len: self.len }
    }
}

#[derive(Debug)]
pub(super) struct Send {
    pub ticket: Ticket,
    pub envelope: Envelope,
    pub source: UnboundBuffer,
}

/// A send that the peer has heard of, and has yet to answer.
#[derive(Debug)]
pub(super) struct Outgoing {
    pub ticket: Ticket,
    pub source: UnboundBuffer,
    /// The peer's latest `Accept`. A lent message that was never offered has 0.
    pub attempt: u64,
    /// How much has gone into chunks in this attempt.
    pub offset: usize,
    pub offered: bool,
}

impl Engine {
    /// Starts to send `source` to `rank`. True if it has finished already, and so gets no event.
    #[inline]
    pub fn send(
        &mut self,
        owner: Owner,
        rank: usize,
        envelope: Envelope,
        source: UnboundBuffer,
    ) -> bool {
        let ticket = Ticket {
            owner,
            rank,
            len: source.len(),
            collective: envelope.slot.is_collective(),
            is_read: false,
        };
        let group = &self.groups[owner.group];
        let peer = group.members[rank];
        if group.failure.is_some() {
            self.events.push_back(Event::GroupFailed(owner.group));
        } else if self.is_lost(owner.group, rank) {
            self.fail_transfer(owner, rank, ticket.collective);
        } else {
            self.reach(peer);
            return self.submit(peer, Send { ticket, envelope, source });
        }
        false
    }

    pub(super) fn handle_accept(&mut self, peer: usize, id: u64, attempt: u64) {
        self.handle_halt(peer, id);
        let peer = &mut self.peers[peer];
        if let Some(outgoing) = peer.outgoing.get_mut(&id).filter(|outgoing| outgoing.offered) {
            (outgoing.attempt, outgoing.offset) = (attempt, 0);
            peer.accepted.push_back(id);
        }
    }

    pub(super) fn handle_halt(&mut self, peer: usize, id: u64) {
        self.peers[peer].accepted.retain(|&other| other != id);
    }

    /// The send is still ours, so its bytes are as they were when the peer read them.
    pub(super) fn handle_read(&mut self, index: usize, id: u64, attempt: u64) {
        let peer = &mut self.peers[index];
        let Some(outgoing) = peer.outgoing.get(&id) else { return };
        let offered = outgoing.offered;
        peer.tell(Frame::Seal { id, attempt });
        if !offered && let Some(ticket) = self.take_outgoing(index, id) {
            self.peers[index].sealed.push(Ticket { is_read: true, ..ticket });
        }
    }

    pub(super) fn handle_done(&mut self, peer: usize, id: u64) {
        if let Some(ticket) = self.take_outgoing(peer, id) {
            self.events.push_back(ticket.finished());
        }
    }

    /// Removes every trace of a send's buffer.
    fn take_outgoing(&mut self, peer: usize, id: u64) -> Option<Ticket> {
        self.handle_halt(peer, id);
        let peer = &mut self.peers[peer];
        for stream in &mut peer.streams {
            stream.outbox.let_go_of(id);
        }
        peer.outgoing.remove(&id).map(|outgoing| outgoing.ticket)
    }

    /// Takes back the `unwanted` sends to `peer`, at whatever stage they are.
    pub(super) fn retract_sends(
        &mut self,
        index: usize,
        unwanted: &impl Fn(&Owner) -> bool,
    ) -> Vec<Ticket> {
        let peer = &mut self.peers[index];
        let mut tickets: Vec<_> =
            peer.sealed.extract_if(.., |ticket| unwanted(&ticket.owner)).collect();
        tickets.extend(
            peer.queue.iter().map(|send| send.ticket).filter(|ticket| unwanted(&ticket.owner)),
        );
        peer.queue.retain(|send| !unwanted(&send.ticket.owner));
        for stream in &mut peer.streams {
            tickets.extend(stream.outbox.retract(unwanted));
        }
        tickets.extend(peer.retract_accesses(unwanted));
        let announced =
            peer.outgoing.iter().filter(|(_, outgoing)| unwanted(&outgoing.ticket.owner));
        for id in announced.map(|(&id, _)| id).collect::<Vec<_>>() {
            tickets.extend(self.take_outgoing(index, id));
            self.peers[index].tell(Frame::Withdraw { id });
        }
        tickets
    }
}
