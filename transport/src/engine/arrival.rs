//! A message that has begun to arrive, until a receive has all of it.

use bytes::BytesMut;

use super::frame::Frame;
use super::outbound::MAX_UNANSWERED;
use super::receive::Posted;
use super::{Engine, Envelope, GroupKey, Slot, credit};
use crate::wire::Malformed;

#[derive(Debug)]
pub(super) struct Arrival {
    pub envelope: Envelope,
    pub len: usize,
    /// How much is here: in `held` if there is one, else in the receive's buffer.
    pub filled: usize,
    pub held: Option<BytesMut>,
    /// Its bytes wait at the sender. Otherwise they come unasked, and hold credit.
    pub offered: bool,
    /// How many times it has been accepted.
    pub attempt: u64,
    pub trust: Trust,
    /// The receive that it has matched, and the sender's rank in the group.
    pub claim: Option<(usize, usize)>,
    order: u64,
}

/// Lent pages could have changed before we read them, until the sender says that they did not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Trust {
    Certain,
    Lent,
    Asked,
}

impl Arrival {
    /// Whether it needs nothing more from its sender.
    pub fn is_whole(&self) -> bool {
        !self.offered && self.filled == self.len && self.trust == Trust::Certain
    }
}

/// A few used buffers, so that a steady trickle of early messages allocates nothing.
#[derive(Debug, Default)]
pub(super) struct Spares(Vec<BytesMut>);

impl Spares {
    const MOST: usize = 4;

    pub fn take(&mut self, len: usize) -> BytesMut {
        let room = credit::room(len);
        let spare = self.0.iter().position(|spare| spare.capacity() == room);
        spare.map_or_else(|| BytesMut::with_capacity(room), |index| self.0.remove(index))
    }

    fn keep(&mut self, mut buffer: BytesMut) {
        if self.0.len() == Self::MOST {
            self.0.remove(0);
        }
        buffer.clear();
        self.0.push(buffer);
    }
}

impl Engine {
    /// Records message `id`, whose credit is charged unless it is `offered`, and looks for its receive.
    pub(super) fn arrive(
        &mut self,
        peer: usize,
        id: u64,
        envelope: Envelope,
        len: usize,
        offered: bool,
        trust: Trust,
    ) {
        let order = self.tick();
        let arrival = Arrival {
            envelope,
            len,
            filled: 0,
            held: None,
            offered,
            attempt: 0,
            trust,
            claim: None,
            order,
        };
        self.peers[peer].arrivals.insert(id, arrival);
        if self.groups.is_over(envelope.slot.group) {
            self.remove_arrival(peer, id);
            if offered || trust == Trust::Lent {
                self.repeat_last_words(peer, envelope.slot.group);
            }
        } else {
            self.offer_to_receives(peer, id);
            self.check_early_label(peer, envelope);
        }
    }

    pub(super) fn handle_offer(
        &mut self,
        index: usize,
        envelope: Envelope,
        len: usize,
    ) -> Result<(), Malformed> {
        let peer = &mut self.peers[index];
        // Credit bounds the other arrivals, so all can be counted at once.
        if peer.arrivals.len() >= MAX_UNANSWERED + peer.account.most_messages() {
            return Err(Malformed("it offered too many messages at once"));
        }
        peer.next_arrival += 1;
        let id = peer.next_arrival - 1;
        self.arrive(index, id, envelope, len, true, Trust::Certain);
        Ok(())
    }

    pub(super) fn handle_seal(&mut self, peer: usize, id: u64, attempt: u64) {
        if let Some(arrival) = self.peers[peer].arrivals.get_mut(&id)
            && arrival.attempt == attempt
            && arrival.trust == Trust::Asked
        {
            arrival.trust = Trust::Certain;
            self.review_arrival(peer, id);
        }
    }

    /// Forgets a message. A receive that had matched it waits for the next.
    pub(super) fn withdraw(&mut self, peer: usize, id: u64) {
        if let Some((key, _)) = self.remove_arrival(peer, id) {
            self.receives[key].claim = None;
            self.post(key);
        }
    }

    pub(super) fn drop_arrivals(&mut self, peer: usize, unwanted: impl Fn(&Arrival) -> bool) {
        let ids = self.peers[peer]
            .arrivals
            .iter()
            .filter(|(_, arrival)| unwanted(arrival))
            .map(|(&id, _)| id);
        let (claimed, unclaimed): (Vec<_>, Vec<_>) =
            ids.partition(|id| self.peers[peer].arrivals[id].claim.is_some());
        // In this order, a receive that is set free cannot match a message that is about to go.
        for id in unclaimed.into_iter().chain(claimed) {
            self.withdraw(peer, id);
        }
    }

    /// Removes a message, and returns its claim.
    fn remove_arrival(&mut self, peer: usize, id: u64) -> Option<(usize, usize)> {
        let peer = &mut self.peers[peer];
        let arrival = peer.arrivals.remove(&id)?;
        peer.claimed -= usize::from(arrival.claim.is_some());
        if !arrival.offered {
            peer.release(arrival.len);
            if peer.loss().is_some() {
                peer.account.wind_up(&mut self.budget);
            }
        }
        if let Some(held) = arrival.held {
            self.spares.keep(held);
        }
        arrival.claim
    }

    /// The peer, id and rank of the oldest unclaimed message for `slot` from any of `ranks`.
    #[inline]
    pub(super) fn oldest_arrival(
        &self,
        group: GroupKey,
        ranks: &[usize],
        slot: &Slot,
    ) -> Option<(usize, u64, usize)> {
        let mut oldest: Option<(u64, (usize, u64, usize))> = None;
        for &rank in ranks {
            let peer = self.groups[group].members[rank];
            let arrivals = &self.peers[peer].arrivals;
            if !arrivals.is_empty()
                && let Some((&id, arrival)) = arrivals
                    .iter()
                    .find(|(_, arrival)| arrival.envelope.slot == *slot && arrival.claim.is_none())
                && oldest.is_none_or(|(order, _)| arrival.order < order)
            {
                oldest = Some((arrival.order, (peer, id, rank)));
            }
        }
        oldest.map(|(_, found)| found)
    }

    /// Gives an unclaimed message to the oldest receive that takes it.
    pub(super) fn offer_to_receives(&mut self, peer: usize, id: u64) {
        while let Some(arrival) =
            self.peers[peer].arrivals.get(&id).filter(|arrival| arrival.claim.is_none())
            && let Some(Posted { key, rank, .. }) = self.posted_for(peer, &arrival.envelope.slot)
        {
            self.unpost(key);
            self.claim(peer, id, key, rank);
        }
    }

    /// Pairs a message with an unlisted receive.
    pub(super) fn claim(&mut self, index: usize, id: u64, key: usize, rank: usize) {
        let Arrival { envelope, len, .. } = self.peers[index].arrivals[&id];
        if !self.fits(key, &envelope, len) {
            return self.reject(key, rank, envelope, len);
        }
        let peer = &mut self.peers[index];
        let Some(arrival) = peer.arrivals.get_mut(&id) else { return };
        arrival.claim = Some((key, rank));
        self.receives[key].claim = Some((index, id));
        peer.claimed += 1;
        if arrival.offered && len > 0 {
            arrival.attempt += 1;
            let attempt = arrival.attempt;
            peer.tell(Frame::Accept { id, attempt });
        } else {
            self.review_arrival(index, id);
        }
    }

    /// Parts a message from its receive, keeping what only we have. True if it is on offer again.
    pub(super) fn unclaim(&mut self, peer: usize, id: u64) -> bool {
        let peer = &mut self.peers[peer];
        let Some(arrival) = peer.arrivals.get_mut(&id) else { return false };
        let Some((key, _)) = arrival.claim.take() else { return false };
        peer.claimed -= 1;
        if arrival.offered {
            (arrival.filled, arrival.trust) = (0, Trust::Certain);
        } else if arrival.held.is_none()
            && let Some(landed) = self.receives[key].sink.verbatim()
        {
            // A fold cannot be undone, but only a collective folds directly, and its group has ended.
            arrival
                .held
                .insert(self.spares.take(arrival.len))
                .extend_from_slice(&landed[..arrival.filled]);
        }
        arrival.offered
    }

    /// Takes the next step with a message that may have all its bytes.
    pub(super) fn review_arrival(&mut self, index: usize, id: u64) {
        let peer = &mut self.peers[index];
        let Some(arrival) =
            peer.arrivals.get_mut(&id).filter(|arrival| arrival.filled == arrival.len)
        else {
            return;
        };
        let Arrival { len, attempt, offered, .. } = *arrival;
        match (arrival.trust, arrival.claim) {
            (Trust::Lent, _) => {
                arrival.trust = Trust::Asked;
                peer.tell(Frame::Read { id, attempt });
            }
            (Trust::Certain, Some((key, rank))) => {
                if let Some(held) = &arrival.held {
                    self.receives[key].sink.absorb(0, held);
                }
                if offered {
                    // The send fails without this, so closing must see it delivered.
                    peer.owes_delivery |= peer.tell(Frame::Done { id });
                }
                self.remove_arrival(index, id);
                self.finish_receive(index, key, rank, len);
            }
            (Trust::Asked, _) | (Trust::Certain, None) => {}
        }
    }
}
