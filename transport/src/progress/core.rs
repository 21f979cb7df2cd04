//! What the lock guards.

use std::sync::Arc;
use std::task::Waker;
use std::thread::Thread;
use std::time::Instant;

use super::sleep::Poller;
use super::yields::Yields;
use crate::EndpointInfo;
use crate::engine::Engine;

/// What posts an engine's transfers and acts on its events. It runs on whichever thread drives.
pub trait Scheduler: Send + 'static {
    /// Takes all of the engine's events. Adds to `wakers` those of the requests that finish.
    fn handle_events(&mut self, engine: &mut Engine, wakers: &mut Vec<Waker>);

    /// Runs its timers, and says when to come back.
    fn handle_time(&mut self, engine: &mut Engine, now: Instant) -> Option<Instant>;

    /// Whether a request has finished since `handle_events` last ran.
    fn has_news(&self) -> bool;

    /// Whether any request is unfinished.
    fn is_busy(&self) -> bool;
}

type Dial = Box<dyn Fn(Arc<EndpointInfo>) + Send>;

/// An engine, its scheduler, and the threads that wait on them.
pub struct Core<S> {
    /// The protocol.
    pub engine: Engine,
    /// Its user.
    pub scheduler: S,
    /// Ranks outnumber this host's cores, so spinning only keeps a peer from running.
    pub crowded: bool,
    /// The last yield gave the core away, though there should be cores enough.
    pub(super) shares_core: bool,
    pub(super) yields: Yields,
    pub(crate) dial: Option<Dial>,
    /// Gone while a thread sleeps in it.
    pub(super) poller: Option<Poller>,
    pub(super) alarm_rung: bool,
    /// A caller is driving.
    pub(super) driven: bool,
    /// The callers that wait for it, or for the poller.
    pub(super) parked: Vec<Thread>,
    pub(super) wakers: Vec<Waker>,
    pub(super) background_driving: bool,
    /// The background thread sleeps until the driver leaves.
    pub(super) background_dormant: bool,
    pub(super) stopping: bool,
}

impl<S: Scheduler> Core<S> {
    pub(super) fn new(engine: Engine, scheduler: S, poller: Poller) -> Self {
        Self {
            engine,
            scheduler,
            crowded: false,
            shares_core: false,
            yields: Yields::default(),
            dial: None,
            poller: Some(poller),
            alarm_rung: false,
            driven: false,
            parked: Vec::new(),
            wakers: Vec::new(),
            background_driving: false,
            background_dormant: false,
            stopping: false,
        }
    }

    /// Acts on all that the engine has asked for. True if there were events.
    #[inline(always)]
    pub fn settle(&mut self) -> bool {
        (self.engine.has_events() || self.engine.has_dials() || self.scheduler.has_news())
            && self.act()
    }

    fn act(&mut self) -> bool {
        let eventful = self.engine.has_events() || self.scheduler.has_news();
        if eventful {
            self.scheduler.handle_events(&mut self.engine, &mut self.wakers);
            self.unpark_all();
        }
        while let Some(info) = self.engine.poll_dial() {
            self.dial.as_ref().inspect(|dial| dial(info));
        }
        eventful
    }

    #[inline]
    pub(super) fn unpark_all(&mut self) {
        while let Some(thread) = self.parked.pop() {
            thread.unpark();
        }
    }

    /// Serves the awaited links once, without waiting. True if anything happened.
    #[inline]
    pub fn step(&mut self) -> bool {
        self.engine.poll() | self.settle()
    }

    /// Runs all timers, and says when the next is due.
    pub(super) fn run_timers(&mut self, now: Instant) -> Option<Instant> {
        let scheduler = self.scheduler.handle_time(&mut self.engine, now);
        scheduler.into_iter().chain(self.engine.handle_time(now)).min()
    }

    /// Does what waiting for one's own links would neglect: the other links, and the timers.
    pub fn do_chores(&mut self, now: Instant) {
        if let Some(poller) = &mut self.poller {
            poller.wait(Some(std::time::Duration::ZERO));
            poller.report(&mut self.engine);
        }
        self.engine.sweep();
        self.settle();
        self.run_timers(now);
        self.settle();
    }
}
