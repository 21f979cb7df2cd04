//! Printing that survives a closed pipe. Each text is one write, so that ranks' lines do not mix.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::Mutex;

pub use allfold::__status::list;

use crate::Result;

#[derive(Clone, Copy)]
pub enum Stream {
    Output,
    Error,
}

impl Stream {
    pub fn write(self, bytes: &[u8]) -> io::Result<()> {
        // Both streams may be one pipe, which takes a long write in pieces.
        static WRITING: Mutex<()> = Mutex::new(());
        let _writing = WRITING.lock();
        match self {
            Self::Output => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
            Self::Error => io::stderr().write_all(bytes),
        }
    }
}

/// Prints a line, and says whether anything still reads them.
pub fn print(text: impl Display) -> Result<bool> {
    match Stream::Output.write(format!("{text}\n").as_bytes()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(format!("could not write to standard output: {error}").into()),
    }
}

pub fn warn(text: impl Display) {
    // There is nowhere left to report a failure.
    let _ = Stream::Error.write(format!("allfold: {text}\n").as_bytes());
}
