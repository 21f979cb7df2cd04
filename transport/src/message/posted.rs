//! The receives that wait for one peer's messages, and what the peer is told about them.
//!
//! A peer that has run out of credit is *solicited*: it is told which slots have a receive, and may
//! answer each `Solicit` frame with one message.

use super::receives::ReceiveKey;
use super::slot_queue::SlotQueue;
use crate::frame::{Frame, Slot};
use crate::outputs::Outputs;
use crate::wire::Malformed;

/// A receive that waits for a message from this peer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Posted {
    pub receive: ReceiveKey,
    /// The peer's rank in the receive's group.
    pub rank: usize,
}

#[derive(Debug, Default)]
pub(super) struct PostedQueue {
    peer: usize,
    queue: SlotQueue<Posted>,
    /// How many of them take any tag.
    for_any_tag: usize,
    is_soliciting: bool,
    /// How many `Solicit` frames the peer may still answer.
    solicitations: u64,
}

impl PostedQueue {
    pub fn new(peer: usize) -> Self {
        Self { peer, ..Self::default() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    #[inline]
    pub fn is_soliciting(&self) -> bool {
        self.is_soliciting
    }

    pub fn iter(&self) -> impl Iterator<Item = (Slot, Posted)> {
        self.queue.iter()
    }

    #[inline]
    pub fn insert(&mut self, slot: Slot, order: u64, posted: Posted, out: &mut Outputs) {
        if self.is_soliciting && self.queue.first(slot).is_none() && !self.is_behind_any_tag(slot) {
            self.solicit(slot, out);
        }
        self.queue.insert(slot, order, posted);
        self.for_any_tag += usize::from(slot.is_for_any_tag());
    }

    #[inline]
    pub fn remove(&mut self, slot: Slot, order: u64, out: &mut Outputs) {
        if !self.queue.remove(slot, order) {
            return;
        }
        self.for_any_tag -= usize::from(slot.is_for_any_tag());
        if self.is_soliciting && self.queue.first(slot).is_none() {
            out.send(self.peer, Frame::Unsolicit { slot });
            if slot.is_for_any_tag() {
                self.solicit_where(|other| other.for_any_tag() == slot, out);
            }
        }
    }

    /// The oldest receive that a message of `slot` matches. One that `overtakes` matches none
    /// while that is a receive for any tag, which must first have the older messages.
    #[inline]
    pub fn first(&self, slot: Slot, overtakes: bool) -> Option<Posted> {
        let by_tag = self.queue.first(slot);
        if self.for_any_tag == 0 || slot.is_collective() {
            return by_tag.map(|(_, posted)| posted);
        }
        let both = by_tag.into_iter().chain(self.queue.first(slot.for_any_tag()));
        let oldest = both.min_by_key(|&(order, _)| order);
        oldest.filter(|_| !overtakes || oldest == by_tag).map(|(_, posted)| posted)
    }

    pub fn begin_soliciting(&mut self, out: &mut Outputs) {
        if !std::mem::replace(&mut self.is_soliciting, true) {
            self.solicit_where(|_| true, out);
        }
    }

    pub fn end_soliciting(&mut self) {
        self.is_soliciting = false;
    }

    /// The peer has answered a `Solicit` frame.
    pub fn handle_answer(&mut self) -> Result<(), Malformed> {
        let left = self.solicitations.checked_sub(1);
        self.solicitations = left.ok_or(Malformed("it sent a message unsolicited"))?;
        Ok(())
    }

    /// A message of `slot` has been taken, so the next receive needs another.
    #[inline]
    pub fn solicit_again(&mut self, slot: Slot, out: &mut Outputs) {
        if !self.is_soliciting {
            return;
        }
        if self.is_behind_any_tag(slot) {
            self.solicit(slot.for_any_tag(), out);
        } else if self.queue.first(slot).is_some() {
            self.solicit(slot, out);
        }
    }

    /// Whether a receive for any tag is posted in the group of this slot, which has one tag. That
    /// gets the messages in the order of their sending, which soliciting one tag as well would upset.
    #[inline]
    pub fn is_behind_any_tag(&self, slot: Slot) -> bool {
        self.for_any_tag > 0
            && !slot.is_collective()
            && !slot.is_for_any_tag()
            && self.queue.first(slot.for_any_tag()).is_some()
    }

    #[cold]
    fn solicit_where(&mut self, wanted: impl Fn(Slot) -> bool, out: &mut Outputs) {
        let all = self.queue.iter().map(|(slot, _)| slot);
        let mut slots: Vec<_> =
            all.filter(|&slot| wanted(slot) && !self.is_behind_any_tag(slot)).collect();
        slots.sort_unstable();
        slots.dedup();
        slots.into_iter().for_each(|slot| self.solicit(slot, out));
    }

    #[cold]
    fn solicit(&mut self, slot: Slot, out: &mut Outputs) {
        self.solicitations += 1;
        out.send(self.peer, Frame::Solicit { slot });
    }
}
