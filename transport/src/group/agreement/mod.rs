//! Agrees on the survivors of one group: Paxos, and the routes that its votes take.
//!
//! Each lost peer is dialled once more. A new link lets it take part, and a refusal shows that it
//! has exited. Only a rank that has exited may be left out of a majority.

mod cover;
mod paxos;
mod routes;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

pub use self::paxos::Outcome;
use self::paxos::Paxos;
use self::routes::Routes;
use crate::connection::Contact;
use crate::frame::{Control, Decision, Packet, RankSet};
use crate::outputs::{Action, Event, GroupKey, Outputs, queue_log};

#[derive(Debug)]
pub(crate) struct Agreement {
    group: GroupKey,
    size: usize,
    paxos: Paxos,
    routes: Routes,
    /// The ranks that the caller knows to have exited.
    gone: RankSet,
    /// The outcome has had its event.
    is_reported: bool,
}

impl Agreement {
    pub fn new(group: GroupKey, me: usize, size: usize) -> Self {
        Self {
            group,
            size,
            paxos: Paxos::new(me, size),
            routes: Routes::new(group, me, size),
            gone: RankSet::default(),
            is_reported: false,
        }
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.paxos.outcome()
    }

    pub fn decision(&self) -> Option<&Decision> {
        self.paxos.decision()
    }

    /// Takes part, having `completed` so many calls, and waits `limit` for the ranks not `gone`.
    pub fn enter(&mut self, completed: u64, gone: &[usize], limit: Duration, now: Instant) {
        self.gone = gone.iter().copied().collect();
        self.routes.restart();
        self.paxos.enter(completed, limit, now);
        self.is_reported &= self.outcome().is_some();
    }

    /// Takes a packet from the link to `via`.
    pub fn handle_packet(&mut self, via: usize, packet: Packet, out: &mut Outputs) {
        let from = packet.from;
        if !self.gone.contains(from)
            && let Some(vote) = self.routes.receive(via, packet, out)
        {
            self.paxos.handle(from, vote);
            self.report(out);
        }
    }

    pub fn handle_decision(&mut self, decision: Decision, out: &mut Outputs) {
        if self.decision().is_none() {
            self.paxos.learn(decision);
            self.is_reported = false;
            self.report(out);
        }
    }

    /// A rank that was lost has a new link.
    pub fn handle_linked(&mut self, rank: usize, out: &mut Outputs) {
        match self.decision().cloned() {
            None => self.routes.handle_linked(rank, out),
            Some(decision) => out.tell(self.group, vec![rank], Control::Decided { decision }),
        }
    }

    /// Acts on the time and on who is lost, and says when to come back.
    pub fn handle_time(
        &mut self,
        now: Instant,
        contact: impl Fn(usize) -> Contact,
        out: &mut Outputs,
    ) -> Option<Instant> {
        self.paxos.is_inside().then_some(())?;
        let contact = |rank| if self.gone.contains(rank) { Contact::Exited } else { contact(rank) };
        let contacts: Vec<_> = (0..self.size).map(contact).collect();
        let next = self.paxos.advance(now, &self.routes.probe_liveness(now, &contacts, out));
        self.report(out);
        Some(next?).into_iter().chain(self.routes.poll(now, &contacts, out)).min()
    }

    /// Sends the votes, and reports an outcome that is new.
    fn report(&mut self, out: &mut Outputs) {
        let group = self.group;
        for (rank, vote) in self.paxos.take_votes() {
            self.routes.send(rank, vote, out);
        }
        let Some(outcome) = self.outcome().filter(|_| !self.is_reported).cloned() else { return };
        self.is_reported = true;
        if let Some(decision) = self.decision().cloned() {
            out.action(Action::Announce { group, control: Control::Decided { decision } });
        }
        out.event(Event::Shrunk(group));
        queue_log!(out, INFO, ?outcome, "the ranks' agreement is over");
    }
}
