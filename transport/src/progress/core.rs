//! What the lock guards. It has no thread and no clock, so the simulation runs it as it is.

use std::sync::Arc;
use std::thread::Thread;
use std::time::Instant;

use super::poller::{Poller, SocketPoller};
use super::sharing::CoreSharing;
use super::yields::Yields;
use crate::EndpointInfo;
use crate::engine::Engine;

/// What posts an engine's transfers and acts on its events. It runs on whichever thread drives.
pub trait Scheduler: Send + 'static {
    /// Users' code, which must run without the lock.
    type Callback;
    /// What running a callback gives.
    type Returned;

    /// Takes all of the engine's events.
    fn handle_events(&mut self, engine: &mut Engine);

    /// Runs its timers, and says when to come back.
    fn handle_time(&mut self, engine: &mut Engine, now: Instant) -> Option<Instant>;

    /// Whether a request has finished since `handle_events` last ran.
    fn has_news(&self) -> bool;

    /// Whether any request is unfinished.
    fn is_busy(&self) -> bool;

    /// Whether `poll_callback` is worth calling. False once that has given `None`.
    fn has_callbacks(&self) -> bool;

    /// A callback that is due. `run_callback` and `handle_returned` follow.
    fn poll_callback(&mut self) -> Option<Self::Callback>;

    /// Runs without the lock, and does not unwind.
    fn run_callback(callback: Self::Callback) -> Self::Returned;

    /// A callback has returned.
    fn handle_returned(&mut self, engine: &mut Engine, returned: Self::Returned);
}

/// Starts to dial a peer, without blocking.
pub type Dial = Box<dyn Fn(Arc<EndpointInfo>) + Send>;

/// An engine, its scheduler, and the threads that wait on them.
pub struct Core<S, P = SocketPoller> {
    /// The protocol.
    pub engine: Engine,
    /// The engine's user.
    pub scheduler: S,
    /// Absent before the device has started, and after it has closed.
    pub dial: Option<Dial>,
    /// Absent while a thread sleeps in it.
    pub poller: Option<P>,
    pub(super) threads: Threads,
}

/// Which thread does what.
#[derive(Default)]
pub(super) struct Threads {
    /// A caller is driving.
    pub driven: bool,
    /// The callers that wait for the driver, or for the poller.
    pub parked: Vec<Thread>,
    /// The thread that sleeps in the poller has been told to wake.
    pub poller_woken: bool,
    pub sharing: CoreSharing,
    pub yields: Yields,
    pub background_driving: bool,
    /// The background thread sleeps until the driver leaves.
    pub background_dormant: bool,
    pub stopping: bool,
}

impl Threads {
    #[inline]
    pub fn unpark_all(&mut self) {
        while let Some(thread) = self.parked.pop() {
            thread.unpark();
        }
    }
}

impl<S: Scheduler, P: Poller> Core<S, P> {
    /// A core that cannot dial yet.
    pub fn new(engine: Engine, scheduler: S, poller: P) -> Self {
        let (poller, threads) = (Some(poller), Threads::default());
        Self { engine, scheduler, dial: None, poller, threads }
    }

    /// Each core has this many `ranks`, so spinning would only keep a peer from running.
    pub fn share_core(&mut self, ranks: usize) {
        self.threads.sharing.make_permanent();
        self.threads.yields.allow_turns(ranks);
    }

    /// Acts on the engine's events and dials. True if there were events.
    #[inline(always)]
    pub fn settle(&mut self) -> bool {
        (self.engine.has_events() || self.engine.has_dials() || self.scheduler.has_news())
            && self.act()
    }

    fn act(&mut self) -> bool {
        let eventful = self.engine.has_events() || self.scheduler.has_news();
        if eventful {
            self.scheduler.handle_events(&mut self.engine);
            self.threads.unpark_all();
        }
        while let Some(peer) = self.engine.poll_dial() {
            self.dial.as_ref().inspect(|dial| dial(peer));
        }
        eventful
    }

    /// Serves the peers that have work once, without waiting. True if anything happened.
    #[inline]
    pub fn step(&mut self) -> bool {
        self.engine.poll() | self.settle()
    }

    /// Writes the queued control frames. A caller must do so before it releases the lock.
    #[inline]
    pub fn flush(&mut self) {
        self.settle();
        self.engine.flush();
        self.settle();
    }

    /// Serves the links that no call waits on, and the timers.
    pub fn do_housekeeping(&mut self, now: Instant) {
        if let Some(poller) = &mut self.poller {
            poller.report_ready(&mut self.engine);
        }
        self.sweep();
        self.run_timers(now);
        self.settle();
    }

    /// `None` if there is work to do. Otherwise every link will wake the poller when it has news,
    /// and this gives the time of the next timer, if there is one.
    pub fn prepare_to_sleep(&mut self, now: impl FnOnce() -> Instant) -> Option<Option<Instant>> {
        if self.sweep() {
            return None;
        }
        let timer = self.run_timers(now());
        (!self.sweep() && self.engine.arm()).then_some(timer)
    }

    fn sweep(&mut self) -> bool {
        self.engine.sweep() | self.settle()
    }

    fn run_timers(&mut self, now: Instant) -> Option<Instant> {
        let scheduler = self.scheduler.handle_time(&mut self.engine, now);
        scheduler.into_iter().chain(self.engine.handle_time(now)).min()
    }

    /// Whether users' code is due to run.
    #[inline]
    pub(super) fn has_callbacks(&self) -> bool {
        self.scheduler.has_callbacks() || self.engine.has_logs()
    }
}
