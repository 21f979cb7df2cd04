//! Decides whether the shrinks of a run kept their promises.

use std::time::Duration;

use allfold_transport::engine::{Decision, Outcome};

use super::errors::PROMPTLY;
use super::program::Shrink;
use super::scenario::Plot;
use super::task::Purpose;
use super::world::World;
use crate::Error;

impl World<'_> {
    pub fn check_shrinks(&self) {
        for (me, rank) in self.ranks.iter().enumerate() {
            for shrink in &rank.program.shrinks {
                let Some((at, outcome)) = &shrink.outcome else { continue };
                let membership = rank.program.group(shrink.group);
                let mut is_kept = false;
                if let Outcome::Decided(decision) = outcome {
                    self.check_agreement(me, shrink, *at, decision);
                    self.check_decision(decision, shrink.group, &membership.members);
                    is_kept = decision.ranks().contains(&membership.group.rank);
                }
                assert!(
                    is_kept || self.may_be_left_out(me, shrink),
                    "rank {me} was left out: {outcome:?}"
                );
                if !matches!(self.scenario.plot, Plot::Straggle { .. } | Plot::Partition { .. }) {
                    let entries = self.ranks.iter().flat_map(|rank| &rank.program.shrinks);
                    let last_entry = entries
                        .filter(|other| other.group == shrink.group)
                        .map(|other| other.entered)
                        .max();
                    let deadline = last_entry.max(self.struck).unwrap_or_default() + 2 * PROMPTLY;
                    assert!(*at <= deadline, "rank {me}'s shrink was slow, with no rank silent");
                }
            }
        }
    }

    fn shrink_of(&self, me: usize, group: usize) -> Option<&Shrink> {
        self.ranks[me].program.shrinks.iter().find(|shrink| shrink.group == group)
    }

    /// A decision binds all while anyone who knows it is there to tell. After that, a rank that wakes
    /// cannot know that the others did more than die.
    fn check_agreement(&self, me: usize, shrink: &Shrink, at: Duration, decision: &Decision) {
        for &other in &self.ranks[me].program.group(shrink.group).members {
            if let Some(Shrink { outcome: Some((then, Outcome::Decided(theirs))), .. }) =
                self.shrink_of(other, shrink.group)
                && *then <= at
                && self.ranks[other].exited.is_none_or(|exited| exited > at)
            {
                assert_eq!(theirs, decision, "ranks {other} and {me} are in two groups");
            }
        }
    }

    fn check_decision(&self, decision: &Decision, group: usize, members: &[usize]) {
        let completed = |rank: usize| {
            assert!(
                self.shrink_of(members[rank], group).is_some(),
                "a survivor never entered the shrink"
            );
            let tasks = self.ranks[members[rank]].program.tasks.iter();
            let calls = tasks.filter(|task| {
                (task.group, task.tag) == (group, 0)
                    && matches!(task.purpose, Purpose::Collective(_))
            });
            calls
                .take_while(|task| {
                    matches!(task.ended, Some((_, Ok(_) | Err(Error::Refused { .. }))))
                })
                .count() as u64
        };
        assert_eq!(
            decision.ranks().into_iter().map(completed).min(),
            Some(decision.completed),
            "the last call is wrong"
        );
    }

    /// Only for being late, or for want of a majority that is both in time and within reach.
    fn may_be_left_out(&self, me: usize, shrink: &Shrink) -> bool {
        let members = &self.ranks[me].program.group(shrink.group).members;
        let is_present = |&rank: &usize| match &self.scenario.plot {
            Plot::Straggle { ranks, .. } => !ranks.contains(&rank) && !self.ranks[rank].crashed,
            Plot::Partition { .. } => {
                let entries =
                    members.iter().filter_map(|&other| self.shrink_of(other, shrink.group));
                let first = entries.map(|other| other.entered).min().unwrap_or(Duration::ZERO);
                let is_prompt = self
                    .shrink_of(rank, shrink.group)
                    .is_some_and(|own| own.entered < first + PROMPTLY);
                is_prompt && !self.is_cut(me, rank) && !self.ranks[rank].crashed
            }
            _ => true,
        };
        !is_present(&me)
            || 2 * members.iter().filter(|rank| is_present(rank)).count() <= members.len()
    }
}
