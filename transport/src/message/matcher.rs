//! The receiving side of one peer's messages: posted receives, unexpected messages, and the
//! messages that are on their way to a receive.

use std::collections::BTreeMap;

use super::credit::{self, Account};
use super::pool::Pool;
use super::posted::{Posted, PostedQueue};
use super::unexpected::{Entry, Unexpected};
use super::zero_copy::CommitState;
use crate::Sink;
use crate::frame::{CallId, Envelope, Frame, Label, Slot};
use crate::outputs::{Action, Outputs};
use crate::payload::{Destination, SinkCursor};
use crate::wire::Malformed;

/// A receive has all `len` bytes of its message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Delivery {
    pub posted: Posted,
    pub tag: u32,
    pub len: usize,
}

/// How a message came.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Arrival {
    /// Its bytes follow its header.
    Eager { zero_copy: bool },
    /// Its bytes wait at the sender.
    Rendezvous { solicited: bool, overtakes: bool },
}

/// A message that has begun to arrive, until a receive has all of it. [`credit::RECORD`] pays for
/// this and for its entries in `Unexpected`.
#[derive(Debug)]
struct Inbound {
    envelope: Envelope,
    len: usize,
    /// Its place among the messages of all peers.
    order: u64,
    overtakes: bool,
    is_eager: bool,
    /// The credit that it holds.
    price: u32,
    /// How much is here: in `buffer` if there is one, and else in the receive's.
    filled: usize,
    buffer: Option<Vec<u8>>,
    /// How many times it has been cleared to send.
    attempt: u64,
    commit: CommitState,
}

impl Inbound {
    fn entry(&self, id: u64) -> Entry {
        Entry { slot: self.envelope.slot, id, order: self.order, overtakes: self.overtakes }
    }
}

#[derive(Debug)]
struct Match {
    posted: Posted,
    cursor: SinkCursor,
}

#[derive(Debug)]
pub(crate) struct Matcher {
    peer: usize,
    posted: PostedQueue,
    /// The messages that have neither a receive nor a claim.
    unexpected: Unexpected,
    /// All unreceived messages, by id.
    inbound: BTreeMap<u64, Inbound>,
    /// The receives of those that have one.
    matches: BTreeMap<u64, Match>,
    /// For those that are claimed, the number that a receive must bring.
    claims: BTreeMap<u64, u64>,
    next_id: u64,
    /// The message whose payload is being read. Nobody wants the payload if there is none.
    reading: Option<u64>,
    account: Account,
    received: u64,
}

/// Matching.
impl Matcher {
    pub fn new(peer: usize) -> Self {
        Self {
            peer,
            posted: PostedQueue::new(peer),
            unexpected: Unexpected::default(),
            inbound: BTreeMap::new(),
            matches: BTreeMap::new(),
            claims: BTreeMap::new(),
            next_id: 0,
            reading: None,
            account: Account::new(peer),
            received: 0,
        }
    }

    /// Starts afresh for a new link, and drops the messages of the old one. No receive is posted.
    pub fn restart(&mut self, pool: &mut Pool, out: &mut Outputs) {
        self.discard_where(|_, _| true, pool, out);
        *self = Self { received: self.received, ..Self::new(self.peer) };
    }

    /// Whether a receive waits for a frame from the peer.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        !self.posted.is_empty() || !self.matches.is_empty()
    }

    #[inline]
    pub fn has_unexpected_collectives(&self) -> bool {
        self.unexpected.has_collectives()
    }

    /// Bytes of the messages that have been delivered.
    pub fn received(&self) -> u64 {
        self.received
    }

    /// The place in the order, and the id, of the unexpected message that a new receive for `slot` gets.
    #[inline]
    pub fn peek(&self, slot: Slot) -> Option<(u64, u64)> {
        self.unexpected.first(slot).filter(|_| !self.posted.is_behind_any_tag(slot))
    }

    /// The label of an unexpected message of this call.
    pub fn peek_label(&self, group: u64, call: CallId) -> Option<Label> {
        Some(self.inbound[&self.unexpected.find_of_call(group, call)?].envelope.label)
    }

    /// The envelope and length of message `id`, if it is unexpected.
    pub fn unexpected(&self, id: u64) -> Option<(Envelope, usize)> {
        let inbound = self.inbound.get(&id).filter(|_| !self.matches.contains_key(&id))?;
        Some((inbound.envelope, inbound.len))
    }

    /// Lists a receive for which `peek` has found no message.
    #[inline]
    pub fn post(&mut self, slot: Slot, order: u64, posted: Posted, out: &mut Outputs) {
        self.posted.insert(slot, order, posted, out);
    }

    #[inline]
    pub fn unpost(&mut self, slot: Slot, order: u64, out: &mut Outputs) {
        self.posted.remove(slot, order, out);
        if slot.is_for_any_tag() {
            // They may have waited for this receive to go.
            let peer = self.peer;
            self.unexpected
                .overtaking()
                .for_each(|id| out.action(Action::FindReceive { peer, id }));
        }
    }

    /// The oldest receive that a message of `slot` would match.
    #[inline]
    pub fn posted_for(&self, slot: Slot) -> Option<Posted> {
        self.posted.first(slot, false)
    }

    /// The oldest receive that message `id` matches, if that is unexpected and has no claim.
    pub fn posted_for_message(&self, id: u64) -> Option<Posted> {
        let inbound = self.inbound.get(&id).filter(|_| !self.claims.contains_key(&id))?;
        let posted = self.posted.first(inbound.envelope.slot, inbound.overtakes);
        posted.filter(|_| !self.matches.contains_key(&id))
    }

    /// The posted receives of the groups that are `wanted`.
    pub fn posted_in(&self, wanted: impl Fn(u64) -> bool) -> Vec<Posted> {
        self.posted
            .iter()
            .filter(|(slot, _)| wanted(slot.group))
            .map(|(_, posted)| posted)
            .collect()
    }

    /// Records a message as unexpected, and gives its id.
    pub fn arrive(
        &mut self,
        envelope: Envelope,
        len: usize,
        arrival: Arrival,
        order: u64,
    ) -> Result<u64, Malformed> {
        let (id, mut commit) = (self.next_id, CommitState::default());
        let price = match arrival {
            Arrival::Eager { zero_copy } => {
                commit.handle_offer(zero_copy && len > 0);
                self.reading = Some(id);
                credit::price(len)
            }
            Arrival::Rendezvous { solicited: false, .. } => credit::RECORD,
            Arrival::Rendezvous { solicited: true, .. } => {
                self.posted.handle_answer().map(|()| 0)?
            }
        };
        if !self.account.allows(price) {
            return Err(Malformed("it sent more than its credit allows"));
        }
        self.account.hold(price);
        self.next_id += 1;
        let (is_eager, filled, buffer, attempt) =
            (matches!(arrival, Arrival::Eager { .. }), 0, None, 0);
        let overtakes = matches!(arrival, Arrival::Rendezvous { overtakes: true, .. });
        let inbound = Inbound {
            envelope,
            len,
            order,
            overtakes,
            is_eager,
            price,
            filled,
            buffer,
            attempt,
            commit,
        };
        self.unexpected.insert(inbound.entry(id));
        self.inbound.insert(id, inbound);
        Ok(id)
    }

    /// Message `id` no longer overtakes others, and takes a new place in the order.
    pub fn handle_in_order(&mut self, id: u64, order: u64) {
        let Some(inbound) = self.inbound.get_mut(&id) else { return };
        let was_listed = self.unexpected.remove(inbound.entry(id));
        (inbound.order, inbound.overtakes) = (order, false);
        if was_listed {
            self.unexpected.insert(inbound.entry(id));
        }
    }

    /// Keeps an unexpected message for the receive that brings the number `claim`.
    pub fn claim(&mut self, id: u64, claim: u64, out: &mut Outputs) {
        if let Some(inbound) = self.inbound.get(&id) {
            self.claims.insert(id, claim);
            self.unexpected.remove(inbound.entry(id));
            self.posted.solicit_again(inbound.envelope.slot, out);
        }
    }

    /// Whether message `id` has this claim, and no receive.
    pub fn is_claimed(&self, id: u64, claim: u64) -> bool {
        self.claims.get(&id) == Some(&claim) && !self.matches.contains_key(&id)
    }

    /// Lets any receive have message `id` again, if it has this claim.
    pub fn unclaim(&mut self, id: u64, claim: u64) {
        if self.claims.get(&id) != Some(&claim) {
            return;
        }
        self.claims.remove(&id);
        if let Some(inbound) = self.inbound.get(&id)
            && !self.matches.contains_key(&id)
        {
            self.unexpected.insert(inbound.entry(id));
        }
    }

    /// Gives an unexpected message to a receive that it fits, and that is no longer posted.
    pub fn pair(
        &mut self,
        id: u64,
        (posted, sink): (Posted, Sink),
        pool: &mut Pool,
        out: &mut Outputs,
    ) -> Option<Delivery> {
        let inbound = self.inbound.get_mut(&id)?;
        if !inbound.is_eager && inbound.len > 0 {
            inbound.attempt += 1;
            out.send(self.peer, Frame::ClearToSend { id, attempt: inbound.attempt });
        }
        if self.unexpected.remove(inbound.entry(id)) {
            self.posted.solicit_again(inbound.envelope.slot, out);
        }
        self.matches.insert(id, Match { posted, cursor: SinkCursor::new(sink) });
        self.review(id, pool, out)
    }

    /// Makes message `id` unexpected again, since its receive is cancelled.
    pub fn unpair(&mut self, id: u64, pool: &mut Pool, out: &mut Outputs) {
        let (Some(Match { mut cursor, .. }), Some(inbound)) =
            (self.matches.remove(&id), self.inbound.get_mut(&id))
        else {
            return;
        };
        if !inbound.is_eager {
            (inbound.filled, inbound.commit) = (0, CommitState::default());
            self.reading.take_if(|reading| *reading == id);
            out.send(self.peer, Frame::Halt { id });
        } else if inbound.buffer.is_none()
            && let Some(filled) = cursor.filled()
        {
            // A fold cannot be undone, but only a collective folds directly, and its group has ended.
            inbound.buffer.insert(pool.take_buffer(inbound.len)).extend_from_slice(filled);
        }
        if !self.claims.contains_key(&id) {
            self.unexpected.insert(inbound.entry(id));
        }
    }

    /// Forgets a message. Gives its receive, which must wait for another.
    pub fn discard(&mut self, id: u64, pool: &mut Pool, out: &mut Outputs) -> Option<Posted> {
        let inbound = self.forget(id)?;
        self.unexpected.remove(inbound.entry(id));
        self.reading.take_if(|reading| *reading == id);
        self.account.release(inbound.price, pool.budget(), out);
        inbound.buffer.into_iter().for_each(|buffer| pool.keep_buffer(buffer));
        self.matches.remove(&id).map(|matched| matched.posted)
    }

    /// Forgets the messages that are `unwanted`, given their group's id and whether they need
    /// nothing more from the peer. Gives their receives, in the order of the messages.
    pub fn discard_where(
        &mut self,
        unwanted: impl Fn(u64, bool) -> bool,
        pool: &mut Pool,
        out: &mut Outputs,
    ) -> Vec<Posted> {
        let is_whole = |it: &Inbound| it.is_eager && it.filled == it.len && it.commit.is_released();
        let all =
            self.inbound.iter().filter(|(_, it)| unwanted(it.envelope.slot.group, is_whole(it)));
        let ids: Vec<_> = all.map(|(&id, _)| id).collect();
        ids.into_iter().filter_map(|id| self.discard(id, pool, out)).collect()
    }
}

/// Payloads.
impl Matcher {
    /// Whether the peer's next message, if it is eager and has `len` bytes, can go straight to a
    /// receive that is not posted.
    #[inline]
    pub fn allows_express(&self, len: usize) -> bool {
        self.posted.is_empty()
            && self.inbound.is_empty()
            && !self.posted.is_soliciting()
            && self.has_credit_for(len)
    }

    #[inline]
    pub fn has_credit_for(&self, len: usize) -> bool {
        self.account.allows(credit::price(len))
    }

    /// An eager message, for which there is credit, has gone from the link to its receive in one
    /// step. It needs no record.
    #[inline]
    pub fn handle_direct(&mut self, slot: Slot, len: usize, pool: &mut Pool, out: &mut Outputs) {
        self.account.hold(credit::price(len));
        self.next_id += 1;
        self.delivered(len, credit::price(len), pool, out);
        self.posted.solicit_again(slot, out);
    }

    /// A `Chunk` frame's payload comes next.
    pub fn handle_chunk(
        &mut self,
        (id, attempt): (u64, u64),
        (offset, len): (usize, usize),
        zero_copy: bool,
    ) -> Result<(), Malformed> {
        let inbound = self.inbound.get_mut(&id);
        if id >= self.next_id || inbound.as_ref().is_some_and(|it| attempt > it.attempt) {
            return Err(Malformed("a chunk came before it was asked for"));
        }
        self.reading = None;
        if let Some(inbound) = inbound.filter(|it| it.attempt == attempt)
            && self.matches.contains_key(&id)
        {
            if inbound.is_eager || offset != inbound.filled || len > inbound.len - offset {
                return Err(Malformed("a chunk does not fit its message"));
            }
            inbound.commit.handle_offer(zero_copy && len > 0);
            self.reading = Some(id);
        }
        Ok(())
    }

    /// Where the next bytes of the payload go.
    pub fn destination(&mut self, pool: &mut Pool) -> Destination<'_> {
        let Some((id, inbound)) =
            self.reading.and_then(|id| Some((id, self.inbound.get_mut(&id)?)))
        else {
            return Destination::Discard;
        };
        // A cancelled receive must be able to give back the bytes that only it has.
        let is_expendable = !inbound.is_eager || inbound.envelope.slot.is_collective();
        let cursor = self.matches.get_mut(&id).map(|matched| &mut matched.cursor);
        let is_direct = |it: &&mut SinkCursor| is_expendable || it.can_keep(inbound.len);
        match cursor.filter(|it| inbound.buffer.is_none() && is_direct(it)) {
            Some(cursor) => Destination::Sink(cursor),
            None => Destination::Buffer(
                inbound.buffer.get_or_insert_with(|| pool.take_buffer(inbound.len)),
            ),
        }
    }

    /// `len` bytes have gone to the destination.
    pub fn handle_payload(
        &mut self,
        len: usize,
        pool: &mut Pool,
        out: &mut Outputs,
    ) -> Option<Delivery> {
        let id = self.reading?;
        self.inbound.get_mut(&id)?.filled += len;
        self.review(id, pool, out)
    }

    pub fn handle_commit(
        &mut self,
        (id, attempt): (u64, u64),
        pool: &mut Pool,
        out: &mut Outputs,
    ) -> Option<Delivery> {
        self.inbound.get_mut(&id).filter(|it| it.attempt == attempt)?.commit.handle_commit();
        self.review(id, pool, out)
    }

    /// Takes the next step with a message that may have all its bytes.
    fn review(&mut self, id: u64, pool: &mut Pool, out: &mut Outputs) -> Option<Delivery> {
        let inbound = self.inbound.get_mut(&id).filter(|it| it.filled == it.len)?;
        if let Some(frame) = inbound.commit.handle_read(id, inbound.attempt) {
            out.send(self.peer, frame);
        }
        if !inbound.commit.is_released() {
            return None;
        }
        let Match { posted, mut cursor } = self.matches.remove(&id)?;
        let Inbound { envelope, len, is_eager, price, buffer, .. } = self.forget(id)?;
        if let Some(buffer) = buffer {
            cursor.absorb(&buffer);
            pool.keep_buffer(buffer);
        }
        if !is_eager {
            out.send(self.peer, Frame::Ack { id });
        }
        self.delivered(len, price, pool, out);
        Some(Delivery { posted, tag: envelope.slot.tag, len })
    }

    fn forget(&mut self, id: u64) -> Option<Inbound> {
        self.claims.remove(&id);
        self.inbound.remove(&id)
    }

    /// Every way of receiving a message ends here.
    #[inline]
    fn delivered(&mut self, len: usize, price: u32, pool: &mut Pool, out: &mut Outputs) {
        self.received += len as u64;
        self.account.release(price, pool.budget(), out);
    }
}

/// Credit.
impl Matcher {
    pub fn handle_linked(&mut self, pool: &mut Pool, out: &mut Outputs) {
        self.account.open(pool.budget(), out);
    }

    pub fn handle_lost(&mut self, pool: &mut Pool, out: &mut Outputs) {
        self.posted.end_soliciting();
        self.account.close(pool.budget(), out);
    }

    /// The credit for the next header to carry.
    #[inline]
    pub fn take_repayment(&mut self) -> u16 {
        self.account.take_repayment()
    }

    /// A peer that cannot have more credit is told of each posted receive instead, until it has no
    /// send left that waits for credit. So no number of unreceived messages holds up a later one.
    pub fn handle_credit_request(
        &mut self,
        least: u32,
        most: u32,
        pool: &mut Pool,
        out: &mut Outputs,
    ) {
        let is_met = self.account.handle_request((least, most), pool.budget(), out);
        if least == 0 {
            self.posted.end_soliciting();
        } else if !is_met {
            self.posted.begin_soliciting(out);
        }
    }

    /// Meets the peer's request for credit, if that can be done now.
    pub fn answer_credit_request(&mut self, pool: &mut Pool, out: &mut Outputs) -> bool {
        self.account.answer(pool.budget(), out)
    }

    pub fn recall_credit(&mut self, pool: &mut Pool, out: &mut Outputs) {
        self.account.recall(pool.budget(), out);
    }

    pub fn handle_credit_return(
        &mut self,
        amount: u32,
        pool: &mut Pool,
        out: &mut Outputs,
    ) -> Result<(), Malformed> {
        self.account.handle_return(amount, pool.budget(), out)
    }
}
