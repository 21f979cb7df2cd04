//! Whether a driver takes turns on its core with another thread, which may be the peer that it
//! waits for. Spinning then only keeps that peer from running.

use std::time::{Duration, Instant};

/// How long a driver goes without spinning, once another thread has taken its core. It then spins
/// again to find out, which costs some tens of microseconds.
const NO_SPIN_TIME: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct CoreSharing {
    /// Ranks outnumber the host's cores.
    is_permanent: bool,
    until: Option<Instant>,
    should_sleep: bool,
}

impl CoreSharing {
    #[inline]
    pub fn is_shared(&self) -> bool {
        self.is_permanent || self.until.is_some()
    }

    pub fn make_permanent(&mut self) {
        self.is_permanent = true;
    }

    /// A yield has given the core to another thread.
    pub fn handle_preemption(&mut self, now: Instant) {
        (self.until, self.should_sleep) = (Some(now + NO_SPIN_TIME), true);
    }

    pub fn handle_time(&mut self, now: Instant) {
        self.until.take_if(|until| *until <= now);
    }

    /// True once after each preemption. The kernel is slow to move a thread that never sleeps off
    /// a shared core, but wakes a sleeping one on an idle core.
    pub fn take_sleep(&mut self) -> bool {
        std::mem::take(&mut self.should_sleep) && self.until.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_preemption_stops_the_spinning_for_a_while_and_asks_for_one_sleep() {
        let (mut sharing, now) = (CoreSharing::default(), Instant::now());
        assert!(!sharing.is_shared() && !sharing.take_sleep());
        sharing.handle_preemption(now);
        sharing.handle_time(now + NO_SPIN_TIME / 2);
        assert!(sharing.is_shared() && sharing.take_sleep() && !sharing.take_sleep());
        sharing.handle_time(now + NO_SPIN_TIME);
        assert!(!sharing.is_shared());
    }
}
