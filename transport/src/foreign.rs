//! Users' code that runs while the engine holds their buffers: wakers, subscribers and reductions.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs users' code, and gives `None` if it panics. Unwinding through the engine would free buffers
/// that it still points to.
pub fn contain<T>(code: impl FnOnce() -> T) -> Option<T> {
    // Dropping the panic's value could panic again.
    catch_unwind(AssertUnwindSafe(code)).map_err(std::mem::forget).ok()
}

/// A `tracing` event, for code that runs under the engine's lock.
macro_rules! log {
    ($level:ident, $($event:tt)*) => {{
        $crate::foreign::contain(|| tracing::$level!($($event)*));
    }};
}
pub(crate) use log;
