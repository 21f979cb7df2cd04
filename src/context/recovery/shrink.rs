//! The survivors agree on a new group and try it out, and do so again while the trial fails.

use std::time::Duration;

use allfold_transport::engine::{Decision, Outcome};

use super::grow::Undecided;
use super::handle::GroupHandle;
use crate::context::describe;
use crate::context::groups::child_id;
use crate::{Error, Operation, Result};

pub(super) const SHRINK: Operation = Operation::named("shrink");
/// A new group is tried out under this tag, so that its callers' numbering starts at 1.
const TRIAL_TAG: u32 = u32::MAX;
/// The least time that a rank gets to answer, however short the caller's limit.
pub(super) const LEAST_WAIT: Duration = Duration::from_secs(2);

/// A group, and how it derives from the one that the caller shrinks.
pub(crate) struct Survivors<H> {
    pub handle: H,
    /// Each rank's number in the caller's group.
    pub ranks: Vec<usize>,
    /// `None` before the first decision.
    pub completed: Option<u64>,
}

/// Other ranks may have gone on from here. This rank must follow them, and not start afresh.
pub(crate) enum Unfinished<H> {
    Shrink(Survivors<H>),
    Grow(Undecided<H>),
}

/// `gone` are the ranks that the caller knows to have exited.
pub(crate) async fn shrink<H: GroupHandle>(
    old: &H,
    gone: &[usize],
    limit: Duration,
) -> Result<Survivors<H>> {
    let began = old.now();
    let left = || limit.saturating_sub(old.now() - began);
    let mut current = resume(old, gone, limit).await?;
    let mut is_first_round = true;
    let error = loop {
        let completed = current.handle.end("it called shrink");
        let is_gone = |&rank: &usize| gone.contains(&current.ranks[rank]);
        let gone: Vec<_> = (0..current.ranks.len()).filter(is_gone).collect();
        let outcome = current.handle.agree(completed, &gone, left()).await;
        match decision(outcome, SHRINK, limit, |rank| current.ranks[rank]) {
            Ok(decision) => current = current.follow(&decision)?,
            Err(error) => break error,
        }
        // Half of the time is kept for another round.
        if try_out(&current.handle, left() / 2).await.is_ok() {
            return Ok(current);
        }
        // The first round may have spent all the time on a silent rank.
        if !std::mem::take(&mut is_first_round) && left().is_zero() {
            break Error::TimedOut { operation: SHRINK, after: limit, ranks: Vec::new() };
        }
    };
    if current.handle.group().id != old.group().id {
        old.swap_unfinished(Some(Unfinished::Shrink(current)));
    }
    Err(error)
}

/// The group to shrink: `old`, unless an earlier call may have replaced it.
async fn resume<H: GroupHandle>(old: &H, gone: &[usize], limit: Duration) -> Result<Survivors<H>> {
    let handle = match old.swap_unfinished(None) {
        None => old.clone(),
        Some(Unfinished::Shrink(survivors)) => return Ok(survivors),
        Some(Unfinished::Grow(undecided)) => {
            let grown = undecided.decide(old, SHRINK, (false, gone), limit).await?;
            grown.unwrap_or_else(|| old.clone())
        }
    };
    Ok(Survivors { ranks: (0..handle.group().size()).collect(), handle, completed: None })
}

impl<H: GroupHandle> Survivors<H> {
    /// Joins the group that has been decided on.
    fn follow(&self, decision: &Decision) -> Result<Self> {
        let (group, kept) = (self.handle.group(), decision.ranks());
        let ranks = kept.iter().map(|&rank| self.ranks[rank]).collect();
        let Ok(rank) = kept.binary_search(&group.rank) else {
            return Err(Error::Evicted { rank: self.ranks[group.rank], survivors: ranks });
        };
        let endpoints = kept.iter().map(|&rank| group.endpoints[rank].clone()).collect();
        let id = child_id(group.id, SHRINK, &kept);
        let handle = self.handle.join_group(SHRINK, id, rank, endpoints)?;
        Ok(Self { handle, ranks, completed: self.completed.or(Some(decision.completed)) })
    }
}

/// The decision of an agreement, or its error. `original` gives the number that a rank has in errors.
pub(super) fn decision(
    outcome: Option<Outcome>,
    operation: Operation,
    after: Duration,
    original: impl Fn(usize) -> usize,
) -> Result<Decision> {
    match outcome.ok_or(Error::Closed { operation })? {
        Outcome::Decided(decision) => Ok(decision),
        Outcome::NoMajority { answered, possible } => Err(Error::NoMajority {
            answered: answered.into_iter().map(original).collect(),
            possible,
        }),
        Outcome::TimedOut { leader } => {
            Err(Error::TimedOut { operation, after, ranks: vec![original(leader)] })
        }
    }
}

/// Succeeds only if every rank of a new group has got here, and none had lost another by then.
pub(super) async fn try_out(new: &impl GroupHandle, limit: Duration) -> Result<()> {
    new.end_if_any_lost();
    new.call(describe::barrier(new.group()), Some(TRIAL_TAG), limit.max(LEAST_WAIT)).await
}
