//! What the ranks of a group tell one another, outside any call.

use std::time::Duration;

use super::envelope::{CallId, Label};
use super::ranks::RankSet;
use super::vote::{Decision, Packet};
use crate::{Loss, wire};

/// Why a group has ended. Every member reports the first that it hears of.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant names its fields")]
pub enum Failure {
    /// Rank `witness` needed `rank`, and had lost it.
    Lost { rank: usize, witness: usize, loss: Loss },
    /// Two ranks gave call `sequence` different labels.
    Differs { sequence: u64, first: Caller, second: Caller },
    /// In call `sequence`, rank `from` `sent` some bytes where rank `to` `expected` another number.
    Length { sequence: u64, label: Label, from: usize, to: usize, sent: u64, expected: u64 },
    /// Call `sequence` was unfinished `after` its time limit, for want of the `missing` ranks.
    TimedOut { sequence: u64, label: Label, after: Duration, missing: Stragglers },
    /// `rank` ended the group for this `reason`.
    Aborted { rank: usize, reason: String },
}

wire!(enum Failure {
    0 => Lost { rank, witness, loss },
    1 => Differs { sequence, first, second },
    2 => Length { sequence, label, from, to, sent, expected },
    3 => TimedOut { sequence, label, after, missing },
    4 => Aborted { rank, reason },
});

impl Failure {
    /// The failure, if two ranks have given `call` different labels.
    pub(crate) fn if_differing(call: CallId, one: Caller, other: Caller) -> Option<Self> {
        let (first, second) = if one.rank < other.rank { (one, other) } else { (other, one) };
        (one.label != other.label).then_some(Self::Differs {
            sequence: call.sequence,
            first,
            second,
        })
    }

    fn is_within(&self, size: usize) -> bool {
        match self {
            Self::Lost { rank, witness, .. } => *rank.max(witness) < size,
            Self::Differs { first, second, .. } => first.rank.max(second.rank) < size,
            Self::Length { from, to, .. } => *from.max(to) < size,
            Self::TimedOut { missing, .. } => missing.0.is_within(size),
            Self::Aborted { rank, .. } => *rank < size,
        }
    }
}

/// A rank, and what it called.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Caller {
    /// The rank.
    pub rank: usize,
    /// Its call.
    pub label: Label,
}

wire!(struct Caller { rank, label });

/// The ranks that never entered a call, or do not answer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stragglers(pub(crate) RankSet);

wire!(struct Stragglers { 0 });

impl Stragglers {
    /// The ranks, ascending.
    pub fn ranks(&self) -> Vec<usize> {
        self.0.iter().collect()
    }
}

/// Names one survey of a group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SurveyId {
    pub(crate) leader: usize,
    pub(crate) serial: u64,
}

wire!(struct SurveyId { leader, serial });

/// A long wait, which some rank is about to warn of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stall {
    /// The collective. Messages and accesses have none.
    pub call: Option<CallId>,
    /// How long it has waited.
    pub waited: Duration,
}

wire!(struct Stall { call, waited });

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Control {
    /// The group has ended.
    Failed { failure: Failure },
    /// The sender has dropped the group, and will send nothing more in it.
    Left,
    /// `rank` is about to leave, because of a failure of its own.
    ReasonToLeave { rank: usize, reason: String },
    /// `caller` has waited a while in this call, and asks whether the others made the same one.
    MismatchQuery { call: CallId, caller: Caller },
    /// No rank can finish this call before all have entered it, and one is lost. A rank that has
    /// not entered it yet therefore knows that it cannot succeed.
    PeerLostBeforeEntry { call: CallId, failure: Failure },
    /// Who is known to have entered a call that has run out of time, and who has answered at all.
    StragglerQuery { call: CallId, entered: RankSet, answered: RankSet },
    /// A step towards agreeing on the survivors.
    Vote { packet: Packet },
    /// The survivors are agreed.
    Decided { decision: Decision },
    /// The sender lost the receiver while it was in the group, so frames may be missing. It will
    /// send no more of the group's messages.
    Severed,
    /// Asks what the receiver is doing.
    StatusQuery { survey: SurveyId, stall: Option<Stall> },
    /// What `rank` is doing, on its way to the survey's leader.
    StatusReply { survey: SurveyId, rank: usize, answer: Vec<u8> },
    /// The sender has been asked that about a group which it has yet to join.
    NotJoined { survey: SurveyId },
}

wire!(enum Control {
    0 => Failed { failure },
    1 => Left {},
    16 => ReasonToLeave { rank, reason },
    2 => MismatchQuery { call, caller },
    3 => PeerLostBeforeEntry { call, failure },
    4 => StragglerQuery { call, entered, answered },
    5 => Vote { packet },
    6 => Decided { decision },
    7 => Severed {},
    8 => StatusQuery { survey, stall },
    9 => StatusReply { survey, rank, answer },
    10 => NotJoined { survey },
});

impl Control {
    /// Whether every rank that it names exists in a group of `size`.
    pub fn is_within(&self, size: usize) -> bool {
        match self {
            Self::Failed { failure } | Self::PeerLostBeforeEntry { failure, .. } => {
                failure.is_within(size)
            }
            Self::Left | Self::Severed => true,
            Self::ReasonToLeave { rank, .. } => *rank < size,
            Self::MismatchQuery { caller, .. } => caller.rank < size,
            Self::StragglerQuery { entered, answered, .. } => {
                entered.is_within(size) && answered.is_within(size)
            }
            Self::Vote { packet } => packet.is_within(size),
            Self::Decided { decision } => decision.is_within(size),
            Self::StatusQuery { survey, .. } | Self::NotJoined { survey } => survey.leader < size,
            Self::StatusReply { survey, rank, .. } => survey.leader.max(*rank) < size,
        }
    }

    /// Whether the sender is waiting for us, and so must hear if we have dropped the group.
    pub fn expects_answer(&self) -> bool {
        matches!(
            self,
            Self::MismatchQuery { .. }
                | Self::StragglerQuery { .. }
                | Self::Vote { .. }
                | Self::StatusQuery { .. }
        )
    }
}
