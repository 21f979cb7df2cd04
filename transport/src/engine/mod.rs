//! Frames, matching, credit and failure notices: state machines with no socket and no clock.
//!
//! The [`Engine`] is one endpoint's side of all of them. Its caller posts transfers, polls it, tells
//! it the time, and acts on its [`Event`]s and dials. Bytes move through any [`Link`](crate::link::Link).

mod access;
mod arrival;
mod calls;
mod carry;
mod connection;
mod credit;
mod election;
mod envelope;
mod express;
mod frame;
#[cfg(fuzzing)]
pub mod fuzzing;
#[cfg(test)]
mod golden;
mod group;
mod inbound;
mod inquest;
mod inquiry;
mod notice;
mod outbound;
mod peer;
mod poll;
mod ranks;
mod receive;
mod send;
mod serve;
mod shrink;
mod signal;
mod vote;
mod window;
mod window_wait;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use slab::Slab;

pub use self::connection::{Admission, MAX_STREAMS, StreamId};
pub use self::election::Outcome;
pub use self::envelope::{Envelope, Label, Slot};
pub use self::frame::MAX_MESSAGE;
pub use self::group::GroupKey;
pub use self::peer::Traffic;
pub use self::signal::{CallId, Caller, Failure, Stragglers};
pub use self::vote::Decision;
pub use self::window::Place;
use self::{arrival::Spares, credit::Budget, group::Groups, peer::Peer, receive::Receive};
use self::{window::Window, window_wait::Watch};
use crate::{EndpointId, EndpointInfo};

/// One endpoint's peers, groups and transfers.
pub struct Engine {
    /// Every endpoint heard of. The first is this one.
    peers: Vec<Peer>,
    peer_indices: HashMap<EndpointId, usize>,
    /// The peers that have a link, or are waiting for one.
    active: Vec<usize>,
    /// Where in `active` the next poll starts, so that no peer is starved.
    turn: usize,
    groups: Groups,
    receives: Slab<Receive>,
    /// Orders receives among themselves, and arrivals across peers.
    ticks: u64,
    budget: Budget,
    spares: Spares,
    events: VecDeque<Event>,
    dials: Vec<Arc<EndpointInfo>>,
    next_patrol: Option<Instant>,
    closing: bool,
    /// By id.
    windows: BTreeMap<u64, Window>,
    watches: Vec<Watch>,
}

/// Whose transfer this is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Owner {
    /// Comes back in the transfer's event.
    pub token: u64,
    /// The group whose ranks the transfer names.
    pub group: GroupKey,
}

/// Something that the engine's caller must act on. A transfer's event gives its buffer back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant names its fields")]
pub enum Event {
    /// `len` bytes went to, or came from, `rank`.
    Finished { token: u64, rank: usize, len: usize },
    /// A plain message needed `rank`, which is lost: see [`Engine::loss`].
    Lost { token: u64, rank: usize },
    /// The message from `rank` has `len` bytes, more than the receive holds. It stays queued.
    TooLong { token: u64, rank: usize, len: usize },
    /// An access needed the part of a window that `rank` has freed.
    Freed { token: u64, rank: usize },
    /// The group has ended, and all its buffers are given back: see [`Engine::failure`].
    GroupFailed(GroupKey),
    /// A shrink has an outcome: see [`Engine::shrink_outcome`].
    Shrunk(GroupKey),
}

impl Engine {
    /// An endpoint that knows only itself.
    pub fn new(me: Arc<EndpointInfo>) -> Self {
        let mut engine = Self {
            peers: Vec::new(),
            peer_indices: HashMap::new(),
            active: Vec::new(),
            turn: 0,
            groups: Groups::default(),
            receives: Slab::new(),
            ticks: 0,
            budget: Budget::new(),
            spares: Spares::default(),
            events: VecDeque::new(),
            dials: Vec::new(),
            next_patrol: None,
            closing: false,
            windows: BTreeMap::new(),
            watches: Vec::new(),
        };
        engine.meet(&me);
        engine
    }

    /// Whether there are events to take.
    #[inline]
    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// The oldest event not yet taken.
    #[inline]
    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Whether there are peers to dial.
    #[inline]
    pub fn has_dials(&self) -> bool {
        !self.dials.is_empty()
    }

    /// A peer to dial. The result comes back through `attach` or `handle_dial_failure`.
    #[inline]
    pub fn poll_dial(&mut self) -> Option<Arc<EndpointInfo>> {
        self.dials.pop()
    }

    /// Gives up the transfers of `token`, which get no event. Only for plain messages: a collective
    /// that stops halfway must fail its group.
    pub fn cancel(&mut self, token: u64) {
        self.retract(|owner| owner.token == token);
    }

    fn retract(&mut self, unwanted: impl Fn(&Owner) -> bool) {
        for index in 0..self.active.len() {
            self.retract_sends(self.active[index], &unwanted);
        }
        self.retract_receives(&unwanted);
        self.retract_watches(&unwanted);
    }

    fn tick(&mut self) -> u64 {
        self.ticks += 1;
        self.ticks
    }
}
