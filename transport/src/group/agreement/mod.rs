//! Agrees on the survivors of one group: Paxos, and the liveness probes that it relies on.
//!
//! A peer that has exited and a peer that has only given us up both close their connections, but
//! only the first may be left out of a majority. So each such peer is dialled once more.

mod paxos;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub use self::paxos::Outcome;
use self::paxos::{Liveness, Paxos};
use crate::Loss;
use crate::frame::{Control, Decision, Vote};
use crate::outputs::{Action, Event, GroupKey, Outputs, log};

#[derive(Debug)]
pub(crate) struct Agreement {
    group: GroupKey,
    size: usize,
    paxos: Paxos,
    /// What the probe of each rank has found. It is `InDoubt` while the dial is under way.
    probes: BTreeMap<usize, Liveness>,
    /// The outcome has had its event.
    is_reported: bool,
}

impl Agreement {
    pub fn new(group: GroupKey, me: usize, size: usize) -> Self {
        Self {
            group,
            size,
            paxos: Paxos::new(me, size),
            probes: BTreeMap::new(),
            is_reported: false,
        }
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.paxos.outcome()
    }

    pub fn decision(&self) -> Option<&Decision> {
        self.paxos.decision()
    }

    /// Takes part, having `completed` so many calls, and waits `limit` for the others to.
    pub fn enter(&mut self, completed: u64, limit: Duration, now: Instant) {
        self.paxos.enter(completed, limit, now);
        self.is_reported &= self.outcome().is_some();
    }

    pub fn handle_vote(&mut self, from: usize, vote: Vote, out: &mut Outputs) {
        self.paxos.handle(from, vote);
        self.report(out);
    }

    pub fn handle_decision(&mut self, decision: Decision, out: &mut Outputs) {
        if self.decision().is_none() {
            self.paxos.learn(decision);
            self.is_reported = false;
            self.report(out);
        }
    }

    pub fn is_probing(&self, rank: usize) -> bool {
        self.probes.get(&rank) == Some(&Liveness::InDoubt)
    }

    pub fn handle_probe_result(&mut self, rank: usize, has_exited: bool) {
        if self.is_probing(rank) {
            self.probes.insert(rank, if has_exited { Liveness::Exited } else { Liveness::CutOff });
        }
    }

    /// Acts on the time and on who is lost, and says when to come back.
    pub fn handle_time(
        &mut self,
        now: Instant,
        loss: impl Fn(usize) -> Option<Loss>,
        out: &mut Outputs,
    ) -> Option<Instant> {
        self.outcome().is_none().then_some(())?;
        for rank in (0..self.size).filter(|&rank| loss(rank) == Some(Loss::Closed)) {
            self.probes.entry(rank).or_insert_with(|| {
                out.action(Action::Probe { group: self.group, rank });
                Liveness::InDoubt
            });
        }
        let liveness = |rank| match loss(rank) {
            None => Liveness::Present,
            Some(Loss::Closed) => self.probes[&rank],
            Some(loss) if loss.has_exited() => Liveness::Exited,
            Some(_) => Liveness::CutOff,
        };
        let next = self.paxos.advance(now, &liveness);
        self.report(out);
        next
    }

    /// Sends the votes, and reports an outcome that is new.
    fn report(&mut self, out: &mut Outputs) {
        let group = self.group;
        for (rank, vote) in self.paxos.take_votes() {
            out.action(Action::Tell { group, ranks: vec![rank], control: Control::Vote { vote } });
        }
        let Some(outcome) = self.outcome().filter(|_| !self.is_reported).cloned() else { return };
        self.is_reported = true;
        if let Some(decision) = self.decision().cloned() {
            out.action(Action::Announce { group, control: Control::Decided { decision } });
        }
        out.event(Event::Shrunk(group));
        log!(out, INFO, ?outcome, "the shrink is over");
    }
}
