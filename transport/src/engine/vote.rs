//! What ranks tell each other in an election.

use std::time::Duration;

use super::ranks::RankSet;
use crate::wire;

/// What the survivors agree on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Decision {
    pub(super) members: RankSet,
    /// The last call that all of them completed.
    pub completed: u64,
}

wire!(struct Decision { members, completed });

impl Decision {
    /// The survivors' ranks in the failed group, ascending.
    pub fn ranks(&self) -> Vec<usize> {
        self.members.iter().collect()
    }

    pub(super) fn is_within(&self, size: usize) -> bool {
        self.members.is_within(size)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ballot {
    pub round: u64,
    pub leader: usize,
}

wire!(struct Ballot { round, leader });

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Proposal {
    pub ballot: Ballot,
    pub verdict: Decision,
}

wire!(struct Proposal { ballot, verdict });

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Vote {
    /// To a would-be leader, which dials it and so shows whether it is gone or has decided.
    Here,
    /// The leader will gather promises for `patience`.
    Prepare {
        ballot: Ballot,
        patience: Duration,
    },
    Promise {
        ballot: Ballot,
        completed: u64,
        accepted: Option<Proposal>,
    },
    /// The sender has promised a higher `ballot`.
    Reject {
        ballot: Ballot,
    },
    Propose {
        proposal: Proposal,
    },
    Accept {
        ballot: Ballot,
    },
    NoMajority {
        ballot: Ballot,
        answered: RankSet,
        possible: usize,
    },
}

wire!(enum Vote {
    0 => Here {},
    1 => Prepare { ballot, patience },
    2 => Promise { ballot, completed, accepted },
    3 => Reject { ballot },
    4 => Propose { proposal },
    5 => Accept { ballot },
    6 => NoMajority { ballot, answered, possible },
});

impl Vote {
    pub fn is_within(&self, size: usize) -> bool {
        match self {
            Self::Here => true,
            Self::Prepare { ballot, .. } | Self::Reject { ballot } | Self::Accept { ballot } => {
                ballot.leader < size
            }
            Self::Promise { accepted, .. } => {
                accepted.iter().all(|proposal| proposal.verdict.is_within(size))
            }
            Self::Propose { proposal } => {
                proposal.ballot.leader < size && proposal.verdict.is_within(size)
            }
            Self::NoMajority { answered, .. } => answered.is_within(size),
        }
    }
}
