//! A store that counts its requests.

use std::net::IpAddr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use allfold::Result;
use allfold::store::{Bytes, Store, TcpStore};

pub struct Counted(TcpStore, AtomicUsize);

impl Counted {
    pub fn new(store: TcpStore) -> Self {
        Self(store, AtomicUsize::new(0))
    }

    pub fn requests(&self) -> usize {
        self.1.load(Relaxed)
    }

    fn count(&self) -> &TcpStore {
        self.1.fetch_add(1, Relaxed);
        &self.0
    }
}

impl Store for Counted {
    fn set(&self, key: &str, value: &[u8]) -> Result<()> {
        self.count().set(key, value)
    }

    fn get(&self, key: &str) -> Result<Option<Bytes>> {
        self.count().get(key)
    }

    fn wait(&self, keys: &[&str], timeout: Duration) -> Result<()> {
        self.count().wait(keys, timeout)
    }

    fn add(&self, key: &str, amount: i64) -> Result<i64> {
        self.count().add(key, amount)
    }

    fn compare_set(&self, key: &str, expected: &[u8], desired: &[u8]) -> Result<Bytes> {
        self.count().compare_set(key, expected, desired)
    }

    fn delete(&self, key: &str) -> Result<bool> {
        self.count().delete(key)
    }

    fn local_address(&self) -> Option<IpAddr> {
        self.0.local_address()
    }
}
