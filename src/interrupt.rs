//! Lets Ctrl-C end a thread's waits, for Python, whose signal handlers run only when it asks for them.
//!
//! The check belongs to the thread, so that it reaches every wait in a call: those of a store too.

use std::cell::Cell;
use std::time::Duration;

use crate::{Error, Operation, Result};

/// How long a wait lasts before it checks, and between checks. A short wait never checks, so a call
/// that is interrupted can still clear up.
pub(crate) const SLICE: Duration = Duration::from_millis(100);

thread_local! {
    static CHECK: Cell<Option<fn() -> bool>> = const { Cell::new(None) };
}

/// Runs `call`, whose waits fail with [`Error::Cancelled`] once `is_interrupted` says so. It is called
/// on this thread and without the library's locks. Once true, it must stay true until `call` returns.
#[doc(hidden)]
#[inline]
pub fn __interruptible<T>(is_interrupted: fn() -> bool, call: impl FnOnce() -> T) -> T {
    struct Restore(Option<fn() -> bool>);

    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            CHECK.set(self.0);
        }
    }

    let _outer = Restore(CHECK.replace(Some(is_interrupted)));
    call()
}

#[inline]
pub(crate) fn is_possible() -> bool {
    CHECK.get().is_some()
}

pub(crate) fn is_due() -> bool {
    CHECK.get().is_some_and(|is_interrupted| is_interrupted())
}

pub(crate) fn check(operation: Operation) -> Result<()> {
    if is_due() { Err(Error::Cancelled { operation }) } else { Ok(()) }
}
