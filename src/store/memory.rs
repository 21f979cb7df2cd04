//! A store for ranks that are threads of one process.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;

use super::Store;
use super::rules::{check_sizes, wait_result};
use super::table::Table;
use crate::Result;

/// A store in this process's memory, of at most 1 GiB. Its clones share its contents.
#[derive(Clone, Default)]
pub struct MemoryStore(Arc<Shared>);

#[derive(Default)]
struct Shared {
    table: Table,
    /// A waiter holds this from its look at the table until it sleeps, and so misses no write.
    waiters: Mutex<Vec<Arc<Waiter>>>,
}

/// Woken only by a write to one of its keys, or each write would wake every rank.
struct Waiter {
    keys: HashSet<String>,
    written: Condvar,
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many keys it holds.
    pub fn len(&self) -> usize {
        self.0.table.len()
    }

    /// Whether it holds no key.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn waiters(&self) -> MutexGuard<'_, Vec<Arc<Waiter>>> {
        self.0.waiters.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write<T>(&self, key: &str, write: impl FnOnce(&Table) -> T) -> T {
        let result = write(&self.0.table);
        for waiter in self.waiters().iter().filter(|waiter| waiter.keys.contains(key)) {
            waiter.written.notify_one();
        }
        result
    }
}

impl Store for MemoryStore {
    fn set(&self, key: &str, value: &[u8]) -> Result<()> {
        check_sizes(&[key], &[value])?;
        self.write(key, |table| table.set(key.as_bytes(), value))
    }

    fn get(&self, key: &str) -> Result<Option<Bytes>> {
        check_sizes(&[key], &[])?;
        Ok(self.0.table.get(key.as_bytes()))
    }

    fn wait(&self, keys: &[&str], timeout: Duration) -> Result<()> {
        check_sizes(keys, &[])?;
        let mut missing = keys.to_vec();
        let keys = keys.iter().map(|&key| key.to_owned()).collect();
        let waiter = Arc::new(Waiter { keys, written: Condvar::new() });
        let mut waiters = self.waiters();
        waiters.push(waiter.clone());
        let woken = waiter.written.wait_timeout_while(waiters, timeout, |_| {
            missing.retain(|key| !self.0.table.contains(key.as_bytes()));
            !missing.is_empty()
        });
        woken.unwrap_or_else(PoisonError::into_inner).0.retain(|it| !Arc::ptr_eq(it, &waiter));
        wait_result(missing, timeout)
    }

    fn add(&self, key: &str, amount: i64) -> Result<i64> {
        check_sizes(&[key], &[])?;
        self.write(key, |table| table.add(key.as_bytes(), amount))
    }

    fn compare_set(&self, key: &str, expected: &[u8], desired: &[u8]) -> Result<Bytes> {
        check_sizes(&[key], &[expected, desired])?;
        self.write(key, |table| table.compare_set(key.as_bytes(), expected, desired))
    }

    fn delete(&self, key: &str) -> Result<bool> {
        check_sizes(&[key], &[])?;
        Ok(self.0.table.delete(key.as_bytes()))
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").field("len", &self.len()).finish()
    }
}
