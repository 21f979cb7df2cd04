//! Connects a group's election to its links.

use std::time::{Duration, Instant};

use super::election::{Election, Outcome};
use super::signal::Signal;
use super::vote::{Decision, Vote};
use super::{Engine, Event, Failure, GroupKey};
use crate::foreign::log;

impl Engine {
    /// Ends the group if it has not failed, and starts to agree on its survivors. Ranks that do not
    /// do likewise within `limit` are left out. `tag` says whose calls the verdict counts.
    pub fn shrink(&mut self, key: GroupKey, tag: u32, limit: Duration, now: Instant) {
        self.fail(
            key,
            Failure::Aborted { rank: self.groups[key].rank, reason: "it called shrink".into() },
        );
        let completed = self.completed(key, tag);
        self.election(key).enter(completed, limit, now);
        self.advance_election(key, now);
    }

    /// How the group's shrink ended, if it has.
    pub fn shrink_outcome(&self, key: GroupKey) -> Option<&Outcome> {
        self.groups[key].election.as_ref()?.outcome.as_ref()
    }

    fn election(&mut self, key: GroupKey) -> &mut Election {
        let group = &mut self.groups[key];
        group
            .election
            .get_or_insert_with(|| Box::new(Election::new(group.rank, group.members.len())))
    }

    pub(super) fn handle_vote(&mut self, key: GroupKey, from: usize, vote: Vote) {
        let election = self.election(key);
        if election.verdict().is_some() {
            return self.repeat_last_words(self.groups[key].members[from], self.groups[key].id);
        }
        let was_open = election.outcome.is_none();
        election.handle(from, vote);
        self.act_on_election(key, was_open);
    }

    pub(super) fn decide(&mut self, key: GroupKey, verdict: Decision) {
        let election = self.election(key);
        if election.verdict().is_none() {
            election.outcome = Some(Outcome::Decided(verdict));
            self.act_on_election(key, true);
        }
    }

    pub(super) fn advance_election(&mut self, key: GroupKey, now: Instant) -> Option<Instant> {
        let mut election = self.groups[key].election.take()?;
        let was_open = election.outcome.is_none();
        if was_open {
            self.open_inquests(key);
        }
        let next = election.advance(now, &|rank| self.standing(key, rank));
        self.groups[key].election = Some(election);
        self.act_on_election(key, was_open);
        next
    }

    /// Sends the election's votes, and reports an outcome that is new.
    fn act_on_election(&mut self, key: GroupKey, was_open: bool) {
        let election = self.election(key);
        let (votes, outcome) =
            (std::mem::take(&mut election.outbox), election.outcome.clone().filter(|_| was_open));
        for (rank, vote) in votes {
            self.signal_ranks(key, [rank], &Signal::Vote { vote });
        }
        let Some(outcome) = outcome else { return };
        log!(info, group = self.groups[key].id, ?outcome, "the shrink is over");
        if let Outcome::Decided(verdict) = outcome {
            self.announce(key, &Signal::Decided { verdict });
        }
        self.events.push_back(Event::Shrunk(key));
    }
}
