//! One peer's messages that have no receive, by slot and in the order that they were sent.

use std::collections::BTreeSet;

use super::slot_queue::SlotQueue;
use crate::frame::{CallId, Slot};

/// Where a message stands among the unexpected ones.
#[derive(Debug, Clone, Copy)]
pub(super) struct Entry {
    pub slot: Slot,
    pub id: u64,
    /// Its place among the messages of all peers.
    pub order: u64,
    /// It came ahead of older messages with other tags, so a receive for any tag cannot have it yet.
    pub overtakes: bool,
}

#[derive(Debug, Default)]
pub(super) struct Unexpected {
    /// Ordered by id. The value is `order`.
    by_slot: SlotQueue<u64>,
    /// The tagged messages again, under their group's slot for any tag. The value is the id.
    by_group: SlotQueue<u64>,
    /// The ids of those that are left out of `by_group`.
    overtaking: BTreeSet<u64>,
    of_collectives: usize,
}

impl Unexpected {
    pub fn insert(&mut self, Entry { slot, id, order, overtakes }: Entry) {
        self.by_slot.insert(slot, id, order);
        if slot.is_collective() {
            self.of_collectives += 1;
        } else if overtakes {
            self.overtaking.insert(id);
        } else {
            self.by_group.insert(slot.for_any_tag(), order, id);
        }
    }

    /// True if it was there.
    pub fn remove(&mut self, Entry { slot, id, order, overtakes }: Entry) -> bool {
        let was_listed = self.by_slot.remove(slot, id);
        if slot.is_collective() {
            self.of_collectives -= usize::from(was_listed);
        } else if overtakes {
            self.overtaking.remove(&id);
        } else {
            self.by_group.remove(slot.for_any_tag(), order);
        }
        was_listed
    }

    /// The order and id of the oldest message that a receive for `slot` matches.
    #[inline]
    pub fn first(&self, slot: Slot) -> Option<(u64, u64)> {
        match slot.is_for_any_tag() {
            true => self.by_group.first(slot),
            false => self.by_slot.first(slot).map(|(id, order)| (order, id)),
        }
    }

    pub fn overtaking(&self) -> impl Iterator<Item = u64> {
        self.overtaking.iter().copied()
    }

    #[inline]
    pub fn has_collectives(&self) -> bool {
        self.of_collectives > 0
    }

    /// The id of some message of a collective call.
    pub fn find_of_call(&self, group: u64, call: CallId) -> Option<u64> {
        self.has_collectives().then_some(())?;
        self.by_slot.first_within(Slot::of_call(group, call)).map(|(id, _)| id)
    }
}
