//! Routes between the table of receives and the matchers of the peers that they name.

use super::{Engine, Kind, Transfer};
use crate::connection::{AT_ONCE, Express};
use crate::frame::{Caller, Envelope, Failure};
use crate::message::{Delivery, Misfit, Mode, Posted, ReceiveKey, Wanted};
use crate::outputs::{Event, GroupKey, Owner};
use crate::{Loss, Sink};

impl Engine {
    /// Starts to receive from whichever of `ranks`, which are distinct, has the oldest match.
    #[inline]
    pub fn receive(
        &mut self,
        owner: Owner,
        ranks: &[usize],
        envelope: Envelope,
        (sink, wanted): (Sink, Wanted),
    ) -> Transfer {
        if self.failure(owner.group).is_some() {
            return self.refuse(owner, ranks[0], false);
        }
        let key = self.receives.insert(owner, ranks, envelope, (sink, wanted));
        let order = self.receives[key].order;
        self.post(key);
        self.route();
        Transfer(Kind::Receive { key, order })
    }

    /// Ends a claim. Other receives can have its message, if that is still there.
    pub fn unclaim(&mut self, claim: u64) {
        if let Some((peer, id)) = self.receives.unclaim(claim) {
            self.peers[peer].matcher.unclaim(id, claim);
            self.find_receive(peer, id);
            self.route();
        }
    }

    /// Looks up to `polls` times for a small message that fills `sink`, as the next thing to come
    /// from `rank`. True if it has been received, with no event. Anything else, errors too, is left
    /// to [`Self::receive`]. It takes references, since copies would stall the first poll.
    #[inline]
    pub fn try_receive(
        &mut self,
        key: GroupKey,
        rank: usize,
        envelope: &Envelope,
        sink: &Sink,
        polls: u32,
    ) -> bool {
        let (peer, len) = (&mut self.peers[self.groups[key].peer(rank)], sink.capacity());
        if len > AT_ONCE || !peer.matcher.allows_express(len) {
            return false;
        }
        let (credit, is_received) = match peer.connection.read_express(envelope, sink, polls) {
            Express::NotFound => return false,
            Express::Deferred(credit) => (credit, false),
            Express::Received(credit) => (credit, true),
        };
        peer.sender.handle_repayment(credit, &mut self.out);
        if is_received {
            peer.matcher.handle_direct(envelope.slot, len, &mut self.pool, &mut self.out);
        }
        self.route();
        is_received
    }

    /// Gives a receive its oldest unexpected message, or else posts it with each of its sources.
    #[inline]
    pub(super) fn post(&mut self, key: ReceiveKey) {
        let receive = &self.receives[key];
        if let Mode::Claimed(claim) = receive.wanted.mode {
            return self.pair_with_claimed(key, claim);
        }
        let (group, slot, order) = (receive.owner.group, receive.envelope.slot, receive.order);
        let unexpected = receive.sources().iter().filter_map(|&rank| {
            let peer = self.groups[group].peer(rank);
            self.peers[peer].matcher.peek(slot).map(|(order, id)| (order, peer, id, rank))
        });
        if let Some((_, peer, id, rank)) = unexpected.min() {
            return self.pair(peer, id, Posted { receive: key, rank });
        }
        if receive.wanted.fails_on_loss && self.find_dead(group, receive.sources()).is_some() {
            return self.fail_receive(key);
        }
        let mut is_posted = false;
        for index in 0..receive.sources().len() {
            let rank = self.receives[key].sources()[index];
            if self.peers.loss(&self.groups[group], rank).is_none() {
                let peer = self.groups[group].peer(rank);
                self.reach(peer);
                self.peers[peer].matcher.post(
                    slot,
                    order,
                    Posted { receive: key, rank },
                    &mut self.out,
                );
                self.peers.list_busy(peer);
                is_posted = true;
            }
        }
        if !is_posted {
            self.fail_receive(key);
        }
    }

    #[cold]
    fn pair_with_claimed(&mut self, key: ReceiveKey, claim: u64) {
        let (owner, rank) = (self.receives[key].owner, self.receives[key].sources()[0]);
        match self.receives.claimed(claim) {
            Some((peer, id)) if self.peers[peer].matcher.is_claimed(id, claim) => {
                self.pair(peer, id, Posted { receive: key, rank })
            }
            _ if self.loss(owner.group, rank).is_some() => self.fail_receive(key),
            _ => self.out.event(Event::Gone { token: self.receives.remove(key).owner.token }),
        }
    }

    #[inline]
    pub(super) fn unpost(&mut self, key: ReceiveKey) {
        let receive = &self.receives[key];
        for &rank in receive.sources() {
            let peer = &mut self.peers[self.groups[receive.owner.group].peer(rank)];
            peer.matcher.unpost(receive.envelope.slot, receive.order, &mut self.out);
        }
    }

    /// Gives an unexpected message to the oldest posted receive that it fits.
    pub(super) fn find_receive(&mut self, peer: usize, id: u64) {
        while let Some(posted) = self.peers[peer].matcher.posted_for_message(id) {
            self.unpost(posted.receive);
            self.pair(peer, id, posted);
        }
    }

    /// Matches an unexpected message with a receive that is not posted.
    fn pair(&mut self, peer: usize, id: u64, posted: Posted) {
        let matcher = &mut self.peers[peer].matcher;
        let Some((envelope, len)) = matcher.unexpected(id) else { return };
        let mode = self.receives[posted.receive].wanted.mode;
        if let Mode::Claim(claim) = mode {
            matcher.claim(id, claim, &mut self.out);
            self.receives.claim(claim, (peer, id));
        }
        if let Mode::Probe | Mode::Claim(_) = mode {
            return self.deliver(Some(Delivery { posted, tag: envelope.slot.tag, len }));
        }
        self.receives.fit(posted.receive, len);
        let receive = &self.receives[posted.receive];
        match (receive.check(&envelope, len), mode) {
            (Ok(()), _) | (Err(Misfit::TooLong { .. }), Mode::Truncate) => {}
            (Err(misfit), _) => return self.reject(posted, misfit, len),
        }
        let delivery = matcher.pair(id, (posted, receive.sink), &mut self.pool, &mut self.out);
        if delivery.is_none() {
            self.receives.set_matched(posted.receive, Some((peer, id)));
            self.peers.list_busy(peer);
        }
        self.deliver(delivery);
    }

    #[inline]
    pub(super) fn deliver(&mut self, delivery: Option<Delivery>) {
        if let Some(Delivery { posted: Posted { receive, rank }, tag, len }) = delivery {
            let receive = self.receives.remove(receive);
            let token = receive.owner.token;
            let is_truncated =
                matches!(receive.wanted.mode, Mode::Truncate) && len > receive.sink.capacity();
            self.out.event(match receive.envelope.slot.is_collective() {
                true => Event::Finished { token, rank, len },
                false if is_truncated => Event::TooLong { token, rank, tag, len },
                false => Event::Received { token, rank, tag, len },
            });
        }
    }

    /// Ends a receive that a message of `len` bytes does not fit.
    #[cold]
    fn reject(&mut self, Posted { receive, rank }: Posted, misfit: Misfit, len: usize) {
        let receive = self.receives.remove(receive);
        let (Owner { token, group }, Envelope { slot, label }) = (receive.owner, receive.envelope);
        let (me, sequence) = (self.groups[group].rank(), slot.sequence);
        let failure = match misfit {
            Misfit::TooLong { tag } => {
                return self.out.event(Event::TooLong { token, rank, tag, len });
            }
            Misfit::OtherCall(theirs) => Failure::if_differing(
                slot.call(),
                Caller { rank: me, label },
                Caller { rank, label: theirs },
            ),
            Misfit::OtherLength => {
                let (sent, expected) = (len as u64, receive.sink.capacity() as u64);
                Some(Failure::Length { sequence, label, from: rank, to: me, sent, expected })
            }
        };
        failure.into_iter().for_each(|failure| self.end_group(group, failure));
    }

    /// Ends a receive for the loss of its sources. It blames one that died, if any did.
    #[cold]
    fn fail_receive(&mut self, key: ReceiveKey) {
        let receive = self.receives.remove(key);
        let (owner, ranks) = (receive.owner, receive.sources());
        let rank = self.find_dead(owner.group, ranks).unwrap_or(ranks[0]);
        self.fail_transfer(owner, rank, receive.envelope.slot.is_collective());
    }

    /// The first of `ranks` that is lost, and did not leave in order.
    fn find_dead(&self, key: GroupKey, ranks: &[usize]) -> Option<usize> {
        let loss = |rank| self.peers.loss(&self.groups[key], rank);
        ranks.iter().copied().find(|&rank| loss(rank).is_some_and(|loss| *loss != Loss::Left))
    }

    /// Posts again the receives whose messages are gone, oldest first.
    pub(super) fn repost(&mut self, receives: impl IntoIterator<Item = Posted>) {
        let mut keys: Vec<_> =
            receives.into_iter().map(|it| (self.receives[it.receive].order, it.receive)).collect();
        keys.sort_unstable();
        keys.iter().for_each(|&(_, key)| self.receives.set_matched(key, None));
        for (order, key) in keys {
            // Posting one may fail its group, which ends the others of that group.
            if self.receives.contains(key, order) {
                self.post(key);
            }
        }
    }

    /// `peer` is lost, in all groups or `only` in the one with this id. Its receives are posted
    /// again, which fails those that have no other source.
    pub(super) fn fail_receives_from(&mut self, peer: usize, only: Option<u64>) {
        let is_affected = |group| only.is_none_or(|id| group == id);
        let matcher = &mut self.peers[peer].matcher;
        let is_cut_short = |group, is_whole: bool| is_affected(group) && !is_whole;
        let unmatched = matcher.discard_where(is_cut_short, &mut self.pool, &mut self.out);
        let posted = matcher.posted_in(is_affected);
        posted.iter().for_each(|posted| self.unpost(posted.receive));
        self.repost(unmatched.into_iter().chain(posted));
    }

    /// Takes back receives. The messages that they had matched wait for others.
    pub(super) fn cancel_receives(&mut self, keys: &[ReceiveKey]) {
        let mut unexpected = Vec::new();
        for &key in keys {
            match self.receives[key].matched {
                None => self.unpost(key),
                Some((peer, id)) => {
                    self.peers[peer].matcher.unpair(id, &mut self.pool, &mut self.out);
                    unexpected.push((peer, id));
                }
            }
            self.receives.remove(key);
        }
        unexpected.into_iter().for_each(|(peer, id)| self.find_receive(peer, id));
    }

    /// Meets the waiting requests for credit. If some are left, it recalls unused credit from the
    /// other peers, at most once between two health checks.
    pub(super) fn share_credit(&mut self) {
        while let Some(starved) = self.pool.starved_peer() {
            if self.peers[starved].matcher.answer_credit_request(&mut self.pool, &mut self.out) {
                continue;
            } else if std::mem::replace(&mut self.has_recalled, true) {
                return;
            }
            for peer in self.peers.connected().to_vec() {
                self.peers[peer].matcher.recall_credit(&mut self.pool, &mut self.out);
            }
        }
    }
}
