//! A connection's life: idle, dialling or answering, linked, lost, and perhaps linked again.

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
    /// This endpoint has lost the caller for good, and carries on without it.
    Rejected,
}

/// How a connection stands, as far as a shrink is concerned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Contact {
    /// The peer is not lost. There may be no link yet.
    Open,
    /// The peer is lost, and a new link is being made.
    Redialling,
    Lost,
    Exited,
}

#[derive(Debug, Default)]
pub(crate) struct DialState {
    phase: Phase,
    /// Why the peer is lost. It stays lost until there is a new link.
    loss: Option<Loss>,
    /// It rises with each loss, and the callee of a link takes the caller's. So a dial with a higher
    /// one comes from a peer that has lost the link.
    generation: u32,
    /// Something other than a notice or a query has needed the link.
    is_needed: bool,
    /// The peer's host has accepted our dial's connection.
    is_accepted: bool,
    /// A dial of ours has got through to the peer, and asked for the link.
    has_asked: bool,
    has_exited: bool,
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
    /// Idle, after a dial that nothing needed has failed.
    Unreached(Loss),
    Lost,
}

impl DialState {
    #[inline]
    pub fn is_idle(&self) -> bool {
        matches!(self.phase, Phase::Idle | Phase::Unreached(_))
    }

    #[inline]
    pub fn is_needed(&self) -> bool {
        self.is_needed
    }

    pub fn is_connecting(&self) -> bool {
        matches!(self.phase, Phase::Dialling | Phase::Answering)
    }

    pub fn is_answering(&self) -> bool {
        self.phase == Phase::Answering
    }

    /// Whether we are dialling, and the peer's host has not answered.
    pub fn is_unanswered(&self) -> bool {
        self.phase == Phase::Dialling && !self.is_accepted
    }

    pub fn has_failed_to_dial(&self) -> bool {
        matches!(self.phase, Phase::DialFailed { .. })
    }

    /// Why the last dial failed, if that has not lost the peer.
    pub fn dial_failure(&self) -> Option<&Loss> {
        match &self.phase {
            Phase::DialFailed { loss, .. } | Phase::Unreached(loss) => Some(loss),
            _ => None,
        }
    }

    #[inline]
    pub fn loss(&self) -> Option<&Loss> {
        self.loss.as_ref()
    }

    pub fn contact(&self) -> Contact {
        match self.loss {
            None => Contact::Open,
            Some(_) if self.has_exited => Contact::Exited,
            Some(_) if self.is_connecting() => Contact::Redialling,
            Some(_) => Contact::Lost,
        }
    }

    /// Whether the peer is lost, and may have a new link. One that broke the protocol may not.
    pub fn may_redial(&self) -> bool {
        self.contact() == Contact::Lost && !matches!(self.loss, Some(Loss::Garbled { .. }))
    }

    /// Whether a dial of this `generation` shows that the peer has lost our link.
    pub fn is_superseded_by(&self, generation: u32) -> bool {
        self.phase == Phase::Linked && generation > self.generation
    }

    pub fn need(&mut self) {
        self.is_needed = true;
    }

    pub fn begin_dial(&mut self) {
        (self.phase, self.is_accepted) = (Phase::Dialling, false);
    }

    pub fn reset(&mut self) {
        self.phase = if self.loss.is_some() { Phase::Lost } else { Phase::Idle };
    }

    /// Answers the peer's dial. When both ends have asked for the link, the higher generation wins,
    /// and then the lower id. A dial that has not got through yields, since it may never do so.
    pub fn admit(&mut self, generation: u32, has_lower_id: bool, is_closing: bool) -> Admission {
        let is_ours_first = (self.generation, has_lower_id) > (generation, false);
        match self.phase {
            _ if is_closing && (self.is_idle() || self.loss.is_some()) => Admission::Gone,
            Phase::Lost if !self.may_redial() => Admission::Rejected,
            Phase::Linked | Phase::Answering => Admission::SimultaneousOpen,
            Phase::Dialling if self.has_asked && is_ours_first => Admission::SimultaneousOpen,
            _ => {
                (self.phase, self.generation) = (Phase::Answering, generation);
                Admission::Welcome
            }
        }
    }

    pub fn handle_accepted(&mut self) {
        self.is_accepted = true;
    }

    /// Our dial has got through. Gives the generation to ask for, unless the peer's dial has been
    /// welcomed.
    pub fn may_ask(&mut self) -> Option<u32> {
        self.has_asked |= self.phase == Phase::Dialling;
        (self.phase == Phase::Dialling).then_some(self.generation)
    }

    pub(super) fn handle_dial_failure(&mut self, loss: Loss) {
        if self.phase != Phase::Dialling {
            return;
        }
        self.has_asked = false;
        self.phase = if self.loss.is_some() {
            self.has_exited = loss.has_exited();
            Phase::Lost
        } else if self.is_needed || loss.has_exited() {
            Phase::DialFailed { loss, until: None }
        } else {
            Phase::Unreached(loss)
        };
    }

    /// False if a link is of no use.
    pub(super) fn handle_linked(&mut self) -> bool {
        let is_wanted = !matches!(self.phase, Phase::Linked | Phase::Lost);
        if is_wanted {
            (self.phase, self.loss) = (Phase::Linked, None);
        }
        is_wanted
    }

    pub(super) fn handle_lost(&mut self, loss: Loss) {
        (self.has_asked, self.has_exited) = (false, loss.has_exited());
        (self.phase, self.loss) = (Phase::Lost, Some(loss));
        self.generation = self.generation.saturating_add(1);
    }

    pub(super) fn handle_time(&mut self, now: Instant) -> Result<Option<Instant>, Loss> {
        let Phase::DialFailed { loss, until } = &mut self.phase else { return Ok(None) };
        let until = *until.get_or_insert(now + WAIT_FOR_NOTICE);
        if now < until { Ok(Some(until)) } else { Err(loss.clone()) }
    }
}
