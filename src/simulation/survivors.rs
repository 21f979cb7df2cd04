//! Decides whether the shrinks of a run kept their promises.

use std::time::Duration;

use allfold_transport::engine::{Decision, Outcome};

use super::judge::PROMPTLY;
use super::program::Election;
use super::scenario::Plot;
use super::task::Purpose;
use super::world::World;
use crate::Error;

impl World<'_> {
    pub fn judge_elections(&self) {
        for (me, rank) in self.ranks.iter().enumerate() {
            for election in &rank.program.elections {
                let Some((at, outcome)) = &election.outcome else { continue };
                let membership = rank.program.group(election.group);
                let mut is_kept = false;
                if let Outcome::Decided(verdict) = outcome {
                    self.judge_agreement(me, election, *at, verdict);
                    self.judge_verdict(verdict, election.group, &membership.members);
                    is_kept = verdict.ranks().contains(&membership.group.rank);
                }
                assert!(
                    is_kept || self.may_be_left_out(me, election),
                    "rank {me} was left out: {outcome:?}"
                );
                if !matches!(self.scenario.plot, Plot::Straggle { .. } | Plot::Partition { .. }) {
                    let entries = self.ranks.iter().flat_map(|rank| &rank.program.elections);
                    let last_entry = entries
                        .filter(|other| other.group == election.group)
                        .map(|other| other.entered)
                        .max();
                    let deadline = last_entry.max(self.struck).unwrap_or_default() + 2 * PROMPTLY;
                    assert!(*at <= deadline, "rank {me}'s shrink was slow, with no rank silent");
                }
            }
        }
    }

    fn election(&self, me: usize, group: usize) -> Option<&Election> {
        self.ranks[me].program.elections.iter().find(|election| election.group == group)
    }

    /// A verdict binds all while anyone who knows it is there to tell. After that, a rank that wakes
    /// cannot know that the others did more than die.
    fn judge_agreement(&self, me: usize, election: &Election, at: Duration, verdict: &Decision) {
        for &other in &self.ranks[me].program.group(election.group).members {
            if let Some(Election { outcome: Some((then, Outcome::Decided(theirs))), .. }) =
                self.election(other, election.group)
                && *then <= at
                && self.ranks[other].exited.is_none_or(|exited| exited > at)
            {
                assert_eq!(theirs, verdict, "ranks {other} and {me} are in two groups");
            }
        }
    }

    fn judge_verdict(&self, verdict: &Decision, group: usize, members: &[usize]) {
        let completed = |rank: usize| {
            assert!(
                self.election(members[rank], group).is_some(),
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
            verdict.ranks().into_iter().map(completed).min(),
            Some(verdict.completed),
            "the last call is wrong"
        );
    }

    /// Only for being late, or for want of a majority that is both in time and within reach.
    fn may_be_left_out(&self, me: usize, election: &Election) -> bool {
        let members = &self.ranks[me].program.group(election.group).members;
        let is_present = |&rank: &usize| match &self.scenario.plot {
            Plot::Straggle { ranks, .. } => !ranks.contains(&rank) && !self.ranks[rank].crashed,
            Plot::Partition { .. } => {
                let entries =
                    members.iter().filter_map(|&other| self.election(other, election.group));
                let first = entries.map(|other| other.entered).min().unwrap_or(Duration::ZERO);
                let is_prompt = self
                    .election(rank, election.group)
                    .is_some_and(|own| own.entered < first + PROMPTLY);
                is_prompt && !self.is_cut(me, rank) && !self.ranks[rank].crashed
            }
            _ => true,
        };
        !is_present(&me)
            || 2 * members.iter().filter(|rank| is_present(rank)).count() <= members.len()
    }
}
