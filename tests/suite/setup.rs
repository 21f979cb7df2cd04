//! The ways to make a context.

use std::collections::HashMap;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use allfold::store::{Bytes, MemoryStore, Store};
use allfold::{Context, Error, Options, Pending, Request, Result, Scope, TcpDevice, Transport};

use crate::support::{assert_receives, assert_says, assert_works};
use crate::world::{Latch, options, threads};

on_both_links!(from_an_all_gather, through_a_users_store, one_device_serves_two_worlds);

fn device(link: Transport) -> TcpDevice {
    TcpDevice::new(&options(link)).unwrap()
}

#[test]
fn handles_cross_threads() {
    fn shared<T: Send + Sync>() {}
    let _ = [
        shared::<Context>,
        shared::<TcpDevice>,
        shared::<Error>,
        shared::<Pending<Vec<f32>>>,
        shared::<Request>,
        shared::<Scope>,
    ];
    let context = Context::from_options(&Options::default()).unwrap();
    let moved = context.clone();
    std::thread::spawn(move || moved.send(b"hello", 0, 0).unwrap()).join().unwrap();
    assert_receives(&context, 0, 0, b"hello");
}

fn from_an_all_gather(link: Transport) {
    let (records, all_in) = (Mutex::new(vec![Vec::new(); 3]), Latch::new(3));
    threads(3, |rank| {
        let context = Context::from_all_gather(&device(link), rank, 3, |own| {
            records.lock().unwrap()[rank] = own.to_vec();
            all_in.meet();
            Ok(records.lock().unwrap().clone())
        });
        assert_works(&context.unwrap());
    });
    let failing =
        Context::from_all_gather(&device(link), 0, 2, |_| Err(Error::store("MPI", "it broke")));
    assert_says(failing, "it broke");
}

#[derive(Default)]
struct OwnStore(Mutex<HashMap<String, Bytes>>, Condvar);

impl OwnStore {
    fn change<T>(&self, change: impl FnOnce(&mut HashMap<String, Bytes>) -> T) -> Result<T> {
        let outcome = change(&mut self.0.lock().unwrap());
        self.1.notify_all();
        Ok(outcome)
    }
}

impl Store for OwnStore {
    fn set(&self, key: &str, value: &[u8]) -> Result<()> {
        self.change(|table| drop(table.insert(key.into(), value.to_vec().into())))
    }

    fn get(&self, key: &str) -> Result<Option<Bytes>> {
        Ok(self.0.lock().unwrap().get(key).cloned())
    }

    fn wait(&self, keys: &[&str], timeout: Duration) -> Result<()> {
        let missing = |table: &HashMap<String, _>| -> Vec<_> {
            keys.iter()
                .filter(|&&key| !table.contains_key(key))
                .map(|&key| key.to_owned())
                .collect()
        };
        let waited = self.1.wait_timeout_while(self.0.lock().unwrap(), timeout, |table| {
            !missing(table).is_empty()
        });
        let keys = missing(&waited.unwrap().0);
        if keys.is_empty() { Ok(()) } else { Err(Error::store_timed_out(keys, timeout)) }
    }

    fn add(&self, key: &str, amount: i64) -> Result<i64> {
        self.change(|table| {
            let sum = amount
                + table.get(key).map_or(0, |text| str::from_utf8(text).unwrap().parse().unwrap());
            table.insert(key.into(), sum.to_string().into());
            sum
        })
    }

    fn compare_set(&self, key: &str, expected: &[u8], desired: &[u8]) -> Result<Bytes> {
        self.change(|table| {
            if table.get(key).map_or(expected.is_empty(), |value| value == expected) {
                table.insert(key.into(), desired.to_vec().into());
            }
            table.get(key).cloned().unwrap_or_else(|| expected.to_vec().into())
        })
    }

    fn delete(&self, key: &str) -> Result<bool> {
        self.change(|table| table.remove(key).is_some())
    }
}

fn through_a_users_store(link: Transport) {
    let store = OwnStore::default();
    for size in [4, 2] {
        threads(size, |rank| {
            assert_works(&Context::connect(&store, &device(link), rank, size).unwrap())
        });
    }
}

fn one_device_serves_two_worlds(link: Transport) {
    let stores = [MemoryStore::new(), MemoryStore::new()];
    threads(3, |rank| {
        let device = device(link);
        let first = Context::connect(&stores[0], &device, rank, 3).unwrap();
        let second = Context::connect(&stores[1], &device, 2 - rank, 3).unwrap();
        drop(device);
        assert_works(&first);
        assert_works(&second);
        first.close().unwrap();
        assert_works(&second);
    });
}
