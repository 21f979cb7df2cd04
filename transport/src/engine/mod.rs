//! One endpoint's side of the protocol, with no socket and no clock. docs/protocol.md describes it.
//!
//! The [`Engine`] only routes: the state belongs to the components that it holds. Its caller posts
//! transfers, polls it, tells it the time, and acts on its [`Event`]s and dials.

mod arena;
mod connect;
mod group;
mod notice;
mod peers;
mod poll;
mod read;
mod receive;
mod report;
mod send;
mod survey;
#[cfg(test)]
mod tests;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

pub use self::connect::LinkId;
use self::peers::Peers;
pub use self::peers::Traffic;
use crate::EndpointInfo;
use crate::arena::Arenas;
pub use crate::arena::Published;
pub use crate::connection::Admission;
pub use crate::frame::{
    CallId, Caller, Decision, Envelope, Failure, Label, MAX_MESSAGE, Slot, Stall, Stragglers,
    SurveyId,
};
use crate::group::{Agreement, Diagnosis, Groups, Surveys};
pub use crate::group::{Answers, Outcome, Question, SURVEY_LIMIT};
pub use crate::message::zero_copy::Purpose;
pub use crate::message::{Mode, Wanted};
use crate::message::{Pool, ReceiveKey, Receives};
use crate::outputs::{Action, Outputs};
pub use crate::outputs::{Event, GroupKey, Log, Owner};
use crate::payload::Body;
pub use crate::rma::Place;
use crate::rma::Rma;

/// The bytes of unexpected messages that a device holds, from all its peers together.
pub const BUDGET: usize = 64 << 20;

/// One endpoint's peers, groups and transfers.
pub struct Engine {
    peers: Peers,
    groups: Groups,
    receives: Receives,
    pool: Pool,
    rma: Rma,
    arenas: Arenas,
    /// Only for the groups in which a call has stalled.
    diagnoses: BTreeMap<GroupKey, Diagnosis>,
    /// Only for the groups that some rank shrinks.
    agreements: BTreeMap<GroupKey, Agreement>,
    surveys: Surveys,
    out: Outputs,
    dials: Vec<Arc<EndpointInfo>>,
    next_health_check: Option<Instant>,
    /// Credit has been recalled since the last health check.
    has_recalled: bool,
    is_closing: bool,
}

/// A transfer that will end with an event, unless it is [cancelled](Engine::cancel).
#[derive(Debug, Clone, Copy)]
pub struct Transfer(Kind);

#[derive(Debug, Clone, Copy)]
enum Kind {
    Send { peer: usize, serial: u64 },
    Receive { key: ReceiveKey, order: u64 },
    Access { peer: usize, serial: u64 },
    Wait { serial: u64 },
    Ended,
}

impl Transfer {
    /// A transfer that has ended already, so that there is nothing to cancel.
    pub const ENDED: Self = Self(Kind::Ended);
}

impl Engine {
    /// An endpoint that knows only itself, and holds `budget` bytes of unexpected messages.
    pub fn new(me: Arc<EndpointInfo>, budget: usize) -> Self {
        Self {
            peers: Peers::new(me),
            groups: Groups::default(),
            receives: Receives::default(),
            pool: Pool::new(budget),
            rma: Rma::default(),
            arenas: Arenas::default(),
            diagnoses: BTreeMap::new(),
            agreements: BTreeMap::new(),
            surveys: Surveys::default(),
            out: Outputs::default(),
            dials: Vec::new(),
            next_health_check: None,
            has_recalled: false,
            is_closing: false,
        }
    }

    /// Whether there are events to take.
    #[inline]
    pub fn has_events(&self) -> bool {
        !self.out.events.is_empty()
    }

    /// The oldest event not yet taken.
    #[inline]
    pub fn poll_event(&mut self) -> Option<Event> {
        self.out.events.pop_front()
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

    /// Whether there are log events to emit.
    #[inline]
    pub fn has_logs(&self) -> bool {
        !self.out.logs.is_empty()
    }

    /// Queues a log event of the caller's, behind the engine's own.
    pub fn queue_log(&mut self, log: Log) {
        self.out.logs.push_back(log);
    }

    /// The oldest log event. It calls the user's subscriber, so it must run without the lock.
    pub fn poll_log(&mut self) -> Option<Log> {
        self.out.logs.pop_front()
    }

    /// Gives up a transfer, which then gets no event, unless that is queued already. A collective
    /// that stops halfway must fail its group instead.
    pub fn cancel(&mut self, Transfer(kind): Transfer) {
        match kind {
            Kind::Send { peer, serial } => self.peers[peer].sender.cancel(serial, &mut self.out),
            Kind::Receive { key, order } if self.receives.contains(key, order) => {
                self.cancel_receives(&[key])
            }
            Kind::Access { peer, serial } => self.rma.cancel(peer, serial, &mut self.out),
            Kind::Wait { serial } => self.rma.cancel_wait(serial),
            Kind::Receive { .. } | Kind::Ended => {}
        }
        self.route();
    }

    /// Carries out what the components have asked for. Every public method that gives a component
    /// `out` ends with this.
    #[inline(always)]
    fn route(&mut self) {
        if !self.out.actions.is_empty() {
            self.route_actions();
        }
    }

    fn route_actions(&mut self) {
        while let Some(action) = self.out.actions.pop_front() {
            match action {
                Action::Send { peer, frame } => self.queue(peer, frame, Body::EMPTY),
                Action::ReleaseBody { peer, owner } => {
                    self.peers[peer].connection.release_body(owner)
                }
                Action::FindReceive { peer, id } => self.find_receive(peer, id),
                Action::Tell { group, ranks, control } => self.tell(group, ranks, &control),
                Action::Announce { group, control } => self.announce(group, &control),
                Action::Fail { group, failure } => self.end_group(group, failure),
                Action::Redial { group, rank } => self.redial(self.groups[group].peer(rank)),
                Action::ShareCredit => self.share_credit(),
                Action::ReviewWaits => {
                    let loss = |key, rank| self.peers.loss(&self.groups[key], rank).cloned();
                    self.rma.review_waits(loss, &mut self.out);
                }
            }
        }
    }
}
