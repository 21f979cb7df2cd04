//! What went wrong in a job, and which of it was the cause.

use serde::{Deserialize, Serialize};

use crate::{Status, output};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Failure {
    /// A rank ended with a status other than 0, before it was told to stop.
    Rank {
        rank: usize,
        /// Its process, and its node if there are several.
        place: String,
        status: Status,
        how: String,
        /// An error that it had from allfold, which blames another rank.
        error: Option<String>,
    },
    /// A launcher stopped a rank.
    Stopped { rank: usize },
    /// A launcher could not start its ranks, got a signal, or was lost.
    Launcher { status: Status, what: String },
}

impl Failure {
    /// A launcher's own failure, with no status of its own.
    pub fn launcher(what: impl ToString) -> Self {
        Self::Launcher { status: 1, what: what.to_string() }
    }

    /// What a launcher exits with, if this is the cause.
    pub fn status(&self) -> Status {
        match self {
            Self::Rank { status, .. } | Self::Launcher { status, .. } => *status,
            Self::Stopped { .. } => 1,
        }
    }

    /// Prints a job's first failure, while the other ranks still run.
    pub fn announce(&self) {
        match self {
            Self::Rank { rank, place, how, error: None, .. } => {
                output::warn(format!("rank {rank} ({place}) failed first: it {how}"));
            }
            // The rank that it lost may still be on its way out.
            Self::Rank { rank, place, error: Some(error), .. } => {
                output::warn(format!("rank {rank} ({place}) ended on this error: {error}"));
            }
            Self::Launcher { what, .. } => output::warn(what),
            Self::Stopped { .. } => {}
        }
    }
}

/// A job's failures, in the order in which they became known.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Failures(Vec<Failure>);

impl From<Failure> for Failures {
    fn from(failure: Failure) -> Self {
        Self(vec![failure])
    }
}

impl Failures {
    pub fn first(&self) -> Option<&Failure> {
        self.0.first()
    }

    pub fn add(&mut self, failure: Failure) {
        if !self.0.contains(&failure) {
            self.0.push(failure);
        }
    }

    pub fn append(&mut self, later: Self) {
        later.0.into_iter().for_each(|failure| self.add(failure));
    }

    /// The first failure that did not follow from another rank's, or else the first of all. A rank
    /// that leaves its group can take longer to exit than the peers that then miss it.
    fn cause(&self) -> Option<&Failure> {
        let is_own = |it: &&Failure| {
            matches!(it, Failure::Rank { error: None, .. } | Failure::Launcher { .. })
        };
        self.0.iter().find(is_own).or(self.first())
    }

    /// What the launcher exits with.
    pub fn status(&self) -> Status {
        self.cause().map_or(0, Failure::status)
    }

    /// Lists every rank that failed, and then names the cause.
    pub fn print(&self) {
        let (mut failed, mut stopped, cause) = (Vec::new(), Vec::new(), self.cause());
        for failure in &self.0 {
            match failure {
                Failure::Rank { rank, place, how, error, .. } => {
                    let after = if error.is_some() { ", after losing another rank" } else { "" };
                    failed.push((*rank, format!("rank {rank} ({place}) {how}{after}")));
                }
                Failure::Stopped { rank } => stopped.push(*rank),
                Failure::Launcher { .. } if Some(failure) == cause => {}
                Failure::Launcher { what, .. } => output::warn(what),
            }
        }
        failed.sort();
        stopped.sort();
        failed.iter().for_each(|(_, line)| output::warn(line));
        if !stopped.is_empty() {
            output::warn(format!("stopped {}", output::list("rank", &stopped)));
        }
        let cause = match cause {
            Some(Failure::Rank { error: Some(error), .. }) => error.clone(),
            Some(Failure::Rank { rank, place, how, .. }) => format!("rank {rank} ({place}) {how}"),
            Some(Failure::Launcher { what, .. }) => what.clone(),
            Some(Failure::Stopped { .. }) | None => return,
        };
        output::warn(format!("the job failed. The cause: {cause}"));
    }
}
