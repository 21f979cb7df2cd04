//! Time limits that may be unlimited.

use std::time::{Duration, Instant};

/// A time limit and its start. Unlike an `Instant`, it cannot overflow.
#[derive(Debug, Clone, Copy)]
pub(super) struct Deadline {
    start: Instant,
    pub limit: Duration,
}

impl Deadline {
    pub fn after(limit: Duration) -> Self {
        Self { start: Instant::now(), limit }
    }

    pub fn left(&self) -> Duration {
        self.limit.saturating_sub(self.start.elapsed())
    }

    pub fn has_passed(&self) -> bool {
        self.left().is_zero()
    }

    /// How long ago it passed.
    pub fn overrun(&self) -> Duration {
        self.start.elapsed().saturating_sub(self.limit)
    }
}
