//! What every store does.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::Result;

/// A table of keys and values that every rank of a job can reach.
///
/// Each call but [`wait`](Self::wait) is atomic, and once it has returned every user of the store
/// sees its effect.
///
/// # Errors
///
/// allfold's stores refuse a key over 8 KiB or a value over 8 MiB with
/// [`Error::Limit`](crate::Error::Limit), and report their own failures as
/// [`Error::Store`](crate::Error::Store).
pub trait Store: Send + Sync {
    /// Stores `value` under `key`, in place of any earlier value.
    fn set(&self, key: &str, value: &[u8]) -> Result<()>;

    /// The value of `key`. It does not wait for a missing one.
    fn get(&self, key: &str) -> Result<Option<Bytes>>;

    /// Blocks until each of `keys` has been seen to exist. [`Duration::MAX`] is no limit.
    ///
    /// # Errors
    ///
    /// [`Error::StoreTimedOut`](crate::Error::StoreTimedOut) lists the keys still missing.
    fn wait(&self, keys: &[&str], timeout: Duration) -> Result<()>;

    /// Adds `amount` to the decimal number under `key`, and returns the sum. A missing key counts
    /// as 0.
    ///
    /// # Errors
    ///
    /// The value is not a number, or the sum overflows. The key is then unchanged.
    fn add(&self, key: &str, amount: i64) -> Result<i64>;

    /// Stores `desired` if `key` holds `expected`, or if it is missing and `expected` is empty.
    ///
    /// Returns what the key holds afterwards or, as PyTorch does, `expected` if it is still missing.
    fn compare_set(&self, key: &str, expected: &[u8], desired: &[u8]) -> Result<Bytes>;

    /// Removes `key`, and says whether it existed.
    fn delete(&self, key: &str) -> Result<bool>;

    /// This host's end of its route to the store, if the store is on a network.
    fn local_address(&self) -> Option<IpAddr> {
        None
    }

    /// Where this host reaches the store, if the store is on a network.
    fn server_address(&self) -> Option<IpAddr> {
        None
    }
}

macro_rules! forward_store {
    ($($pointer:ty),*) => {$(
        impl<S: Store + ?Sized> Store for $pointer {
            fn set(&self, key: &str, value: &[u8]) -> Result<()> {
                (**self).set(key, value)
            }

            fn get(&self, key: &str) -> Result<Option<Bytes>> {
                (**self).get(key)
            }

            fn wait(&self, keys: &[&str], timeout: Duration) -> Result<()> {
                (**self).wait(keys, timeout)
            }

            fn add(&self, key: &str, amount: i64) -> Result<i64> {
                (**self).add(key, amount)
            }

            fn compare_set(&self, key: &str, expected: &[u8], desired: &[u8]) -> Result<Bytes> {
                (**self).compare_set(key, expected, desired)
            }

            fn delete(&self, key: &str) -> Result<bool> {
                (**self).delete(key)
            }

            fn local_address(&self) -> Option<IpAddr> {
                (**self).local_address()
            }

            fn server_address(&self) -> Option<IpAddr> {
                (**self).server_address()
            }
        }
    )*};
}

forward_store!(&S, Box<S>, Arc<S>);
