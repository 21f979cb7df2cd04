//! Finds out which links have something to read. One sleep covers all of them.

use std::io;
use std::time::Duration;

use crate::engine::{Engine, LinkId};

const WAKER: mio::Token = mio::Token(usize::MAX);

/// The operating system's poller, or the simulation's.
pub trait Poller {
    /// Tells `engine` which links have become readable, without waiting.
    fn report_ready(&mut self, engine: &mut Engine);
}

/// The operating system's poller.
pub struct SocketPoller {
    poll: mio::Poll,
    events: mio::Events,
}

impl SocketPoller {
    /// Also gives a waker that ends a wait, and the registry for the links.
    pub(super) fn new() -> io::Result<(Self, mio::Waker, mio::Registry)> {
        let poll = mio::Poll::new()?;
        let (waker, registry) =
            (mio::Waker::new(poll.registry(), WAKER)?, poll.registry().try_clone()?);
        Ok((Self { poll, events: mio::Events::with_capacity(256) }, waker, registry))
    }

    pub(super) fn wait(&mut self, limit: Option<Duration>) {
        // Only a signal handler interrupts it, and every caller looks again.
        if self.poll.poll(&mut self.events, limit).is_err() {
            self.events.clear();
        }
    }

    /// Passes on what the last wait found.
    pub(super) fn report(&mut self, engine: &mut Engine) {
        let readable = |event: &&mio::event::Event| {
            event.is_readable() || event.is_read_closed() || event.is_error()
        };
        for event in self.events.iter().filter(|event| event.token() != WAKER).filter(readable) {
            engine.handle_readable(LinkId(event.token().0));
        }
        self.events.clear();
    }
}

impl Poller for SocketPoller {
    fn report_ready(&mut self, engine: &mut Engine) {
        self.wait(Some(Duration::ZERO));
        self.report(engine);
    }
}
