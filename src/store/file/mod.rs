//! A store in a shared directory.

mod directory;

use std::io;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;

use super::rules::{self, check_sizes};
use super::{Store, poll};
use crate::{Error, Result};
use directory::{Directory, Entry};

/// A store in a directory that every rank can reach, on a file system that has file locks.
///
/// Any number of processes may write at once, and one that is killed midway leaves the old value
/// or the new. Keys outlive the job, until they or the directory are deleted.
#[derive(Debug, Clone)]
pub struct FileStore {
    directory: Directory,
}

impl FileStore {
    /// Opens the store in `directory`, and makes both if they do not exist.
    ///
    /// # Errors
    ///
    /// [`Error::Store`] if the directory cannot be used, or holds a store of another format.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self> {
        let path = directory.as_ref();
        Ok(Self { directory: Directory::open(path).map_err(|error| failure(path, &error))? })
    }

    /// Runs `change` while no other thread or process can touch `key`.
    fn locked<T>(
        &self,
        key: &str,
        values: &[&[u8]],
        change: impl FnOnce(&Entry) -> io::Result<T>,
    ) -> Result<T> {
        check_sizes(&[key], values)?;
        let changed = self.directory.lock(key).and_then(|entry| change(&entry));
        changed.map_err(|error| failure(self.directory.path(), &error))
    }
}

fn failure(path: &Path, error: &io::Error) -> Error {
    Error::store(format_args!("file://{}", path.display()), error)
}

impl Store for FileStore {
    fn set(&self, key: &str, value: &[u8]) -> Result<()> {
        self.locked(key, &[value], |entry| entry.write(value))
    }

    fn get(&self, key: &str) -> Result<Option<Bytes>> {
        self.locked(key, &[], Entry::read)
    }

    fn wait(&self, keys: &[&str], timeout: Duration) -> Result<()> {
        poll::wait(keys, timeout, |key| {
            self.directory.contains(key).map_err(|error| failure(self.directory.path(), &error))
        })
    }

    fn add(&self, key: &str, amount: i64) -> Result<i64> {
        self.locked(key, &[], |entry| {
            let sum = rules::sum(entry.read()?.as_deref(), amount).map_err(io::Error::other)?;
            entry.write(sum.to_string().as_bytes())?;
            Ok(sum)
        })
    }

    fn compare_set(&self, key: &str, expected: &[u8], desired: &[u8]) -> Result<Bytes> {
        self.locked(key, &[expected, desired], |entry| {
            let current = entry.read()?;
            if rules::is_expected(current.as_deref(), expected) {
                return entry.write(desired).map(|()| Bytes::copy_from_slice(desired));
            }
            Ok(current.unwrap_or_else(|| Bytes::copy_from_slice(expected)))
        })
    }

    fn delete(&self, key: &str) -> Result<bool> {
        self.locked(key, &[], Entry::remove)
    }
}
