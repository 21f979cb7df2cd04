//! Users' code that runs while the engine holds their buffers: wakers, subscribers and reductions.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs users' code, and gives `None` if it panics. Unwinding through the engine would free buffers
/// that it still points to.
pub fn contain<T>(code: impl FnOnce() -> T) -> Option<T> {
    let outcome = catch_unwind(AssertUnwindSafe(code));
    // Dropping the panic's value may panic again.
    outcome
        .map_err(|value| catch_unwind(AssertUnwindSafe(|| drop(value))).map_err(std::mem::forget))
        .ok()
}

/// A `tracing` event, for code that runs under the engine's lock.
macro_rules! log {
    ($level:ident, $($event:tt)*) => {{
        $crate::foreign::contain(|| tracing::$level!($($event)*));
    }};
}
pub(crate) use log;
