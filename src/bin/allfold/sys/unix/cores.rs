//! macOS lets no process choose its cores.

use std::io::{self, ErrorKind};

pub fn cores() -> io::Result<Vec<Vec<usize>>> {
    Err(io::Error::new(ErrorKind::Unsupported, "--bind works only on Linux and Windows"))
}

pub fn on_cpus<T>(_cpus: &[usize], _spawn: impl FnOnce() -> T) -> io::Result<T> {
    Err(ErrorKind::Unsupported.into())
}
