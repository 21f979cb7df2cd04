//! The files of a file store.
//!
//! ```text
//! format    a value, "allfold file store 1"
//! HASH      a key's value; HASH is the key's SHA-256 in lower-case hexadecimal
//! D.lock    locked by whoever uses a file whose name starts with the digit D
//! *.new     what one writer is writing, until it is renamed into place
//! ```
//!
//! A value's file holds its length, as a little-endian `u64`, and then its bytes.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use allfold_transport::sys::random;
use bytes::Bytes;
use sha2::{Digest, Sha256};

use crate::store::rules::MAX_VALUE;
use crate::store::{limit, poll, sys};

const FORMAT: &str = "allfold file store 1";
const HEADER: usize = size_of::<u64>();
/// A lock is held for one small write, so only a stopped process keeps it this long.
const LOCK_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Debug, Clone)]
pub(super) struct Directory(PathBuf);

impl Directory {
    pub fn open(path: &Path) -> io::Result<Self> {
        // The process may change its working directory later.
        let directory = Self(path::absolute(path)?);
        fs::create_dir_all(&directory.0)?;
        let entry = directory.lock_file("format")?;
        match entry.read()? {
            None => entry.write(FORMAT.as_bytes())?,
            Some(found) if found == FORMAT => {}
            Some(found) => {
                let found = String::from_utf8_lossy(&found);
                let why = format!("its format is {found:.40?}, but this allfold reads {FORMAT:?}");
                return Err(io::Error::other(why));
            }
        }
        Ok(directory)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn contains(&self, key: &str) -> io::Result<bool> {
        self.revalidate()?;
        fs::exists(self.0.join(file_name(key)))
    }

    /// An NFS client remembers for up to a minute which file a name leads to, or that it leads to
    /// none. Opening the directory makes it ask again. That also fails if the store has been removed.
    fn revalidate(&self) -> io::Result<()> {
        fs::read_dir(&self.0).map(drop)
    }

    pub fn lock(&self, key: &str) -> io::Result<Entry> {
        self.lock_file(&file_name(key))
    }

    fn lock_file(&self, name: &str) -> io::Result<Entry> {
        let path = self.0.join(&name[..1]).with_extension("lock");
        let lock = File::options().write(true).create(true).truncate(false).open(&path)?;
        let unlockable = |why: &dyn std::fmt::Display| {
            io::Error::other(format!("cannot lock {}: {why}", path.display()))
        };
        let timeout = limit::shorten(LOCK_TIMEOUT);
        let locked = poll::until(timeout, || sys::try_lock(&lock)).map_err(|error| {
            unlockable(&format_args!("{error}. The file system must be mounted with file locks"))
        })?;
        if !locked {
            return Err(unlockable(&format_args!("a process has held it for {timeout:?}")));
        }
        let entry = Entry { lock, path: self.0.join(name) };
        self.revalidate()?;
        Ok(entry)
    }
}

/// A hash is short, has one letter case, and cannot name another directory or a device.
fn file_name(key: &str) -> String {
    format!("{:x}", Sha256::digest(key))
}

/// A value's file, locked. Readers lock too, since Windows and NFS may not replace an open file.
pub(super) struct Entry {
    lock: File,
    path: PathBuf,
}

impl Entry {
    pub fn read(&self) -> io::Result<Option<Bytes>> {
        let Some(file) = unless_missing(File::open(&self.path))? else { return Ok(None) };
        let mut contents = Vec::new();
        file.take((HEADER + MAX_VALUE) as u64).read_to_end(&mut contents)?;
        match contents.split_first_chunk() {
            Some((&length, value)) if u64::from_le_bytes(length) == value.len() as u64 => {
                Ok(Some(Bytes::from(contents).slice(HEADER..)))
            }
            _ => Err(io::Error::other(format!("{} is damaged", self.path.display()))),
        }
    }

    pub fn write(&self, value: &[u8]) -> io::Result<()> {
        // With a shared name and locks that fail to exclude, a value could land under another key.
        let draft = self.path.with_file_name(format!("{:032x}.new", random()));
        let contents = [&(value.len() as u64).to_le_bytes(), value].concat();
        let written = File::create_new(&draft)?.write_all(&contents);
        written
            .and_then(|()| fs::rename(&draft, &self.path))
            .inspect_err(|_| drop(fs::remove_file(&draft)))
    }

    pub fn remove(&self) -> io::Result<bool> {
        Ok(unless_missing(fs::remove_file(&self.path))?.is_some())
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        // Closing would not be enough if another thread forked meanwhile: the child has a copy.
        let _ = sys::unlock(&self.lock);
    }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
