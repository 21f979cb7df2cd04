//! A connection's life: idle, dialling or answering, linked, and lost.

use std::time::{Duration, Instant};

use crate::Loss;

/// A peer that refuses a dial may have left because another rank failed. The notice of that
/// failure gets this long to arrive, before the peer is blamed.
const WAIT_FOR_NOTICE: Duration = Duration::from_millis(200);

/// The answer to a peer that has dialled this endpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    /// Carry on with this connection.
    Welcome,
    /// Both ends have dialled, and ours wins. The caller tries again while it still has no link.
    SimultaneousOpen,
    /// This endpoint is closing. The caller reports [`Loss::Left`].
    Gone,
    /// This endpoint has declared the caller lost, and carries on without it.
    Rejected,
}

#[derive(Debug, Default)]
pub(crate) struct DialState {
    phase: Phase,
    /// A dial of ours has got through to the peer, and asked for the link.
    has_asked: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Idle,
    Dialling,
    /// The peer's dial has been welcomed.
    Answering,
    Linked,
    /// The time runs from the next `handle_time`.
    DialFailed {
        loss: Loss,
        until: Option<Instant>,
    },
    Lost(Loss),
}

impl DialState {
    #[inline]
    pub fn is_idle(&self) -> bool {
        matches!(self.phase, Phase::Idle)
    }

    pub fn is_connecting(&self) -> bool {
        matches!(self.phase, Phase::Dialling | Phase::Answering)
    }

    pub fn is_answering(&self) -> bool {
        self.phase == Phase::Answering
    }

    pub fn has_failed_to_dial(&self) -> bool {
        matches!(self.phase, Phase::DialFailed { .. })
    }

    #[inline]
    pub fn loss(&self) -> Option<&Loss> {
        if let Phase::Lost(loss) = &self.phase { Some(loss) } else { None }
    }

    pub fn begin_dial(&mut self) {
        self.phase = Phase::Dialling;
    }

    pub fn reset(&mut self) {
        self.phase = Phase::Idle;
    }

    /// Answers the peer's dial. When both ends have asked for the link, the dial of the one with
    /// the lower id wins. A dial that has not got through yields, since it may never do so.
    pub fn admit(&mut self, has_lower_id: bool, is_closing: bool) -> Admission {
        match self.phase {
            Phase::Idle | Phase::Lost(_) if is_closing => Admission::Gone,
            Phase::Lost(_) => Admission::Rejected,
            Phase::Linked | Phase::Answering => Admission::SimultaneousOpen,
            Phase::Dialling if self.has_asked && has_lower_id => Admission::SimultaneousOpen,
            Phase::Idle | Phase::Dialling | Phase::DialFailed { .. } => {
                self.phase = Phase::Answering;
                Admission::Welcome
            }
        }
    }

    /// Our dial has got through. It may ask for the link, unless the peer's has been welcomed.
    pub fn may_ask(&mut self) -> bool {
        self.has_asked |= self.phase == Phase::Dialling;
        self.phase == Phase::Dialling
    }

    pub fn handle_dial_failure(&mut self, loss: Loss) {
        if self.phase == Phase::Dialling {
            self.phase = Phase::DialFailed { loss, until: None };
        }
    }

    /// False if a link is of no use.
    pub(super) fn handle_linked(&mut self) -> bool {
        let is_wanted = !matches!(self.phase, Phase::Linked | Phase::Lost(_));
        if is_wanted {
            self.phase = Phase::Linked;
        }
        is_wanted
    }

    pub(super) fn handle_lost(&mut self, loss: Loss) {
        self.phase = Phase::Lost(loss);
    }

    pub(super) fn handle_time(&mut self, now: Instant) -> Result<Option<Instant>, Loss> {
        let Phase::DialFailed { loss, until } = &mut self.phase else { return Ok(None) };
        let until = *until.get_or_insert(now + WAIT_FOR_NOTICE);
        if now < until { Ok(Some(until)) } else { Err(loss.clone()) }
    }
}
