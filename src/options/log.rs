//! Prints `tracing` events, for programs that have no subscriber of their own.

use tracing::Level;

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
    /// Prints events to standard error from now on, unless the program has a `tracing` subscriber
    /// already. It is visible only for `allfold store`, which has no device to call it.
    #[doc(hidden)]
    pub fn __start_printing(self) {
        let level = match self {
            Self::Error => Level::ERROR,
            Self::Warn => Level::WARN,
            Self::Info => Level::INFO,
            Self::Debug => Level::DEBUG,
            Self::Trace => Level::TRACE,
        };
        // Reporting a failed write to the same stream would panic.
        let printer = tracing_subscriber::fmt().log_internal_errors(false);
        let _ =
            printer.with_max_level(level).with_ansi(false).with_writer(std::io::stderr).try_init();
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
