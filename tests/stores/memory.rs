//! The stores that live in this process.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use allfold::store::{Bytes, MemoryStore, PrefixStore, Store};
use allfold::{Error, Result};

conformance!(plain, ((), MemoryStore::new()));
conformance!(prefixed, ((), PrefixStore::new("a", PrefixStore::new("b", MemoryStore::new()))));
conformance!(boxed, ((), Box::new(Arc::new(MemoryStore::new())) as Box<dyn Store>));

#[test]
fn prefixes_part_a_store_and_clones_share_one() {
    let store = MemoryStore::new();
    PrefixStore::new("left", store.clone()).set("key", b"1").unwrap();
    assert_eq!(PrefixStore::new("right", &store).get("key").unwrap(), None);
    assert_eq!(store.get("left/key").unwrap().unwrap(), "1");
    assert_eq!(store.len(), 1);
}

/// A store that a user could write, with only what allfold makes public.
#[derive(Default)]
struct OwnStore(Mutex<HashMap<String, Bytes>>);

impl Store for OwnStore {
    fn set(&self, key: &str, value: &[u8]) -> Result<()> {
        self.0.lock().unwrap().insert(key.into(), value.to_vec().into());
        Ok(())
    }

    fn get(&self, key: &str) -> Result<Option<Bytes>> {
        Ok(self.0.lock().unwrap().get(key).cloned())
    }

    fn wait(&self, keys: &[&str], timeout: Duration) -> Result<()> {
        let start = Instant::now();
        let mut missing: Vec<String> = keys.iter().map(|&key| key.into()).collect();
        loop {
            missing.retain(|key| !self.0.lock().unwrap().contains_key(key));
            if missing.is_empty() {
                return Ok(());
            } else if start.elapsed() >= timeout {
                return Err(Error::store_timed_out(missing, timeout));
            }
            thread::yield_now();
        }
    }

    fn add(&self, key: &str, amount: i64) -> Result<i64> {
        let mut values = self.0.lock().unwrap();
        let value = values.entry(key.into()).or_insert("0".into());
        let number = String::from_utf8_lossy(value).parse::<i64>().ok();
        let sum =
            number.and_then(|it| it.checked_add(amount)).ok_or(Error::store("own", "no sum"))?;
        *value = sum.to_string().into();
        Ok(sum)
    }

    fn compare_set(&self, key: &str, expected: &[u8], desired: &[u8]) -> Result<Bytes> {
        let mut values = self.0.lock().unwrap();
        if values.get(key).map_or(expected.is_empty(), |value| value == expected) {
            values.insert(key.into(), desired.to_vec().into());
        }
        Ok(values.get(key).cloned().unwrap_or(expected.to_vec().into()))
    }

    fn delete(&self, key: &str) -> Result<bool> {
        Ok(self.0.lock().unwrap().remove(key).is_some())
    }
}

// It sets no limit on sizes.
conformance!(own, ((), OwnStore::default()), only add_refuses_what_it_cannot_sum);
