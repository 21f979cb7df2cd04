//! A receive, from its posting until it has matched a message.

use super::frame::Frame;
use super::{Caller, Engine, Envelope, Event, Failure, Owner, Slot};
use crate::Sink;

#[derive(Debug)]
pub(super) struct Receive {
    pub owner: Owner,
    pub envelope: Envelope,
    pub sink: Sink,
    sources: Sources,
    /// Its place among receives, which it keeps if its message is withdrawn.
    order: u64,
    /// The peer and id of the message that it has matched.
    pub claim: Option<(usize, u64)>,
}

#[derive(Debug, Clone)]
enum Sources {
    One([usize; 1]),
    Any(Box<[usize]>),
}

impl Sources {
    #[inline]
    fn ranks(&self) -> &[usize] {
        match self {
            Self::One(rank) => rank,
            Self::Any(ranks) => ranks,
        }
    }
}

/// An unmatched receive, in the list of one peer that may match it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Posted {
    pub slot: Slot,
    pub key: usize,
    /// The peer's rank in the slot's group.
    pub rank: usize,
    order: u64,
}

impl Engine {
    /// Starts to receive from whichever of `ranks`, which are distinct, has the oldest match.
    #[inline]
    pub fn receive(&mut self, owner: Owner, ranks: &[usize], envelope: Envelope, sink: Sink) {
        if self.groups[owner.group].failure.is_some() {
            return self.events.push_back(Event::GroupFailed(owner.group));
        }
        let sources =
            if let [rank] = *ranks { Sources::One([rank]) } else { Sources::Any(ranks.into()) };
        let order = self.tick();
        let key =
            self.receives.insert(Receive { owner, envelope, sink, sources, order, claim: None });
        self.post(key);
    }

    /// Matches a receive with a message that is waiting, or lists it with its sources.
    #[inline]
    pub(super) fn post(&mut self, key: usize) {
        let Receive { owner, envelope: Envelope { slot, .. }, order, ref sources, .. } =
            self.receives[key];
        let sources = sources.clone();
        if let Some((peer, id, rank)) = self.oldest_arrival(owner.group, sources.ranks(), &slot) {
            return self.claim(peer, id, key, rank);
        }
        let mut listed = false;
        for &rank in sources.ranks() {
            if self.is_lost(owner.group, rank) {
                continue;
            }
            let peer = self.groups[owner.group].members[rank];
            self.reach(peer);
            let (posted, entry) = (&mut self.peers[peer].posted, Posted { slot, key, rank, order });
            if posted.back().is_none_or(|last| last.order < order) {
                posted.push_back(entry);
            } else {
                posted.insert(posted.partition_point(|other| other.order < order), entry);
            }
            listed = true;
        }
        if !listed {
            self.fail_receive(key);
        }
    }

    /// Takes a receive off every list that it is on.
    #[inline]
    pub(super) fn unpost(&mut self, key: usize) {
        let receive = &self.receives[key];
        for &rank in receive.sources.ranks() {
            let posted = &mut self.peers[self.groups[receive.owner.group].members[rank]].posted;
            if posted.front().is_some_and(|first| first.key == key) {
                posted.pop_front();
            } else {
                posted.retain(|other| other.key != key);
            }
        }
    }

    /// The oldest receive that a message from `peer` would match.
    #[inline]
    pub(super) fn posted_for(&self, peer: usize, slot: &Slot) -> Option<Posted> {
        self.peers[peer].posted.iter().find(|posted| posted.slot == *slot).copied()
    }

    /// Whether a matching message is what the receive expects.
    #[inline]
    pub(super) fn fits(&self, key: usize, envelope: &Envelope, len: usize) -> bool {
        let receive = &self.receives[key];
        if envelope.slot.is_collective() {
            receive.envelope.label == envelope.label && receive.sink.capacity() == len
        } else {
            len <= receive.sink.capacity()
        }
    }

    /// Ends an unlisted receive that the message from `rank` does not fit.
    #[cold]
    pub(super) fn reject(&mut self, key: usize, rank: usize, theirs: Envelope, len: usize) {
        let Receive {
            owner: Owner { token, group }, envelope: Envelope { slot, label }, sink, ..
        } = self.receives.remove(key);
        let (me, sequence) = (self.groups[group].rank, slot.sequence);
        if !slot.is_collective() {
            self.events.push_back(Event::TooLong { token, rank, len });
        } else if label != theirs.label {
            self.fail_differing(
                group,
                sequence,
                Caller { rank: me, label },
                Caller { rank, label: theirs.label },
            );
        } else {
            let (sent, expected) = (len as u64, sink.capacity() as u64);
            self.fail(
                group,
                Failure::Length { sequence, label, from: rank, to: me, sent, expected },
            );
        }
    }

    #[inline]
    pub(super) fn finish_receive(&mut self, peer: usize, key: usize, rank: usize, len: usize) {
        let token = self.receives.remove(key).owner.token;
        self.peers[peer].traffic.received += len as u64;
        self.events.push_back(Event::Finished { token, rank, len });
    }

    /// Ends an unlisted receive whose sources are all lost. It blames one that died, if any did.
    #[cold]
    fn fail_receive(&mut self, key: usize) {
        let Receive { owner, envelope, sources, .. } = self.receives.remove(key);
        let died = |&&rank: &&usize| self.loss(owner.group, rank) != Some(crate::Loss::Left);
        let rank = *sources.ranks().iter().find(died).unwrap_or(&sources.ranks()[0]);
        self.fail_transfer(owner, rank, envelope.slot.is_collective());
    }

    /// Lists anew the receives that wait for `peer`, which fails those with no source left.
    pub(super) fn fail_stranded_receives(&mut self, peer: usize) {
        let stranded = |engine: &Self| {
            let mut posted = engine.peers[peer].posted.iter();
            posted
                .find(|posted| engine.is_lost(engine.receives[posted.key].owner.group, posted.rank))
                .copied()
        };
        while let Some(Posted { key, .. }) = stranded(self) {
            self.unpost(key);
            self.post(key);
        }
    }

    /// Takes back the `unwanted` receives. The messages that they had matched wait for others.
    pub(super) fn retract_receives(&mut self, unwanted: &impl Fn(&Owner) -> bool) {
        let keys = self
            .receives
            .iter()
            .filter(|(_, receive)| unwanted(&receive.owner))
            .map(|(key, _)| key);
        let mut freed = Vec::new();
        for key in keys.collect::<Vec<_>>() {
            match self.receives[key].claim {
                None => self.unpost(key),
                Some((peer, id)) => {
                    if self.unclaim(peer, id) {
                        self.peers[peer].tell(Frame::Halt { id });
                    }
                    freed.push((peer, id));
                }
            }
            self.receives.remove(key);
        }
        freed.sort_unstable();
        for (peer, id) in freed {
            self.offer_to_receives(peer, id);
        }
    }
}
