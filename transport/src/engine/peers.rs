//! The table of peers, and the lists that spare the engine from walking all of it.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use crate::connection::{Connection, Contact};
use crate::group::Group;
use crate::link::{Capabilities, LinkKind, LinkReport};
use crate::message::zero_copy::ZeroCopy;
use crate::message::{Matcher, Sender};
use crate::outputs::Outputs;
use crate::{EndpointId, EndpointInfo, Loss};

/// The index of this endpoint among its own peers.
pub(super) const MYSELF: usize = 0;

/// The components for one other endpoint. They are inline, so the data path follows no pointer.
pub(super) struct Peer {
    pub info: Arc<EndpointInfo>,
    pub connection: Connection,
    pub sender: Sender,
    pub matcher: Matcher,
    /// It takes turns on a core with this rank.
    pub shares_cores: bool,
    /// Time spent idle while expecting something of it.
    pub waited: Duration,
    /// Bytes of puts and replies that it has sent us.
    pub accessed: u64,
    /// What has passed through the arenas of groups that are closed.
    pub through_arenas: Option<(u64, u64)>,
    is_listed_busy: bool,
}

/// What has passed between this endpoint and one peer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Traffic {
    /// The link's kind, if there has been one.
    pub link: Option<LinkKind>,
    /// Bytes of messages written.
    pub sent: u64,
    /// Bytes of messages received.
    pub received: u64,
    /// Time spent idle while expecting something of it.
    pub waited: Duration,
}

impl Traffic {
    pub(super) fn add_arena(&mut self, (sent, received): (u64, u64)) {
        self.link.get_or_insert(LinkKind::SharedMemory);
        (self.sent, self.received) = (self.sent + sent, self.received + received);
    }
}

impl Peer {
    #[inline]
    pub fn zero_copy(&self) -> ZeroCopy {
        let link = self.connection.capabilities().filter(|link| !self.skips_zero_copy(link));
        link.map_or(ZeroCopy::NEVER, |link| ZeroCopy {
            from: link.zero_copy_from,
            single_copy_from: link.single_copy_from,
        })
    }

    /// Ranks that share a core skip zero-copy, because its acknowledgement costs two context switches.
    #[inline]
    fn skips_zero_copy(&self, link: &Capabilities) -> bool {
        self.shares_cores && !link.is_zero_copy_forced
    }

    pub fn link_report(&self) -> LinkReport {
        let mut report = self.connection.report();
        if self.connection.capabilities().is_some_and(|link| self.skips_zero_copy(&link)) {
            report.copying = "copies, since ranks share cores".into();
        }
        report
    }

    /// Finishes the sends that must not fail when the peer leaves or is lost: those that it has read
    /// from our memory and, if it `has_left` in order, those that the link has taken but not flushed.
    pub fn handle_going(&mut self, has_left: bool, out: &mut Outputs) {
        if self.connection.take_back() || has_left && self.connection.is_flushing() {
            self.sender.handle_written(out);
        }
    }

    pub fn traffic(&self) -> Traffic {
        let (link, sent) = (self.connection.kind(), self.connection.sent());
        let received = self.matcher.received() + self.accessed;
        let mut traffic = Traffic { link, sent, received, waited: self.waited };
        self.through_arenas.into_iter().for_each(|bytes| traffic.add_arena(bytes));
        traffic
    }
}

pub(super) struct Peers {
    /// Every endpoint heard of.
    all: Vec<Peer>,
    indices: HashMap<EndpointId, usize>,
    /// The peers that have a link, or are waiting for one.
    connected: Vec<usize>,
    /// The peers that may have work. Whoever gives a peer work lists it here.
    busy: Vec<usize>,
    /// Where in `busy` the last poll started.
    turn: usize,
}

impl Peers {
    pub fn new(me: Arc<EndpointInfo>) -> Self {
        let (all, indices, connected, busy, turn) = Default::default();
        let mut peers = Self { all, indices, connected, busy, turn };
        peers.meet(&me);
        peers
    }

    /// The index of this endpoint, which is added if it is new.
    pub fn meet(&mut self, info: &Arc<EndpointInfo>) -> usize {
        let index = *self.indices.entry(info.id).or_insert(self.all.len());
        match self.all.get_mut(index) {
            // What a caller says of itself has no addresses. Those come with its group.
            Some(peer) => peer.info = info.clone(),
            None => self.all.push(Peer {
                info: info.clone(),
                connection: Connection::default(),
                sender: Sender::new(index),
                matcher: Matcher::new(index),
                shares_cores: false,
                waited: Duration::ZERO,
                accessed: 0,
                through_arenas: None,
                is_listed_busy: false,
            }),
        }
        index
    }

    /// How many of the endpoints heard of are on this host, this one included.
    pub fn count_on_host(&self) -> usize {
        self.all.iter().filter(|peer| peer.info.host_id == self[MYSELF].info.host_id).count()
    }

    pub fn find(&self, id: EndpointId) -> Option<usize> {
        self.indices.get(&id).copied()
    }

    /// Why nothing more will come from `rank` in `group`, if that is so.
    #[inline]
    pub fn loss<'a>(&'a self, group: &'a Group, rank: usize) -> Option<&'a Loss> {
        let loss = group.loss(rank).or_else(|| self[group.peer(rank)].connection.loss())?;
        Some(group.explain(rank, loss))
    }

    /// How the connection to `rank` stands. A rank that has left `group` counts as exited.
    pub fn contact(&self, group: &Group, rank: usize) -> Contact {
        if group.has_departed(rank) {
            Contact::Exited
        } else {
            self[group.peer(rank)].connection.state().contact()
        }
    }

    /// Why `rank` cannot be reached, if the network is the reason.
    pub fn obstacle(&self, group: &Group, rank: usize) -> Option<Loss> {
        let peer = &self[group.peer(rank)];
        let state = peer.connection.state();
        match self.loss(group, rank).or(state.dial_failure()) {
            Some(loss @ (Loss::Unreachable { .. } | Loss::Vanished { .. })) => Some(loss.clone()),
            None if state.is_unanswered() => Some(Loss::Unreachable {
                address: *peer.info.addresses.first()?,
                error: "the connection got no answer within the call's time limit".to_owned(),
            }),
            _ => None,
        }
    }

    pub fn connected(&self) -> &[usize] {
        &self.connected
    }

    /// Lists a peer whose connection is about to leave the idle state.
    pub fn list_connected(&mut self, peer: usize) {
        if self[peer].connection.state().is_idle() {
            self.connected.push(peer);
        }
    }

    /// Lists a lost peer that has a new link.
    pub fn relist_connected(&mut self, peer: usize) {
        self.connected.push(peer);
    }

    pub fn unlist_connected(&mut self, peer: usize) {
        self.connected.retain(|&other| other != peer);
    }

    #[inline]
    pub fn busy(&self) -> &[usize] {
        &self.busy
    }

    #[inline]
    pub fn list_busy(&mut self, peer: usize) {
        if !std::mem::replace(&mut self.all[peer].is_listed_busy, true) {
            self.busy.push(peer);
        }
    }

    /// Unlists the peers that have no work.
    pub fn retain_busy(&mut self, has_work: impl Fn(usize, &Peer) -> bool) {
        self.busy.retain(|&index| {
            let peer = &mut self.all[index];
            peer.is_listed_busy = has_work(index, peer);
            peer.is_listed_busy
        });
    }

    /// The places in `busy` for one poll. Each poll starts one further on, so that none is starved.
    #[inline]
    pub fn next_round(&mut self) -> impl Iterator<Item = usize> + use<> {
        self.turn = if self.turn + 1 < self.busy.len() { self.turn + 1 } else { 0 };
        (self.turn..self.busy.len()).chain(0..self.turn)
    }
}

impl Index<usize> for Peers {
    type Output = Peer;

    #[inline]
    fn index(&self, peer: usize) -> &Peer {
        &self.all[peer]
    }
}

impl IndexMut<usize> for Peers {
    #[inline]
    fn index_mut(&mut self, peer: usize) -> &mut Peer {
        &mut self.all[peer]
    }
}
