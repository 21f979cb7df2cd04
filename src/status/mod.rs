//! What the ranks of a live group are doing: each rank's report, and what the reports add up to.

mod display;
mod findings;
#[cfg(fuzzing)]
pub mod fuzzing;
mod rendezvous;
mod report;
#[cfg(test)]
mod tests;
pub mod words;

use std::fmt;
use std::time::Duration;

use allfold_transport::wire;

pub(crate) use self::findings::{Answer, Findings};
pub(crate) use self::rendezvous::{Phase, RendezvousTable, missing};
pub(crate) use self::report::{Activity, Report};
use crate::Peer;

/// What the ranks of a group were doing when [`Context::group_status`](crate::Context::group_status) asked them.
/// It prints as `allfold status` does.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupStatus {
    /// Tells the group from others. It is the same on all its ranks.
    pub id: u64,
    /// The calls in progress, with the longest wait first. Each rank reports only its oldest few.
    pub calls: Vec<CallStatus>,
    /// Every rank, in order.
    pub ranks: Vec<RankStatus>,
    /// Why the group has ended, if it has.
    pub failure: Option<String>,
}

/// A call that some ranks have entered and not finished.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallStatus {
    /// The method's name.
    pub operation: String,
    /// Which collective of its group and tag it is, from 1. Other calls have no number.
    pub sequence: Option<u64>,
    /// The tag that a collective is numbered under, or a message's own.
    pub tag: u32,
    /// Its name and arguments, as in `all_reduce(1024 x f32, sum)`.
    pub call: String,
    /// The longest that a rank has been in it, to about 10 ms.
    pub waited: Duration,
    /// The ranks that are in it.
    pub waiting: Vec<usize>,
    /// The ranks that it waits for. For a collective, those are the ranks that answer and have not
    /// entered it. For another call, they are its peers, up to 32.
    pub late: Vec<usize>,
}

/// One rank of a group.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RankStatus {
    /// The rank and its process.
    pub peer: Peer,
    /// Whether it has answered.
    pub state: RankState,
    /// What it is doing or last did, in words that follow its name. They may change between versions.
    pub activity: String,
}

/// Whether a rank has said what it is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum RankState {
    /// It has.
    Answering,
    /// It is stopped, cut off or dead.
    Silent,
    /// It has closed the group.
    Left,
    /// The question may not have reached it. That happens only if over 256 ranks are silent, or have
    /// not made the group yet.
    Unknown,
}

impl fmt::Display for RankState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Answering => "answering",
            Self::Silent => "silent",
            Self::Left => "left",
            Self::Unknown => "unknown",
        })
    }
}

wire!(enum RankState { 0 => Answering {}, 1 => Silent {}, 2 => Left {}, 3 => Unknown {} });
wire!(struct GroupStatus { id, calls, ranks, failure });
wire!(struct CallStatus { operation, sequence, tag, call, waited, waiting, late });
wire!(struct RankStatus { peer, state, activity });
wire!(struct Peer { rank, host, pid });
