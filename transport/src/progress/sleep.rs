//! One sleep covers every link.

use std::io;
use std::time::{Duration, Instant};

use super::{Guard, Scheduler};
use crate::engine::{Engine, StreamId};

const ALARM: mio::Token = mio::Token(usize::MAX);

pub(super) struct Poller {
    poll: mio::Poll,
    events: mio::Events,
}

impl Poller {
    pub fn new() -> io::Result<(Self, mio::Waker, mio::Registry)> {
        let poll = mio::Poll::new()?;
        let (alarm, registry) =
            (mio::Waker::new(poll.registry(), ALARM)?, poll.registry().try_clone()?);
        Ok((Self { poll, events: mio::Events::with_capacity(256) }, alarm, registry))
    }

    pub fn wait(&mut self, limit: Option<Duration>) {
        // Only a signal handler interrupts it, and every caller looks again.
        if self.poll.poll(&mut self.events, limit).is_err() {
            self.events.clear();
        }
    }

    pub fn report(&self, engine: &mut Engine) {
        let readable = |event: &&mio::event::Event| {
            event.is_readable() || event.is_read_closed() || event.is_error()
        };
        for event in self.events.iter().filter(|event| event.token() != ALARM).filter(readable) {
            engine.handle_readable(StreamId(event.token().0));
        }
    }
}

impl<S: Scheduler> Guard<'_, S> {
    /// Sleeps until a link or a timer needs attention, or until `limit`. Returns at once if there is
    /// work, or if another thread has the poller.
    pub(super) fn sleep(&mut self, limit: Option<Instant>) {
        if self.engine.sweep() | self.settle() {
            return;
        }
        let now = Instant::now();
        let wake_at = self.run_timers(now).into_iter().chain(limit).min();
        if self.engine.sweep() | self.settle() || !self.engine.arm() {
            return;
        }
        let Some(mut poller) = self.poller.take() else { return };
        self.alarm_rung = false;
        self.unlocked(|| poller.wait(wake_at.map(|at| at.saturating_duration_since(now))));
        let core = &mut **self;
        core.poller.insert(poller).report(&mut core.engine);
    }
}
