//! A time limit on all the store calls that one thread makes.
//!
//! It belongs to the thread, so that it reaches allfold's stores through any store that wraps them.

use std::cell::Cell;
use std::time::{Duration, Instant};

thread_local! {
    static DEADLINE: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Until this is dropped, a store that does not answer by the deadline fails the call.
pub(crate) struct TimeLimit {
    outer: Option<Instant>,
}

impl TimeLimit {
    pub fn start(limit: Duration) -> Self {
        Self { outer: DEADLINE.replace(Instant::now().checked_add(limit)) }
    }
}

impl Drop for TimeLimit {
    fn drop(&mut self) {
        DEADLINE.set(self.outer);
    }
}

/// How long a call on this thread may take, if that is less than its `own` limit. It is never zero,
/// which sockets do not accept.
pub(super) fn shorten(own: Duration) -> Duration {
    let left = DEADLINE.get().map(|deadline| deadline.saturating_duration_since(Instant::now()));
    left.map_or(own, |left| own.min(left.max(Duration::from_millis(1))))
}
