//! Sends and routes signals. A failure is announced once, and travels.

use super::frame::Frame;
use super::peer::{MYSELF, State};
use super::ranks::{RankSet, neighbours};
use super::signal::Signal;
use super::{Caller, Engine, Event, Failure, GroupKey};
use crate::foreign::log;
use crate::wire::{Malformed, Wire};

impl Engine {
    /// Ends a group, unless it has ended already, and tells its members why.
    #[cold]
    pub fn fail(&mut self, key: GroupKey, failure: Failure) {
        let group = &mut self.groups[key];
        if group.failure.is_some() {
            return;
        }
        log!(warn, group = group.id, rank = group.rank, ?failure, "the group has failed");
        group.failure = Some(failure.clone());
        group.inquiries.clear();
        // Closing need not wait for a rank that may be the one that has stopped.
        for &member in &group.members {
            self.peers[member].owes_delivery = false;
        }
        self.announce(key, &Signal::Failed { failure });
        self.clear_out(key);
        self.events.push_back(Event::GroupFailed(key));
    }

    pub(super) fn fail_differing(
        &mut self,
        key: GroupKey,
        sequence: u64,
        one: Caller,
        other: Caller,
    ) {
        let (first, second) = if one.rank < other.rank { (one, other) } else { (other, one) };
        self.fail(key, Failure::Differs { sequence, first, second });
    }

    /// Passes news to the neighbours, and to everyone who would otherwise see only our hanging up.
    pub(super) fn announce(&mut self, key: GroupKey, signal: &Signal) {
        let mut ranks = self.neighbours(key);
        ranks.merge(&self.connected_ranks(key));
        self.signal_ranks(key, ranks.iter(), signal);
    }

    pub(super) fn neighbours(&self, key: GroupKey) -> RankSet {
        neighbours(self.groups[key].rank, self.groups[key].members.len())
    }

    pub(super) fn connected_ranks(&self, key: GroupKey) -> RankSet {
        let members = self.groups[key].members.iter().enumerate();
        members
            .filter(|&(_, &peer)| self.peers[peer].state != State::Idle)
            .map(|(rank, _)| rank)
            .collect()
    }

    pub(super) fn signal_ranks(
        &mut self,
        key: GroupKey,
        ranks: impl IntoIterator<Item = usize>,
        signal: &Signal,
    ) {
        let bytes = signal.encode();
        for rank in ranks {
            self.signal_peer(self.groups[key].members[rank], self.groups[key].id, &bytes);
        }
    }

    fn signal_peer(&mut self, peer: usize, group: u64, signal: &[u8]) {
        if peer != MYSELF && !self.closing {
            self.reach(peer);
            if self.peers[peer].tell(Frame::Signal { group, len: signal.len() }) {
                self.peers[peer].backlog.extend_from_slice(signal);
            }
        }
    }

    /// Tells a peer that waits on us in group `id` what became of it.
    pub(super) fn repeat_last_words(&mut self, peer: usize, id: u64) {
        let live = self.groups.key(id).map(|key| self.groups[key].last_words());
        for signal in
            live.or_else(|| self.groups.retired(id).map(<[_]>::to_vec)).unwrap_or_default()
        {
            self.signal_peer(peer, id, &signal.encode());
        }
    }

    pub(super) fn handle_signal(
        &mut self,
        peer: usize,
        id: u64,
        signal: Signal,
    ) -> Result<(), Malformed> {
        let Some(key) = self.groups.key(id) else {
            if self.groups.retired(id).is_none() {
                self.groups.keep_for_later(peer, id, signal);
            } else if signal.expects_answer() {
                self.repeat_last_words(peer, id);
            }
            return Ok(());
        };
        let group = &mut self.groups[key];
        let from = group.rank_of(peer).filter(|_| signal.is_within(group.members.len()));
        let from = from.ok_or(Malformed("a signal names a rank outside its group"))?;
        match signal {
            Signal::Failed { failure } => self.fail(key, failure),
            Signal::Left => {
                group.departed.insert(from);
                self.strand(peer, |other| other == id);
            }
            Signal::Vote { vote } => self.handle_vote(key, from, vote),
            Signal::Decided { verdict } => self.decide(key, verdict),
            _ if group.failure.is_some() => self.repeat_last_words(peer, id),
            Signal::Question { call, caller } => self.handle_question(key, call, caller),
            Signal::Omen { call, failure } => self.handle_omen(key, call, failure),
            Signal::RollCall { call, entered, answered } => {
                self.handle_roll_call(key, from, call, &entered, &answered)
            }
        }
        Ok(())
    }
}
