//! Our MPI library is loaded with `LD_PRELOAD`, so only Linux has it.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::Command;

pub fn own_file() -> io::Result<PathBuf> {
    Err(io::Error::new(ErrorKind::Unsupported, "allfold runs MPI programs only on Linux"))
}

pub fn exec(_command: &mut Command) -> io::Error {
    ErrorKind::Unsupported.into()
}

pub fn peer_pid(_descriptor: usize) -> Option<i32> {
    None
}
