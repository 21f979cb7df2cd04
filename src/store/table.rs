//! Keys and values in memory, with a bound on their total size.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use dashmap::{DashMap, Entry};

use super::rules::{self, MAX_VALUE, check_limit};
use crate::{Error, Result};

const MAX_TOTAL: usize = 1 << 30;
/// Charged for each entry, so that empty ones are bounded too.
const ENTRY_OVERHEAD: usize = 128;

/// The contents of a memory store or of a TCP store's server.
#[derive(Debug, Default)]
pub(super) struct Table {
    values: DashMap<Bytes, Bytes>,
    total: AtomicUsize,
}

/// What an entry counts toward the total size.
pub(super) fn cost(key: &[u8], value_length: usize) -> usize {
    ENTRY_OVERHEAD + key.len() + value_length
}

impl Table {
    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn keys(&self) -> Vec<Bytes> {
        self.values.iter().map(|entry| entry.key().clone()).collect()
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        self.values.contains_key(key)
    }

    pub fn get(&self, key: &[u8]) -> Option<Bytes> {
        self.values.get(key).map(|value| value.clone())
    }

    pub fn set(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.replace(self.lock(key).0, &[value]).map(drop)
    }

    pub fn append(&self, key: &[u8], tail: &[u8]) -> Result<()> {
        let (entry, current) = self.lock(key);
        self.replace(entry, &[&current.unwrap_or_default(), tail]).map(drop)
    }

    pub fn add(&self, key: &[u8], amount: i64) -> Result<i64> {
        let (entry, current) = self.lock(key);
        let sum = rules::sum(current.as_deref(), amount)
            .map_err(|reason| Error::store("in memory", reason))?;
        self.replace(entry, &[sum.to_string().as_bytes()])?;
        Ok(sum)
    }

    pub fn compare_set(&self, key: &[u8], expected: &[u8], desired: &[u8]) -> Result<Bytes> {
        let (entry, current) = self.lock(key);
        if rules::is_expected(current.as_deref(), expected) {
            return self.replace(entry, &[desired]);
        }
        Ok(current.unwrap_or_else(|| Bytes::copy_from_slice(expected)))
    }

    pub fn delete(&self, key: &[u8]) -> bool {
        let removed = self.values.remove(key);
        removed.map(|(_, value)| self.refund(cost(key, value.len()))).is_some()
    }

    /// Keeps other threads from `key` for as long as the entry lives, and gives its value.
    fn lock(&self, key: &[u8]) -> (Entry<'_, Bytes, Bytes>, Option<Bytes>) {
        let entry = self.values.entry(Bytes::copy_from_slice(key));
        let current = match &entry {
            Entry::Occupied(occupied) => Some(occupied.get().clone()),
            Entry::Vacant(_) => None,
        };
        (entry, current)
    }

    /// Makes the joined `parts` the entry's value, if they fit.
    fn replace(&self, entry: Entry<'_, Bytes, Bytes>, parts: &[&[u8]]) -> Result<Bytes> {
        let length = parts.iter().map(|part| part.len()).sum();
        check_limit("a store value's length", length, MAX_VALUE)?;
        let freed = match &entry {
            Entry::Occupied(occupied) => cost(entry.key(), occupied.get().len()),
            Entry::Vacant(_) => 0,
        };
        self.charge(freed, cost(entry.key(), length))?;
        Ok(entry.insert(parts.concat().into()).clone())
    }

    pub fn refund(&self, freed: usize) {
        self.total.fetch_sub(freed, Relaxed);
    }

    pub fn charge(&self, freed: usize, taken: usize) -> Result<()> {
        let after = |total| total - freed + taken;
        let (Ok(before) | Err(before)) = self
            .total
            .fetch_update(Relaxed, Relaxed, |total| Some(after(total)).filter(|&t| t <= MAX_TOTAL));
        check_limit("the store's total size", after(before), MAX_TOTAL)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_refuses_growth_until_room_is_made() {
        let table = Table::default();
        table.charge(0, MAX_TOTAL - cost(b"a", 2)).unwrap();
        table.set(b"a", b"99").unwrap();
        table.set(b"a", b"99").unwrap();
        for refused in
            [table.set(b"b", b""), table.append(b"a", b"9"), table.add(b"a", 1).map(drop)]
        {
            assert!(matches!(refused, Err(Error::Limit { .. })), "{refused:?}");
        }
        assert_eq!((table.len(), table.get(b"a").unwrap()), (1, "99".into()));
        assert!(table.delete(b"a"));
        table.set(b"b", b"12").unwrap();
    }
}
