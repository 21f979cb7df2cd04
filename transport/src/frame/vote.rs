//! What ranks tell each other while they agree on the survivors.

use std::time::Duration;

use super::ranks::RankSet;
use crate::wire;

/// What the survivors agree on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Decision {
    pub(crate) members: RankSet,
    /// The last call that all of them completed.
    pub completed: u64,
}

wire!(struct Decision { members, completed });

impl Decision {
    /// The survivors' ranks in the failed group, ascending.
    pub fn ranks(&self) -> Vec<usize> {
        self.members.iter().collect()
    }

    pub(crate) fn is_within(&self, size: usize) -> bool {
        self.members.is_within(size)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ballot {
    pub round: u64,
    pub leader: usize,
}

wire!(struct Ballot { round, leader });

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Proposal {
    pub ballot: Ballot,
    pub decision: Decision,
}

wire!(struct Proposal { ballot, decision });

/// What a rank tells the leader that it will follow.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Promise {
    pub completed: u64,
    /// How much longer it will wait for other ranks.
    pub patience: Duration,
    /// The ranks that it has lost, and that may be alive.
    pub cut_off: RankSet,
    pub accepted: Option<Proposal>,
}

wire!(struct Promise { completed, patience, cut_off, accepted });

/// A vote on its way, which one other rank may relay.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Packet {
    pub from: usize,
    pub to: usize,
    /// Rises with each vote of its sender, so that a repeated or overtaken one is ignored.
    pub number: u64,
    /// A packet with none acknowledges the vote `number`.
    pub vote: Option<Vote>,
}

wire!(struct Packet { from, to, number, vote });

impl Packet {
    pub fn is_within(&self, size: usize) -> bool {
        self.from != self.to
            && self.from.max(self.to) < size
            && self.vote.iter().all(|vote| vote.is_within(size))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Vote {
    /// Sent to the expected leader. The dial shows whether it is gone, and its answer whether it has decided.
    Join,
    /// The leader will gather promises for `patience`.
    Prepare {
        ballot: Ballot,
        patience: Duration,
    },
    Promise {
        ballot: Ballot,
        promise: Promise,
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
    0 => Join {},
    1 => Prepare { ballot, patience },
    2 => Promise { ballot, promise },
    3 => Reject { ballot },
    4 => Propose { proposal },
    5 => Accept { ballot },
    6 => NoMajority { ballot, answered, possible },
});

impl Vote {
    fn is_within(&self, size: usize) -> bool {
        match self {
            Self::Join => true,
            Self::Prepare { ballot, .. } | Self::Reject { ballot } | Self::Accept { ballot } => {
                ballot.leader < size
            }
            Self::Promise { promise: Promise { cut_off, accepted, .. }, .. } => {
                cut_off.is_within(size)
                    && accepted.iter().all(|proposal| proposal.decision.is_within(size))
            }
            Self::Propose { proposal } => {
                proposal.ballot.leader < size && proposal.decision.is_within(size)
            }
            Self::NoMajority { answered, .. } => answered.is_within(size),
        }
    }
}
