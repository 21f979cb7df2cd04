//! Users' code: wakers, log subscribers, reduction functions and their destructors. None of it runs
//! under the engine's lock, and none of its panics unwinds through the library.

use std::ops::Deref;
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

/// A user's value whose destructor cannot unwind.
#[derive(Debug)]
pub struct Contained<T>(Option<T>);

impl<T> Contained<T> {
    /// Takes the value.
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T> Deref for Contained<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only `drop` takes it")
    }
}

impl<T> Drop for Contained<T> {
    fn drop(&mut self) {
        contain(|| drop(self.0.take()));
    }
}
