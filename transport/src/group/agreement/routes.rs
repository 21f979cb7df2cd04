//! Carries votes between ranks whose link may be lost or cut, and finds out who is still there.
//!
//! Each vote is acknowledged. Until then it is repeated, both directly and through other ranks. So a
//! leader can count a rank that it has no link to, and a vote outlives the link that it was sent on.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::paxos::{GRACE, Liveness};
use crate::connection::Contact;
use crate::frame::{Control, Packet, Vote, neighbours};
use crate::outputs::{Action, GroupKey, Outputs};

const REPEAT_AFTER: Duration = Duration::from_millis(400);
/// How many neighbours are tried as relays each time. They take turns.
const RELAYS: usize = 4;

#[derive(Debug)]
pub(super) struct Routes {
    group: GroupKey,
    me: usize,
    size: usize,
    /// The number of our last vote, to any rank.
    last_number: u64,
    /// Only for the ranks that we exchange votes with, or have lost.
    routes: BTreeMap<usize, Route>,
}

#[derive(Debug, Default)]
struct Route {
    /// Our latest vote, which makes earlier ones needless.
    sent: Option<Sent>,
    /// The number of the latest vote from the rank.
    received: u64,
    /// The rank that passed on its last packet.
    relay: Option<usize>,
    outage: Option<Outage>,
}

#[derive(Debug)]
struct Sent {
    packet: Packet,
    is_acknowledged: bool,
    /// The times run from the next `poll`, as a vote brings no clock.
    repeat_at: Option<Instant>,
    repeats: usize,
}

/// The rank is lost.
#[derive(Debug)]
struct Outage {
    /// When that was noticed, or the rank was last heard through a relay.
    since: Option<Instant>,
}

impl Routes {
    pub fn new(group: GroupKey, me: usize, size: usize) -> Self {
        Self { group, me, size, last_number: 0, routes: BTreeMap::new() }
    }

    /// Gives the lost ranks another chance.
    pub fn restart(&mut self) {
        self.routes.values_mut().for_each(|route| (route.outage, route.sent) = (None, None));
    }

    pub fn send(&mut self, to: usize, vote: Vote, out: &mut Outputs) {
        self.last_number += 1;
        let packet = Packet { from: self.me, to, number: self.last_number, vote: Some(vote) };
        let route = self.routes.entry(to).or_default();
        tell(self.group, [to].into_iter().chain(route.relay).collect(), packet.clone(), out);
        route.sent = Some(Sent { packet, is_acknowledged: false, repeat_at: None, repeats: 0 });
    }

    /// Takes a packet from the link to `via`. Gives its vote, if that is new and for this rank.
    pub fn receive(&mut self, via: usize, packet: Packet, out: &mut Outputs) -> Option<Vote> {
        let Packet { from, to, number, .. } = packet;
        if to != self.me {
            if via == from {
                tell(self.group, vec![to], packet, out);
            }
            return None;
        }
        let route = self.routes.entry(from).or_default();
        route.relay = (via != from).then_some(via);
        route.outage.iter_mut().for_each(|outage| outage.since = None);
        let Some(vote) = packet.vote else {
            let sent = route.sent.iter_mut();
            sent.for_each(|sent| sent.is_acknowledged |= sent.packet.number == number);
            return None;
        };
        tell(self.group, vec![via], Packet { from: to, to: from, number, vote: None }, out);
        let is_new = number > route.received;
        route.received = route.received.max(number);
        is_new.then_some(vote)
    }

    /// Dials each lost rank again, once, and says what is known of every rank.
    pub fn probe_liveness(
        &mut self,
        now: Instant,
        contacts: &[Contact],
        out: &mut Outputs,
    ) -> Vec<Liveness> {
        let liveness = |(rank, &contact): (usize, &Contact)| {
            if matches!(contact, Contact::Open | Contact::Exited) {
                self.routes.entry(rank).and_modify(|route| route.outage = None);
                return if contact == Contact::Open { Liveness::Present } else { Liveness::Exited };
            }
            let outage = self.routes.entry(rank).or_default().outage.get_or_insert_with(|| {
                out.action(Action::Redial { group: self.group, rank });
                Outage { since: None }
            });
            match contact {
                _ if now < *outage.since.get_or_insert(now) + GRACE => Liveness::Unlinked,
                Contact::Redialling => Liveness::InDoubt,
                _ => Liveness::CutOff,
            }
        };
        contacts.iter().enumerate().map(liveness).collect()
    }

    /// Repeats the votes that are due, and says when to come back. A vote to a lost rank is repeated
    /// even once it is acknowledged, since only the answers show that the rank is still there.
    pub fn poll(
        &mut self,
        now: Instant,
        contacts: &[Contact],
        out: &mut Outputs,
    ) -> Option<Instant> {
        let is_open = |&rank: &usize| contacts[rank] == Contact::Open;
        let relays: Vec<_> = neighbours(self.me, self.size).iter().filter(is_open).collect();
        let mut next = None;
        for (&rank, route) in &mut self.routes {
            let absent_at = route.outage.as_ref().and_then(|outage| Some(outage.since? + GRACE));
            next = next.into_iter().chain(absent_at.filter(|&at| now < at)).min();
            let is_lost = route.outage.is_some();
            let Some(sent) = &mut route.sent else { continue };
            if contacts[rank] == Contact::Exited || sent.is_acknowledged && !is_lost {
                continue;
            }
            let first = if is_lost { now } else { now + REPEAT_AFTER };
            if *sent.repeat_at.get_or_insert(first) <= now {
                let skipped = sent.repeats * RELAYS % relays.len().max(1);
                let turn = relays.iter().cycle().skip(skipped).take(RELAYS).copied();
                let mut ranks: Vec<_> = turn.chain(route.relay).chain([rank]).collect();
                ranks.sort_unstable();
                ranks.dedup();
                tell(self.group, ranks, sent.packet.clone(), out);
                (sent.repeat_at, sent.repeats) = (Some(now + REPEAT_AFTER), sent.repeats + 1);
            }
            next = next.into_iter().chain(sent.repeat_at).min();
        }
        next
    }

    /// There is a new link to `rank`, so a vote that it lacks need not wait.
    pub fn handle_linked(&mut self, rank: usize, out: &mut Outputs) {
        let Some(route) = self.routes.get_mut(&rank) else { return };
        route.outage = None;
        if let Some(sent) = route.sent.as_ref().filter(|sent| !sent.is_acknowledged) {
            tell(self.group, vec![rank], sent.packet.clone(), out);
        }
    }
}

fn tell(group: GroupKey, ranks: Vec<usize>, packet: Packet, out: &mut Outputs) {
    out.tell(group, ranks, Control::Vote { packet });
}
