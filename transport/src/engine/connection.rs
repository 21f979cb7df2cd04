//! A peer's life: met, dialled, linked, and lost.

use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::frame::Frame;
use super::peer::{MYSELF, Peer, State, Stream};
use super::{Engine, Event, Failure, GroupKey, Owner};
use crate::foreign::log;
use crate::link::{self, Link};
use crate::{EndpointId, EndpointInfo, Loss};

/// The most streams to one peer.
pub const MAX_STREAMS: usize = 64;
/// How long a failed dial waits for news of an earlier cause.
const SUSPICION: Duration = Duration::from_millis(200);
/// How long the first stream may outlive an extra one.
const PARTING: Duration = Duration::from_millis(500);

/// Names one stream of one peer, as a number that a poller can carry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StreamId(pub usize);

/// The answer to a caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    /// Carry on with this connection.
    Welcome,
    /// Our own dial wins. The caller tries again shortly, while the link is still wanted.
    SimultaneousOpen,
    /// This endpoint is closing. The caller reports [`Loss::Left`].
    Gone,
    /// This endpoint has given the caller up for lost, and carries on without it.
    Rejected,
}

impl Engine {
    /// The index of the peer on this info.
    pub(super) fn meet(&mut self, info: &Arc<EndpointInfo>) -> usize {
        let index = *self.peer_indices.entry(info.id).or_insert(self.peers.len());
        match self.peers.get_mut(index) {
            // A caller's own info does not say how we reach it.
            Some(peer) => peer.info = info.clone(),
            None => self.peers.push(Peer::new(info.clone())),
        }
        index
    }

    /// The group's ranks on this machine outnumber its cores.
    pub fn note_crowding(&mut self, key: GroupKey) {
        let me = self.peers[MYSELF].info.clone();
        for &peer in self.groups[key].members.iter() {
            let peer = &mut self.peers[peer];
            peer.shares_cores |= peer.info.host == me.host;
        }
    }

    /// Makes sure that there is a link, or soon will be one or a loss.
    #[inline]
    pub(super) fn reach(&mut self, peer: usize) {
        if matches!(self.peers[peer].state, State::Idle) {
            self.dial(peer);
        }
    }

    #[cold]
    fn dial(&mut self, peer: usize) {
        self.enter_state(peer, State::Dialling);
        let info = self.peers[peer].info.clone();
        if peer == MYSELF {
            self.attach(info.id, link::local());
        } else {
            self.dials.push(info);
        }
    }

    fn enter_state(&mut self, peer: usize, state: State) {
        if std::mem::replace(&mut self.peers[peer].state, state) == State::Idle {
            self.active.push(peer);
        }
    }

    /// Answers a peer that has dialled us. When both ask at once, the lower id's dial wins. A dial
    /// that has not got through yields, since it may never do so.
    pub fn admit(&mut self, caller: &EndpointInfo) -> Admission {
        let known = self.peer_indices.get(&caller.id).copied();
        let peer = known.unwrap_or_else(|| self.meet(&Arc::new(caller.clone())));
        let is_outranked = self.peers[peer].was_asked && self.peers[MYSELF].info.id < caller.id;
        match self.peers[peer].state {
            State::Idle | State::Lost(_) if self.closing || peer == MYSELF => {
                return Admission::Gone;
            }
            State::Lost(_) => return Admission::Rejected,
            State::Linked | State::Answering => return Admission::SimultaneousOpen,
            State::Dialling if is_outranked => return Admission::SimultaneousOpen,
            State::Idle | State::Dialling | State::Suspect { .. } => {}
        }
        self.enter_state(peer, State::Answering);
        Admission::Welcome
    }

    /// A dial has got through to `peer`. True if it may ask for the link: not if the peer's own call
    /// has been welcomed meanwhile.
    pub fn may_ask(&mut self, peer: EndpointId) -> bool {
        self.close_inquest(peer, false);
        let dialled = self.peer_where(peer, |state| *state == State::Dialling);
        dialled.inspect(|&peer| self.peers[peer].was_asked = true).is_some()
    }

    /// A welcomed caller went away mid-handshake. Dialling it finds out whether it is alive.
    pub fn abandon(&mut self, caller: EndpointId) {
        let Some(peer) = self.peer_where(caller, |state| *state == State::Answering) else {
            return;
        };
        let caller = &self.peers[peer];
        if caller.info.addresses.is_empty() && !caller.has_output() && !caller.is_awaited() {
            // It is in none of our groups yet.
            self.peers[peer].state = State::Idle;
            self.active.retain(|&other| other != peer);
        } else {
            self.dial(peer);
        }
    }

    /// Whether a dial to `peer` is still of use.
    pub fn is_wanted(&self, peer: EndpointId) -> bool {
        self.peer_where(peer, |state| matches!(state, State::Dialling | State::Answering)).is_some()
            || self.under_inquest(peer).is_some()
    }

    /// Takes the first link to `peer`. `None` if it has one already, or is lost.
    pub fn attach(&mut self, peer: EndpointId, link: Box<dyn Link>) -> Option<StreamId> {
        let index =
            self.peer_where(peer, |state| !matches!(state, State::Linked | State::Lost(_)))?;
        self.enter_state(index, State::Linked);
        let peer = &mut self.peers[index];
        log!(debug, host = peer.info.host, pid = peer.info.pid, link = ?link.kind(), "connected");
        peer.traffic.link = Some(link.kind());
        peer.streams.push(Stream::new(link));
        peer.account.grant(&mut self.budget);
        peer.backlog.splice(..0, Frame::Credit.encode(peer.account.repay()));
        for group in self.groups.ended_with(index) {
            self.repeat_last_words(index, group);
        }
        Some(StreamId(index * MAX_STREAMS))
    }

    /// Takes one more stream to a linked peer.
    pub fn attach_stream(&mut self, peer: EndpointId, link: Box<dyn Link>) -> Option<StreamId> {
        let index = self.peer_where(peer, |state| *state == State::Linked)?;
        let streams = &mut self.peers[index].streams;
        (streams.len() < MAX_STREAMS).then(|| {
            streams.push(Stream::new(link));
            StreamId(index * MAX_STREAMS + streams.len() - 1)
        })
    }

    /// The link behind `stream`, unless its peer is lost.
    pub fn link(&mut self, stream: StreamId) -> Option<&mut dyn Link> {
        Some(self.stream(stream)?.link.as_mut())
    }

    pub(super) fn stream(&mut self, StreamId(id): StreamId) -> Option<&mut Stream> {
        self.peers.get_mut(id / MAX_STREAMS)?.streams.get_mut(id % MAX_STREAMS)
    }

    /// A stream cannot be used, for a reason that its link would not report.
    pub(crate) fn handle_stream_failure(&mut self, StreamId(id): StreamId, loss: Loss) {
        self.lose(id / MAX_STREAMS, loss);
    }

    /// A dial gave up.
    pub fn handle_dial_failure(&mut self, peer: EndpointId, loss: Loss) {
        self.close_inquest(peer, loss.has_exited());
        if let Some(peer) = self.peer_where(peer, |state| *state == State::Dialling) {
            self.enter_state(peer, State::Suspect { loss, until: None });
        }
    }

    fn peer_where(&self, id: EndpointId, wanted: impl Fn(&State) -> bool) -> Option<usize> {
        self.peer_indices.get(&id).copied().filter(|&peer| wanted(&self.peers[peer].state))
    }

    /// An extra stream has closed. Its end may have overtaken messages, a notice or a goodbye on the
    /// first, which therefore gets time to end too.
    pub(super) fn drop_extra_streams(&mut self, peer: usize) {
        let peer = &mut self.peers[peer];
        peer.streams.truncate(1);
        peer.next_stream = 0;
        peer.parting.get_or_insert(None);
    }

    /// Gives up on a peer whose dial or extra stream has failed, or says when that is due.
    pub(super) fn judge_suspect(&mut self, index: usize, now: Instant) -> Option<Instant> {
        let peer = &mut self.peers[index];
        let until = match (&mut peer.state, &mut peer.parting) {
            (State::Suspect { until, .. }, _) => *until.get_or_insert(now + SUSPICION),
            (_, Some(until)) => *until.get_or_insert(now + PARTING),
            _ => return None,
        };
        if now < until {
            return Some(until);
        }
        if let State::Suspect { loss, .. } = &peer.state {
            let loss = loss.clone();
            self.lose(index, loss);
        } else if let Some(first) = peer.streams.first_mut() {
            (first.broken, first.signalled) = (Some(Loss::Closed), true);
        }
        None
    }

    /// Ends all dealings with a peer. Its whole messages can still be received.
    #[cold]
    pub(super) fn lose(&mut self, index: usize, loss: Loss) {
        let peer = &mut self.peers[index];
        if peer.loss().is_some() {
            return;
        }
        log!(debug, host = peer.info.host, pid = peer.info.pid, ?loss, "disconnected");
        peer.state = State::Lost(loss);
        peer.backlog = Vec::new();
        peer.account.wind_up(&mut self.budget);
        self.active.retain(|&other| other != index);
        self.strand(index, |_| true);
        drop(take(&mut self.peers[index].streams));
    }

    /// Fails the transfers with `peer`, in those groups where it is now lost.
    pub(super) fn strand(&mut self, peer: usize, in_group: impl Fn(u64) -> bool) {
        let keys: Vec<_> =
            self.groups.keys().filter(|&group| in_group(self.groups[group].id)).collect();
        let sends = self.retract_sends(peer, &|owner| keys.contains(&owner.group));
        self.drop_arrivals(peer, |arrival| {
            in_group(arrival.envelope.slot.group) && !arrival.is_whole()
        });
        self.fail_stranded_receives(peer);
        self.strand_windows(peer);
        for ticket in sends {
            if self.groups[ticket.owner.group].failure.is_some() {
                continue;
            }
            // A peer may act on a seal, and leave, while the frames behind it are being written.
            if ticket.is_read {
                self.events.push_back(ticket.finished());
            } else {
                self.fail_transfer(ticket.owner, ticket.rank, ticket.collective);
            }
        }
    }

    /// A transfer needs `rank`, which is lost. A collective takes its group down with it.
    pub(super) fn fail_transfer(
        &mut self,
        Owner { token, group }: Owner,
        rank: usize,
        collective: bool,
    ) {
        if collective {
            let (witness, loss) =
                (self.groups[group].rank, self.loss(group, rank).unwrap_or(Loss::Closed));
            self.fail(group, Failure::Lost { rank, witness, loss });
        } else {
            self.events.push_back(Event::Lost { token, rank });
        }
    }

    /// Says goodbye to every peer. The groups must have been released.
    pub fn close(&mut self) {
        self.closing = true;
        for &peer in &self.active {
            let peer = &mut self.peers[peer];
            peer.tell(Frame::Goodbye);
            peer.said_goodbye = true;
        }
    }

    /// Whether every notice and goodbye that can be delivered has been written.
    pub fn is_flushed(&self) -> bool {
        let mut peers = self.active.iter().map(|&peer| &self.peers[peer]);
        peers.all(|peer| matches!(peer.state, State::Suspect { .. }) || !peer.has_output())
    }

    /// The peers that may not have all that we reported as sent. A peer that has read our goodbye
    /// hangs up, and until then closing the socket could destroy bytes on their way.
    pub fn unconfirmed(&self) -> impl Iterator<Item = &EndpointInfo> {
        let on_the_way = |peer: &&Peer| {
            peer.owes_delivery && peer.streams.iter().any(|stream| !stream.is_in_memory())
        };
        self.active.iter().map(|&peer| &self.peers[peer]).filter(on_the_way).map(|peer| &*peer.info)
    }

    /// Drops every link, read or not.
    pub fn hang_up(&mut self) {
        while let Some(&peer) = self.active.last() {
            self.lose(peer, Loss::Left);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_dial_that_has_got_through_wins_over_a_call() {
        let info = |id| Arc::new(EndpointInfo::new(EndpointId(id), String::new(), Vec::new()));
        for (me, asks_first, expected) in [
            (1, false, Admission::Welcome),
            (1, true, Admission::SimultaneousOpen),
            (3, false, Admission::Welcome),
            (3, true, Admission::Welcome),
        ] {
            let (mut engine, other) = (Engine::new(info(me)), info(2));
            let peer = engine.meet(&other);
            engine.reach(peer);
            assert!(!asks_first || engine.may_ask(other.id));
            assert_eq!(engine.admit(&other), expected);
            assert_eq!(engine.may_ask(other.id), expected == Admission::SimultaneousOpen);
        }
    }
}
