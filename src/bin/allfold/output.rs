//! Printing that survives a closed pipe. Each text is one write, so that ranks' lines do not mix.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use crate::Result;

/// Prints a line, and says whether anything still reads them.
pub fn print(text: impl Display) -> Result<bool> {
    match io::stdout().write_all(format!("{text}\n").as_bytes()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(format!("could not write to standard output: {error}").into()),
    }
}

pub fn warn(text: impl Display) {
    // There is nowhere left to report a failure.
    let _ = io::stderr().write_all(format!("allfold: {text}\n").as_bytes());
}
