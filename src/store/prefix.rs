//! A store within a store.

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;

use super::Store;
use crate::{Error, Result};

/// A part of another store: `key` here is `prefix/key` there, as in PyTorch.
///
/// The prefix counts toward the other store's limit on a key's length.
#[derive(Debug, Clone)]
pub struct PrefixStore<S> {
    prefix: String,
    inner: S,
}

impl<S: Store> PrefixStore<S> {
    /// The part of `inner` under `prefix`.
    pub fn new(prefix: impl Into<String>, inner: S) -> Self {
        Self { prefix: prefix.into() + "/", inner }
    }

    fn inner_key(&self, key: &str) -> String {
        [&self.prefix, key].concat()
    }
}

impl<S: Store> Store for PrefixStore<S> {
    fn set(&self, key: &str, value: &[u8]) -> Result<()> {
        self.inner.set(&self.inner_key(key), value)
    }

    fn get(&self, key: &str) -> Result<Option<Bytes>> {
        self.inner.get(&self.inner_key(key))
    }

    fn wait(&self, keys: &[&str], timeout: Duration) -> Result<()> {
        let keys: Vec<_> = keys.iter().map(|key| self.inner_key(key)).collect();
        let keys: Vec<_> = keys.iter().map(String::as_str).collect();
        match self.inner.wait(&keys, timeout) {
            Err(Error::StoreTimedOut { keys, after }) => {
                let own = keys.iter().map(|key| key.strip_prefix(&self.prefix).unwrap_or(key));
                Err(Error::store_timed_out(own.map(str::to_owned).collect(), after))
            }
            other => other,
        }
    }

    fn add(&self, key: &str, amount: i64) -> Result<i64> {
        self.inner.add(&self.inner_key(key), amount)
    }

    fn compare_set(&self, key: &str, expected: &[u8], desired: &[u8]) -> Result<Bytes> {
        self.inner.compare_set(&self.inner_key(key), expected, desired)
    }

    fn delete(&self, key: &str) -> Result<bool> {
        self.inner.delete(&self.inner_key(key))
    }

    fn local_address(&self) -> Option<IpAddr> {
        self.inner.local_address()
    }

    fn server_address(&self) -> Option<IpAddr> {
        self.inner.server_address()
    }
}
