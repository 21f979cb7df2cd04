//! What the ranks of a live group are doing: each rank's report, and what the reports add up to.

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
use self::words::{Elapsed, Printable, list, with_verb};
use crate::Peer;

/// The most calls, and the most ranks, that the text has a line for.
const MAX_LINES: usize = 12;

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

impl GroupStatus {
    fn ranks_that_are(&self, state: RankState) -> Vec<usize> {
        self.ranks.iter().filter(|rank| rank.state == state).map(|rank| rank.peer.rank).collect()
    }

    /// The ranks whose activity explains the waits. Those that wait for nobody come first.
    fn suspects(&self) -> Vec<&RankStatus> {
        let (mut is_late, mut waits) =
            (vec![false; self.ranks.len()], vec![false; self.ranks.len()]);
        for call in &self.calls {
            for (ranks, marks) in [(&call.late, &mut is_late), (&call.waiting, &mut waits)] {
                ranks.iter().for_each(|&rank| _ = marks.get_mut(rank).map(|mark| *mark = true));
            }
        }
        let ranks = self.ranks.iter().enumerate();
        let mut suspects: Vec<_> =
            ranks.filter(|(at, rank)| is_late[*at] || rank.state == RankState::Silent).collect();
        suspects.sort_by_key(|&(at, _)| waits[at]);
        suspects.into_iter().map(|(_, rank)| rank).collect()
    }
}

impl CallStatus {
    /// Whom the call waits for. `name` gives the words for some ranks.
    fn obstacle(&self, silent: &[usize], name: impl Fn(&[usize]) -> String) -> String {
        let says = |ranks: &[usize], one, many| {
            (!ranks.is_empty()).then(|| with_verb(name(ranks), ranks.len(), one, many))
        };
        if self.sequence.is_none() {
            let whom = if self.late.is_empty() { "any rank".into() } else { name(&self.late) };
            let waits = with_verb(list("rank", &self.waiting), self.waiting.len(), "waits", "wait");
            return format!("{waits} for {whom}");
        }
        let parts = [
            says(&self.late, "has not entered it", "have not entered it"),
            says(silent, "does not answer", "do not answer"),
        ];
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        if parts.is_empty() { "every rank has entered it".into() } else { parts.join(", and ") }
    }

    fn title(&self) -> String {
        report::title(&self.operation, self.sequence, self.tag)
    }
}

impl fmt::Display for GroupStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = self.ranks.len();
        write!(f, "group {:016x}, of {size} rank{}", self.id, if size == 1 { "" } else { "s" })?;
        let mut line = |text: String| write!(f, "\n  {}", Printable(&text));
        if let Some(failure) = &self.failure {
            line(format!("it has ended: {failure}"))?;
        } else if self.calls.is_empty() {
            line("no call is in progress".into())?;
        }
        let silent = self.ranks_that_are(RankState::Silent);
        for call in self.calls.iter().take(MAX_LINES) {
            let obstacle = call.obstacle(&silent, |ranks| list("rank", ranks));
            line(format!("{} has waited {}: {obstacle}", call.title(), Elapsed(call.waited)))?;
            line(format!("  {} called {}", list("rank", &call.waiting), call.call))?;
        }
        if self.calls.len() > MAX_LINES {
            line(format!("and {} more calls", self.calls.len() - MAX_LINES))?;
        }
        let mut suspects = self.suspects();
        if suspects.is_empty() && self.calls.is_empty() {
            suspects.extend(self.ranks.first());
        }
        for rank in suspects.iter().take(MAX_LINES) {
            line(format!("{} {}", rank.peer, rank.activity))?;
        }
        if suspects.len() > MAX_LINES {
            line(format!("and {} more ranks", suspects.len() - MAX_LINES))?;
        }
        for (state, one, many) in [
            (RankState::Left, "has left the group", "have left the group"),
            (RankState::Unknown, "could not be asked", "could not be asked"),
        ] {
            let ranks = self.ranks_that_are(state);
            if !ranks.is_empty() {
                line(with_verb(list("rank", &ranks), ranks.len(), one, many))?;
            }
        }
        Ok(())
    }
}
