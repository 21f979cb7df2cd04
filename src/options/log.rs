//! Prints the log, for programs that have no `tracing` subscriber of their own.

use std::io::Write;

use allfold_transport::log::{self, Level};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};

use super::text::Expected;

/// The least important events to print.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "they are tracing's levels")]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

impl LogLevel {
    /// Prints events to standard error from now on, whenever the program has no `tracing`
    /// subscriber. It is visible only for the `allfold` program, whose stores have no device.
    #[doc(hidden)]
    pub fn __start_printing(self) {
        let level = match self {
            Self::Error => Level::ERROR,
            Self::Warn => Level::WARN,
            Self::Info => Level::INFO,
            Self::Debug => Level::DEBUG,
            Self::Trace => Level::TRACE,
        };
        log::set_fallback(level, print);
    }

    pub(super) fn parse(text: &str) -> Result<Option<Self>, Expected> {
        Ok(Some(match text.to_lowercase().as_str() {
            "off" | "none" | "false" | "0" => return Ok(None),
            "error" => Self::Error,
            "warn" | "warning" => Self::Warn,
            "info" | "on" | "true" | "1" => Self::Info,
            "debug" => Self::Debug,
            "trace" => Self::Trace,
            _ => return Err("off, error, warn, info, debug or trace"),
        }))
    }
}

fn print(level: Level, module: &str, text: &str) {
    let mut time = String::new();
    let _ = SystemTime.format_time(&mut Writer::new(&mut time));
    // The text may come from a peer, and must not control the terminal.
    let line = format!("{time} {level:>5} {module}: {}\n", text.replace('\x1b', "\\x1b"));
    // One write keeps the line whole. There is nowhere to report its failure.
    let _ = std::io::stderr().write_all(line.as_bytes());
}
