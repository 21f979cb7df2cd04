//! A store for ranks that are threads of one process.

use std::fmt;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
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
    looking: Mutex<()>,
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

    fn write<T>(&self, write: impl FnOnce(&Table) -> T) -> T {
        let result = write(&self.0.table);
        drop(self.0.looking.lock());
        self.0.written.notify_all();
        result
    }
}

impl Store for MemoryStore {
    fn set(&self, key: &str, value: &[u8]) -> Result<()> {
        check_sizes(&[key], &[value])?;
        self.write(|table| table.set(key.as_bytes(), value))
    }

    fn get(&self, key: &str) -> Result<Option<Bytes>> {
        check_sizes(&[key], &[])?;
        Ok(self.0.table.get(key.as_bytes()))
    }

    fn wait(&self, keys: &[&str], timeout: Duration) -> Result<()> {
        check_sizes(keys, &[])?;
        let mut missing = keys.to_vec();
        let looking = self.0.looking.lock().unwrap_or_else(PoisonError::into_inner);
        drop(self.0.written.wait_timeout_while(looking, timeout, |()| {
            missing.retain(|key| !self.0.table.contains(key.as_bytes()));
            !missing.is_empty()
        }));
        wait_result(missing, timeout)
    }

    fn add(&self, key: &str, amount: i64) -> Result<i64> {
        check_sizes(&[key], &[])?;
        self.write(|table| table.add(key.as_bytes(), amount))
    }

    fn compare_set(&self, key: &str, expected: &[u8], desired: &[u8]) -> Result<Bytes> {
        check_sizes(&[key], &[expected, desired])?;
        self.write(|table| table.compare_set(key.as_bytes(), expected, desired))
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
