//! Routes dials and new links. This is the one place that declares a peer lost.

use std::sync::Arc;

use super::Engine;
use super::peers::MYSELF;
use crate::connection::Admission;
use crate::frame::{Control, Failure, Frame};
use crate::link::{self, Link};
use crate::outputs::{Event, GroupKey, Owner, queue_log};
use crate::payload::Body;
use crate::{EndpointId, EndpointInfo, Loss};

/// Names the link to one peer, as a number that a poller can carry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LinkId(pub usize);

impl Engine {
    /// Makes sure that there is a link, or soon will be one or a loss.
    #[inline]
    pub(super) fn reach(&mut self, peer: usize) {
        if !self.peers[peer].connection.state().is_needed() {
            self.peers[peer].connection.state_mut().need();
            self.try_to_reach(peer);
        }
    }

    /// Dials a peer that has no link. Unless a transfer comes to need it, a failure loses nobody.
    #[cold]
    pub(super) fn try_to_reach(&mut self, peer: usize) {
        if self.peers[peer].connection.state().is_idle() {
            self.dial(peer);
        }
    }

    /// Dials a lost peer. It stays lost until there is a link.
    pub(super) fn redial(&mut self, peer: usize) {
        if self.peers[peer].connection.state().may_redial() {
            self.dial(peer);
        }
    }

    #[cold]
    fn dial(&mut self, peer: usize) {
        self.peers.list_connected(peer);
        self.peers[peer].connection.state_mut().begin_dial();
        if peer == MYSELF {
            self.install(peer, link::local());
        } else {
            self.dials.push(self.peers[peer].info.clone());
        }
    }

    /// Answers a peer that has dialled this endpoint.
    pub fn admit(&mut self, caller: &EndpointInfo, generation: u32) -> Admission {
        let known = self.peers.find(caller.id);
        let peer = known.unwrap_or_else(|| self.peers.meet(&Arc::new(caller.clone())));
        if peer == MYSELF {
            return Admission::Gone;
        } else if !self.is_closing {
            self.peers.list_connected(peer);
        }
        if self.peers[peer].connection.state().is_superseded_by(generation) {
            self.lose(peer, Loss::reported());
            self.route();
        }
        let has_lower_id = self.peers[MYSELF].info.id < caller.id;
        self.peers[peer].connection.state_mut().admit(generation, has_lower_id, self.is_closing)
    }

    /// The host of `peer` has accepted a dial's connection. Its process may still be stopped.
    pub fn handle_dial_accepted(&mut self, peer: EndpointId) {
        if let Some(peer) = self.peers.find(peer) {
            self.peers[peer].connection.state_mut().handle_accepted();
        }
    }

    /// A dial has got through to `peer`. If it may ask for the link, this gives the generation.
    pub fn may_ask(&mut self, peer: EndpointId) -> Option<u32> {
        let peer = self.peers.find(peer)?;
        self.peers[peer].connection.state_mut().may_ask()
    }

    /// A welcomed caller went away during its handshake. Dialling it shows whether it is alive.
    pub fn abandon(&mut self, caller: EndpointId) {
        let is_answering = |&peer: &usize| self.peers[peer].connection.state().is_answering();
        let Some(peer) = self.peers.find(caller).filter(is_answering) else { return };
        if self.peers[peer].info.addresses.is_empty()
            && !self.has_output(peer)
            && !self.is_awaited(peer)
        {
            // It is in none of our groups yet.
            self.peers[peer].connection.state_mut().reset();
            self.peers.unlist_connected(peer);
        } else {
            self.dial(peer);
        }
    }

    /// Whether a dial to `peer` is still of use.
    pub fn is_wanted(&self, peer: EndpointId) -> bool {
        self.peers.find(peer).is_some_and(|it| self.peers[it].connection.state().is_connecting())
    }

    /// A dial gave up.
    pub fn handle_dial_failure(&mut self, peer: EndpointId, loss: Loss) {
        let Some(peer) = self.peers.find(peer) else { return };
        self.peers[peer].connection.handle_dial_failure(loss);
        if self.peers[peer].connection.state().is_idle() {
            self.peers.unlist_connected(peer);
        }
    }

    /// What a poller calls the link to `peer`, and each of its streams.
    pub fn link_id(&self, peer: EndpointId) -> Option<LinkId> {
        self.peers.find(peer).map(LinkId)
    }

    /// Takes a link to a peer, unless it has one already or none is wanted.
    pub fn attach(&mut self, LinkId(peer): LinkId, link: Box<dyn Link>) {
        self.peers.list_connected(peer);
        self.install(peer, link);
        self.route();
    }

    fn install(&mut self, index: usize, link: Box<dyn Link>) {
        let peer = &mut self.peers[index];
        let loss = peer.connection.loss().cloned();
        if !peer.connection.attach(link) {
            return;
        } else if let Some(loss) = loss {
            self.restart(index, &loss);
        }
        let peer = &mut self.peers[index];
        let (info, link) = (peer.info.clone(), peer.connection.kind());
        queue_log!(self.out, DEBUG, host = info.host, pid = info.pid, ?link, "connected");
        peer.matcher.handle_linked(&mut self.pool, &mut self.out);
        for group in self.groups.ended_with(index) {
            self.repeat_final_notices(index, group);
        }
    }

    /// A peer has a new link after this `loss`. Only groups that are made from now on may use it for
    /// transfers, since the others may have lost frames with the old link.
    fn restart(&mut self, index: usize, loss: &Loss) {
        self.peers.relist_connected(index);
        let peer = &mut self.peers[index];
        peer.sender.restart();
        peer.matcher.restart(&mut self.pool, &mut self.out);
        self.rma.restart(index);
        for (key, rank) in self.groups.sever(index, loss) {
            // The peer may make this group only later, and would then not know of the loss.
            if self.failure(key).is_none() {
                self.tell(key, [rank], &Control::Severed);
            }
            if let Some(agreement) = self.agreements.get_mut(&key) {
                agreement.handle_linked(rank, &mut self.out);
            }
        }
    }

    /// Adds a stream to a peer's link, if that can use one.
    pub fn attach_stream(&mut self, LinkId(peer): LinkId, stream: Box<dyn Link>) {
        self.peers[peer].connection.attach_stream(stream);
    }

    /// A link cannot be used, for a reason that it would not report itself.
    pub(crate) fn handle_link_failure(&mut self, LinkId(peer): LinkId, loss: Loss) {
        self.lose(peer, loss);
        self.route();
    }

    /// Declares a peer lost. The messages that it had sent whole can still be received.
    #[cold]
    pub(super) fn lose(&mut self, index: usize, loss: Loss) {
        let peer = &mut self.peers[index];
        if peer.connection.loss().is_some() {
            return;
        }
        peer.handle_going(loss == Loss::Left, &mut self.out);
        peer.connection.close(loss.clone());
        peer.matcher.handle_lost(&mut self.pool, &mut self.out);
        let info = peer.info.clone();
        queue_log!(self.out, DEBUG, host = info.host, pid = info.pid, ?loss, "disconnected");
        self.peers.unlist_connected(index);
        self.fail_transfers_with(index, None);
    }

    /// Fails the transfers with `peer`, which is lost in all groups or has left `only` one.
    pub(super) fn fail_transfers_with(&mut self, peer: usize, only: Option<GroupKey>) {
        let is_affected = |owner: &Owner| only.is_none_or(|key| owner.group == key);
        let sends = self.peers[peer].sender.retract_where(is_affected, &mut self.out);
        let accesses = self.rma.retract_where(peer, is_affected, &mut self.out);
        self.fail_receives_from(peer, only.map(|key| self.groups[key].id()));
        if peer != MYSELF {
            self.rma.handle_lost(peer, &mut self.out);
        }
        for send in sends {
            // A peer may act on a commit, and leave, while the frames behind it are being written.
            if send.is_read && self.failure(send.completion.owner.group).is_none() {
                self.out.event(send.completion.finished());
            } else {
                self.fail_transfer(send.completion.owner, send.completion.rank, send.is_collective);
            }
        }
        accesses
            .into_iter()
            .for_each(|access| self.fail_transfer(access.owner, access.rank, false));
    }

    /// A transfer needs `rank`, which is lost. If it is a collective's, the group fails.
    pub(super) fn fail_transfer(
        &mut self,
        Owner { token, group }: Owner,
        rank: usize,
        is_collective: bool,
    ) {
        if is_collective {
            let (witness, loss) = (self.groups[group].rank(), self.loss(group, rank));
            self.end_group(
                group,
                Failure::Lost { rank, witness, loss: loss.unwrap_or(Loss::Closed) },
            );
        } else if self.failure(group).is_none() {
            self.out.event(Event::Lost { token, rank });
        }
    }

    /// Says goodbye to every peer. The groups must have been released.
    pub fn close(&mut self) {
        self.is_closing = true;
        for peer in self.peers.connected().to_vec() {
            self.queue(peer, Frame::Goodbye, Body::EMPTY);
        }
    }

    /// Whether every notice and goodbye that can be delivered has been written, and would outlive
    /// this process.
    pub fn is_flushed(&mut self) -> bool {
        self.peers.busy().iter().all(|&peer| {
            let connection = &self.peers[peer].connection;
            connection.state().has_failed_to_dial() || !self.has_output(peer)
        }) && !self.is_draining()
    }

    /// Whether some link has written frames that would be lost with it.
    pub fn is_draining(&mut self) -> bool {
        (0..self.peers.connected().len()).any(|place| {
            let peer = self.peers.connected()[place];
            self.peers[peer].connection.is_draining()
        })
    }

    /// Whether any peer's frames still travel through a socket.
    pub fn has_socket_links(&self) -> bool {
        let links =
            self.peers.connected().iter().map(|&it| self.peers[it].connection.capabilities());
        links.flatten().any(|link| !link.is_in_memory)
    }

    /// The peers that may not have all that was reported as sent. A peer that has read our goodbye
    /// hangs up, and until then closing the socket could destroy bytes on their way.
    pub fn unconfirmed(&self) -> impl Iterator<Item = &EndpointInfo> {
        let peers = self.peers.connected().iter().map(|&peer| &self.peers[peer]);
        peers.filter(|peer| peer.connection.owes_delivery()).map(|peer| &*peer.info)
    }

    /// Drops every link, read or not.
    pub fn hang_up(&mut self) {
        while let Some(&peer) = self.peers.connected().last() {
            self.lose(peer, Loss::Left);
            self.route();
        }
    }
}
