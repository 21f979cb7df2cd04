//! The file store on two mounts of one NFS export, which cache as two hosts do. `.ci/nfs` makes them.

use std::env;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use allfold::Result;
use allfold::store::{FileStore, Store};
use bytes::Bytes;
use tempfile::{TempDir, tempdir_in};

/// One store, whose calls go to the two mounts in turn.
struct TwoHosts {
    hosts: [FileStore; 2],
    calls: AtomicUsize,
}

impl TwoHosts {
    fn new() -> (TempDir, Self) {
        let mounts = env::var_os("ALLFOLD_TEST_MOUNTS").expect("two mounts, as in a PATH");
        let mounts: [_; 2] = Vec::from_iter(env::split_paths(&mounts)).try_into().unwrap();
        let directory = tempdir_in(&mounts[0]).unwrap();
        let name = directory.path().file_name().unwrap();
        // The second host has already found the store missing.
        let paths = mounts.map(|mount| mount.join(name).join("store"));
        assert!(!paths[1].exists());
        let hosts = paths.map(|path| FileStore::open(path).unwrap());
        (directory, Self { hosts, calls: AtomicUsize::new(0) })
    }

    fn next(&self) -> &FileStore {
        &self.hosts[self.calls.fetch_add(1, Relaxed) % 2]
    }
}

impl Store for TwoHosts {
    fn set(&self, key: &str, value: &[u8]) -> Result<()> {
        self.next().set(key, value)
    }

    fn get(&self, key: &str) -> Result<Option<Bytes>> {
        self.next().get(key)
    }

    fn wait(&self, keys: &[&str], timeout: Duration) -> Result<()> {
        self.next().wait(keys, timeout)
    }

    fn add(&self, key: &str, amount: i64) -> Result<i64> {
        self.next().add(key, amount)
    }

    fn compare_set(&self, key: &str, expected: &[u8], desired: &[u8]) -> Result<Bytes> {
        self.next().compare_set(key, expected, desired)
    }

    fn delete(&self, key: &str) -> Result<bool> {
        self.next().delete(key)
    }
}

conformance!(
    #[ignore = "needs an NFS server"]
    in_turn,
    TwoHosts::new()
);

#[test]
#[ignore = "needs an NFS server"]
fn a_host_that_found_a_key_missing_sees_the_others_write() {
    let (_directory, TwoHosts { hosts: [one, other], .. }) = TwoHosts::new();
    // Making a lock file would refresh the cache by chance, so the later rounds find them all made.
    for round in 0..20 {
        let written_meanwhile = |name: &str| {
            let key = format!("{name} {round}");
            assert_eq!(one.get(&key).unwrap(), None);
            other.set(&key, b"1").unwrap();
            key
        };
        assert_eq!(one.get(&written_meanwhile("get")).unwrap().unwrap(), "1");
        assert_eq!(one.add(&written_meanwhile("add"), 1).unwrap(), 2);
        assert_eq!(one.compare_set(&written_meanwhile("swap"), b"", b"2").unwrap(), "1");
        assert!(one.delete(&written_meanwhile("delete")).unwrap());
        one.wait(&[&written_meanwhile("wait")], Duration::ZERO).unwrap();
    }
}
