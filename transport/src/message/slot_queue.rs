//! Finds the oldest receive or message of a slot, however many others there are.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::frame::Slot;

/// An entry's slot, and its place in the order of that slot.
type Key = (Slot, u64);

#[derive(Debug)]
pub(super) struct SlotQueue<T> {
    /// Usually there is only one entry, and then the tree is never touched.
    newest: Option<(Key, T)>,
    others: BTreeMap<Key, T>,
}

impl<T> Default for SlotQueue<T> {
    fn default() -> Self {
        Self { newest: None, others: BTreeMap::new() }
    }
}

impl<T: Copy> SlotQueue<T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.newest.is_none() && self.others.is_empty()
    }

    #[inline]
    pub fn insert(&mut self, slot: Slot, order: u64, value: T) {
        if let Some((key, value)) = self.newest.replace(((slot, order), value)) {
            self.others.insert(key, value);
        }
    }

    /// True if the entry was there.
    #[inline]
    pub fn remove(&mut self, slot: Slot, order: u64) -> bool {
        self.newest.take_if(|(key, _)| *key == (slot, order)).is_some()
            || self.others.remove(&(slot, order)).is_some()
    }

    /// The order and value of the oldest entry of `slot`.
    #[inline]
    pub fn first(&self, slot: Slot) -> Option<(u64, T)> {
        if self.others.is_empty() {
            let ((of, order), value) = self.newest?;
            return (of == slot).then_some((order, value));
        }
        self.first_within(slot..=slot)
    }

    /// The same for the lowest of these slots that has an entry.
    pub fn first_within(&self, slots: RangeInclusive<Slot>) -> Option<(u64, T)> {
        let newest = self.newest.filter(|((slot, _), _)| slots.contains(slot));
        // With no upper bound, the tree is searched only once.
        let other = self.others.range((*slots.start(), 0)..).next();
        let other = other.filter(|((slot, _), _)| slot <= slots.end());
        let entries = other.map(|(&key, &value)| (key, value)).into_iter().chain(newest);
        entries.min_by_key(|&(key, _)| key).map(|((_, order), value)| (order, value))
    }

    /// Every entry's slot and value.
    pub fn iter(&self) -> impl Iterator<Item = (Slot, T)> {
        let entries = self.others.iter().map(|(&key, &value)| (key, value)).chain(self.newest);
        entries.map(|((slot, _), value)| (slot, value))
    }
}
