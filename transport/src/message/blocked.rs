//! The sends to one peer that wait for credit, by their serial numbers.

use std::collections::BTreeSet;

use super::slot_queue::SlotQueue;
use crate::frame::Slot;
use crate::wire::Malformed;

/// The most slots that a peer may have solicited at once. Each stands for a receive that it holds.
const MAX_SOLICITED: usize = 1 << 22;

#[derive(Debug, Default)]
pub(super) struct Blocked {
    oldest_first: BTreeSet<u64>,
    /// A tagged message is here twice: also under its group's slot for any tag.
    by_slot: SlotQueue<()>,
    /// Tagged messages that have gone ahead of blocked ones, under their group's slot for any tag.
    overtaking: SlotQueue<()>,
    total_price: u64,
    /// Slots that the peer has a receive for, and that have no send yet.
    solicited: BTreeSet<Slot>,
}

impl Blocked {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.oldest_first.is_empty()
    }

    pub fn oldest(&self) -> Option<u64> {
        self.oldest_first.first().copied()
    }

    /// The oldest that a receive for `slot` matches.
    pub fn oldest_for(&self, slot: Slot) -> Option<u64> {
        self.by_slot.first(slot).map(|(serial, ())| serial)
    }

    pub fn total_price(&self) -> u64 {
        self.total_price
    }

    /// Whether a new send must queue. It may pass those of other groups and of other collectives.
    #[inline]
    pub fn holds_up(&self, slot: Slot) -> bool {
        !self.is_empty() && self.by_slot.first_within(slot.siblings()).is_some()
    }

    pub fn insert(&mut self, serial: u64, slot: Slot, price: u32) {
        self.oldest_first.insert(serial);
        slot.matched_by().for_each(|slot| self.by_slot.insert(slot, serial, ()));
        self.total_price += u64::from(price);
    }

    pub fn remove(&mut self, serial: u64, slot: Slot, price: u32) {
        self.oldest_first.remove(&serial);
        slot.matched_by().for_each(|slot| _ = self.by_slot.remove(slot, serial));
        self.total_price -= u64::from(price);
    }

    /// A send goes without credit. True if older tagged messages of its group stay behind.
    pub fn overtake(&mut self, serial: u64, slot: Slot) -> bool {
        let overtakes = !slot.is_collective() && self.has_older(serial, slot.for_any_tag());
        if overtakes {
            self.overtaking.insert(slot.for_any_tag(), serial, ());
        }
        overtakes
    }

    /// Forgets a send that has ended.
    pub fn forget_overtaking(&mut self, serial: u64, slot: Slot) {
        self.overtaking.remove(slot.for_any_tag(), serial);
    }

    /// A send of `slot`'s group that has overtaken others, none of which is blocked any more.
    pub fn poll_in_order(&mut self, slot: Slot) -> Option<u64> {
        let any = slot.for_any_tag();
        let (serial, ()) = self.overtaking.first(any).filter(|it| !self.has_older(it.0, any))?;
        self.overtaking.remove(any, serial).then_some(serial)
    }

    fn has_older(&self, serial: u64, slot: Slot) -> bool {
        self.oldest_for(slot).is_some_and(|oldest| oldest < serial)
    }

    pub fn check_room_to_solicit(&self) -> Result<(), Malformed> {
        match self.solicited.len() {
            MAX_SOLICITED.. => Err(Malformed("it solicited too many messages at once")),
            _ => Ok(()),
        }
    }

    pub fn solicit(&mut self, slot: Slot) {
        self.solicited.insert(slot);
    }

    pub fn unsolicit(&mut self, slot: Slot) {
        self.solicited.remove(&slot);
    }

    pub fn unsolicit_all(&mut self) {
        self.solicited.clear();
    }

    /// Takes a solicited slot that a new send of `slot` answers.
    pub fn take_solicited(&mut self, slot: Slot) -> Option<Slot> {
        slot.matched_by().find(|slot| self.solicited.remove(slot))
    }
}
