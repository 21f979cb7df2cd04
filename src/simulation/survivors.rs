//! Decides whether the shrinks and grows of a run kept their promises.

use std::time::Duration;

use allfold_transport::engine::{Decision, Outcome};

use super::cut::{Cut, Shape};
use super::elastic::Change;
use super::errors::PROMPTLY;
use super::network::NEVER;
use super::program::Shrink;
use super::scenario::Incident;
use super::task::Purpose;
use super::world::World;
use crate::Error;

/// How far past its limit a shrink may run, when leaders are silent and its first trial fails too.
const OVERTIME: Duration = Duration::from_secs(20);

impl World<'_> {
    pub fn check_shrinks(&self) {
        for (me, rank) in self.ranks.iter().enumerate() {
            for shrink in &rank.program.shrinks {
                let Some((at, outcome)) = &shrink.outcome else { continue };
                let members = &rank.program.group(shrink.group).members;
                let mut kept = Vec::new();
                if let Outcome::Decided(decision) = outcome {
                    self.check_agreement(me, shrink, *at, decision);
                    self.check_decision(decision, shrink.id, members);
                    kept = decision.ranks().into_iter().map(|rank| members[rank]).collect();
                }
                assert!(
                    self.may_keep_only(&kept, me, shrink),
                    "too many were left out, as rank {me} heard: {outcome:?}"
                );
                if !matches!(self.scenario.incident, Incident::Straggle { .. })
                    && self.cut().is_none()
                {
                    let last_entry = self.entries_into(shrink.id).map(|it| it.entered).max();
                    let deadline = last_entry.max(self.injected).unwrap_or_default() + 2 * PROMPTLY;
                    assert!(*at <= deadline, "rank {me}'s shrink was slow, with no rank silent");
                }
            }
            rank.program.changes.iter().for_each(|change| self.check_change(me, change));
        }
        self.check_growth();
    }

    fn entries_into(&self, id: u64) -> impl Iterator<Item = &Shrink> {
        self.ranks.iter().flat_map(|rank| &rank.program.shrinks).filter(move |it| it.id == id)
    }

    /// The first time that `me` entered the agreement of group `id`.
    fn shrink_of(&self, me: usize, id: u64) -> Option<&Shrink> {
        self.ranks[me].program.shrinks.iter().find(|shrink| shrink.id == id)
    }

    /// Whether the knowledge of `other` binds `me` at this time. It does not once `other` has exited,
    /// nor if `me` cannot hear it and counts further ranks as exited: they may have made its majority.
    fn binds(&self, other: usize, me: usize, at: Duration) -> bool {
        let has_exited = |rank: usize| self.ranks[rank].exited.is_some_and(|exited| exited <= at);
        let is_silent = self.is_cut(other, me) || at < self.ranks[other].stopped_until;
        !(has_exited(other) || is_silent && (0..self.ranks.len()).any(has_exited))
    }

    fn check_agreement(&self, me: usize, shrink: &Shrink, at: Duration, decision: &Decision) {
        for (other, rank) in self.ranks.iter().enumerate() {
            for theirs in rank.program.shrinks.iter().filter(|theirs| theirs.id == shrink.id) {
                if let Some((then, Outcome::Decided(theirs))) = &theirs.outcome
                    && *then <= at
                    && self.binds(other, me, at)
                {
                    assert_eq!(theirs, decision, "ranks {other} and {me} are in two groups");
                }
            }
        }
    }

    fn check_decision(&self, decision: &Decision, id: u64, members: &[usize]) {
        let completed = |rank: usize| {
            let shrink = self.shrink_of(members[rank], id).expect("a survivor entered the shrink");
            let tasks = self.ranks[members[rank]].program.tasks.iter();
            let calls = tasks.filter(|task| {
                (task.group, task.tag) == (shrink.group, 0)
                    && matches!(task.purpose, Purpose::Collective(_))
            });
            calls
                .take_while(|task| {
                    matches!(task.ended, Some((_, Ok(_) | Err(Error::Refused { .. }))))
                })
                .count() as u64
        };
        let least = decision.ranks().into_iter().map(completed).min();
        // A grow makes calls of its own, which are not tasks.
        let grows = matches!(self.scenario.incident, Incident::Grow);
        assert!(grows || least == Some(decision.completed), "the last call is wrong");
    }

    /// Whether an agreement had reason to keep no more ranks than these.
    fn may_keep_only(&self, kept: &[usize], me: usize, shrink: &Shrink) -> bool {
        let members = &self.ranks[me].program.group(shrink.group).members;
        let first = self.entries_into(shrink.id).map(|it| it.entered).min().unwrap_or_default();
        let is_prompt = |rank: usize| {
            let own = self.shrink_of(rank, shrink.id);
            own.is_some_and(|own| own.entered < first + PROMPTLY) && !self.ranks[rank].crashed
        };
        // A rank is left out only for being late, or for want of a majority that is present.
        let has_excuse = |is_present: &dyn Fn(usize) -> bool| {
            let present = members.iter().filter(|&&rank| is_present(rank)).count();
            kept.contains(&me) || !is_present(me) || 2 * present <= members.len()
        };
        match (self.cut(), &self.scenario.incident) {
            (None, Incident::Straggle { ranks, .. }) => {
                has_excuse(&|rank| !ranks.contains(&rank) && !self.ranks[rank].crashed)
            }
            (None, _) => kept.contains(&me),
            // A cut that begins or ends during the agreement may have any effect.
            (Some(cut), _) if first < cut.since || first < cut.until() && cut.lasts != NEVER => {
                true
            }
            (Some(cut), _) if cut.until() <= first => has_excuse(&is_prompt),
            (Some(cut), _) if cut.shape == Shape::Partition => {
                has_excuse(&|rank| is_prompt(rank) && !cut.parts(me, rank))
            }
            (Some(cut), _) => {
                !members.iter().all(|&rank| is_prompt(rank))
                    || kept.len() >= least_to_keep(&cut, members)
            }
        }
    }

    fn check_change(&self, me: usize, change: &Change) {
        let Some((at, outcome)) = &change.ended else { return };
        let limit = self.scenario.recovery.unwrap_or(NEVER).saturating_add(OVERTIME);
        let was_stopped = !self.ranks[me].stopped_until.is_zero();
        assert!(*at - change.began <= limit || was_stopped, "rank {me} overran: {change:?}");
        let Ok(members) = outcome else { return };
        for (other, rank) in self.ranks.iter().enumerate().filter(|it| self.binds(it.0, me, *at)) {
            let groups = rank.program.changes.iter().filter_map(|change| change.ended.as_ref());
            let mut latest =
                groups.filter(|(then, _)| then <= at).filter_map(|it| it.1.as_ref().ok());
            if let Some(theirs) = latest.next_back() {
                let within =
                    |one: &[usize], other: &[usize]| one.iter().all(|it| other.contains(it));
                assert!(
                    within(members, theirs) || within(theirs, members),
                    "ranks {me} and {other} carry on in two groups: {members:?} and {theirs:?}"
                );
            }
        }
        if let Some(cut) =
            self.cut().filter(|cut| cut.lasts == NEVER && cut.shape != Shape::Firewall)
            && change.name == "shrink"
        {
            for &member in members {
                let shrinks = self.ranks[member].program.shrinks.iter();
                let is_mine =
                    |it: &&Shrink| self.shrink_of(me, it.id).is_some_and(|own| own.entered < *at);
                let lost =
                    shrinks.filter(|it| it.entered < *at).filter(is_mine).flat_map(|it| &it.lost);
                let mut lost = lost.filter(|&&it| !self.ranks[it].crashed && cut.parts(member, it));
                let kept = lost.find(|it| members.contains(it));
                assert_eq!(kept, None, "rank {member} is in {members:?} with a rank that it lost");
            }
        }
    }

    /// Once a rank has the larger group, none may be told that the grow has come to nothing.
    fn check_growth(&self) {
        let ends = |name| {
            self.ranks.iter().enumerate().filter_map(move |(me, rank)| {
                let change = rank.program.changes.first().filter(|it| it.name == name)?;
                change.ended.as_ref().map(|(at, outcome)| (me, *at, outcome))
            })
        };
        for (grower, then, _) in ends("grow").chain(ends("join")).filter(|it| it.2.is_ok()) {
            for (me, at, outcome) in ends("grow") {
                let binds = if then <= at {
                    self.binds(grower, me, at)
                } else {
                    self.binds(me, grower, then)
                };
                let is_unknown = match outcome {
                    Err(Error::TimedOut { operation, .. }) => operation.sequence.is_none(),
                    outcome => matches!(outcome, Err(Error::NoMajority { .. })),
                };
                assert!(
                    outcome.is_ok() || is_unknown || !binds,
                    "rank {grower} has grown, and rank {me} has not: {outcome:?}"
                );
            }
        }
        if matches!(self.scenario.incident, Incident::Grow) && self.injected.is_none() {
            let grown = ends("grow").chain(ends("join")).filter(|it| it.2.is_ok()).count();
            assert_eq!(grown, self.ranks.len(), "a grow failed with no fault");
        }
    }
}

/// The size of the largest group without a pair that is cut. It is 0 if some pair has no relay.
fn least_to_keep(cut: &Cut, members: &[usize]) -> usize {
    let pairs =
        cut.pairs.iter().filter(|(one, other)| members.contains(one) && members.contains(other));
    let is_spared = |&rank: &usize| members.iter().all(|&other| !cut.parts(rank, other));
    if members.iter().filter(|rank| is_spared(rank)).count() < 1 + members.len() / 6 {
        return 0;
    }
    let is_in_all = |&rank: &usize| pairs.clone().all(|&(one, other)| rank == one || rank == other);
    members.len() - pairs.clone().count().min(if members.iter().any(is_in_all) { 1 } else { 2 })
}
