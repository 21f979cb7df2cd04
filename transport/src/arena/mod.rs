//! Arenas: memory that all the ranks of a group on one host share, for their collectives.
//!
//! The ranks go through *rounds* together. In each, a rank publishes bytes in its own part, waits at
//! a barrier, and then reads what it needs from the others' parts.

mod group;
mod part;
#[cfg(test)]
mod tests;

use std::ops::{Index, IndexMut};

pub use self::group::Published;
pub(crate) use self::group::{Arena, Barrier};
use self::part::{MAX_CAPACITY, least_capacity};
use crate::outputs::GroupKey;

/// The bytes of all of one endpoint's parts, as long as the least capacity fits.
const BUDGET: usize = 1920 << 10;

/// One endpoint's arenas.
#[derive(Default)]
pub(crate) struct Arenas {
    /// By their groups' keys.
    all: Vec<Option<(GroupKey, Arena)>>,
    /// The groups in which this rank waits at the barrier.
    waiting: Vec<GroupKey>,
}

impl Arenas {
    /// The capacity that this endpoint can afford in a new group of `size` ranks. Each arena takes
    /// at most a third of what is left of the budget.
    pub fn affordable_capacity(&self, size: usize) -> usize {
        let left = BUDGET.saturating_sub(self.iter().map(|(_, arena)| arena.part_len()).sum());
        (1 << (left / 6).max(1).ilog2()).min(MAX_CAPACITY).max(least_capacity(size))
    }

    pub fn insert(&mut self, key: GroupKey, arena: Arena) {
        self.all.resize_with(self.all.len().max(key.index() + 1), || None);
        self.all[key.index()] = Some((key, arena));
    }

    #[inline]
    pub fn get(&self, key: GroupKey) -> Option<&Arena> {
        Some(&self.all.get(key.index())?.as_ref()?.1)
    }

    #[inline]
    fn get_mut(&mut self, key: GroupKey) -> Option<&mut Arena> {
        Some(&mut self.all.get_mut(key.index())?.as_mut()?.1)
    }

    pub fn handle_health_check(&mut self) {
        for place in 0..self.waiting.len() {
            let key = self.waiting[place];
            self[key].handle_health_check();
        }
    }

    pub fn remove(&mut self, key: GroupKey) {
        self.handle_group_ended(key);
        self.all.get_mut(key.index()).map(Option::take);
    }

    pub fn handle_group_ended(&mut self, key: GroupKey) {
        self.unlist_waiting(key);
        if let Some(arena) = self.get_mut(key) {
            arena.close_invitation();
        }
    }

    #[inline]
    pub fn waiting(&self) -> &[GroupKey] {
        &self.waiting
    }

    pub fn list_waiting(&mut self, key: GroupKey) {
        self.waiting.push(key);
    }

    pub fn unlist_waiting(&mut self, key: GroupKey) {
        self.waiting.retain(|&other| other != key);
    }

    pub fn iter(&self) -> impl Iterator<Item = (GroupKey, &Arena)> {
        self.all.iter().flatten().map(|(key, arena)| (*key, arena))
    }
}

impl Index<GroupKey> for Arenas {
    type Output = Arena;

    #[inline]
    fn index(&self, key: GroupKey) -> &Arena {
        self.get(key).expect("a group opens its arena before it uses it")
    }
}

impl IndexMut<GroupKey> for Arenas {
    #[inline]
    fn index_mut(&mut self, key: GroupKey) -> &mut Arena {
        self.get_mut(key).expect("a group opens its arena before it uses it")
    }
}
