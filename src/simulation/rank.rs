//! One process: the real engine and executor, driven and put to sleep as the progress loop does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allfold_transport::EndpointInfo;
use allfold_transport::engine::{Engine, StreamId};
use allfold_transport::progress::Scheduler;

use super::network::NEVER;
use super::program::Program;
use super::random::Random;
use crate::execute::Executor;

const CHORES_EVERY: Duration = Duration::from_millis(5);

pub struct Rank {
    pub engine: Engine,
    pub executor: Executor,
    pub program: Program,
    /// By the pipe that each reads.
    pub streams: BTreeMap<usize, StreamId>,
    /// Signals that wait in the poller.
    pub readable: Vec<StreamId>,
    /// When it runs next.
    pub due: Duration,
    pub stopped_until: Duration,
    pub steps: usize,
    pub exited: Option<Duration>,
    pub crashed: bool,
    asleep: bool,
    /// A signal came while it was awake, so its next sleep ends at once.
    signalled: bool,
    last_chores: Duration,
}

impl Rank {
    pub fn new(info: &Arc<EndpointInfo>) -> Self {
        Self {
            engine: Engine::new(info.clone()),
            executor: Executor::default(),
            program: Program::default(),
            streams: BTreeMap::new(),
            readable: Vec::new(),
            due: Duration::ZERO,
            stopped_until: Duration::ZERO,
            steps: 0,
            exited: None,
            crashed: false,
            asleep: false,
            signalled: false,
            last_chores: Duration::ZERO,
        }
    }

    pub fn next_turn(&self) -> Duration {
        if self.exited.is_some() { NEVER } else { self.due.max(self.stopped_until) }
    }

    pub fn rouse(&mut self, now: Duration) {
        self.signalled = true;
        if self.asleep {
            self.due = self.due.min(now);
        }
    }

    pub fn settle(&mut self) -> bool {
        let eventful = self.engine.has_events() || self.executor.has_news();
        if eventful {
            self.executor.handle_events(&mut self.engine, &mut Vec::new());
        }
        eventful
    }

    fn take_signals(&mut self) {
        self.signalled = false;
        for stream in self.readable.drain(..) {
            self.engine.handle_readable(stream);
        }
    }

    fn run_timers(&mut self, now: Instant) -> Option<Instant> {
        let executor = self.executor.handle_time(&mut self.engine, now);
        executor.into_iter().chain(self.engine.handle_time(now)).min()
    }

    pub fn do_chores(&mut self, now: Instant) {
        self.take_signals();
        self.engine.sweep();
        self.settle();
        self.run_timers(now);
        self.settle();
    }

    /// Takes one turn. If nothing is to be done, it sleeps until a signal, a timer or `limit`.
    pub fn drive(&mut self, epoch: Instant, now: Duration, limit: Duration, random: &mut Random) {
        self.steps += 1;
        if std::mem::take(&mut self.asleep) {
            self.take_signals();
        }
        let longest = if random.one_in(100) { 10_000 } else { 20 };
        self.due = now + random.micros(longest);
        if now >= self.last_chores + CHORES_EVERY && random.one_in(2) {
            self.last_chores = now;
            return self.do_chores(epoch + now);
        }
        let polls = random.within(0..=4);
        if (0..polls).filter(|_| self.engine.poll() | self.settle()).count() > 0
            || self.engine.sweep() | self.settle()
        {
            return;
        }
        let timer = self.run_timers(epoch + now);
        if self.engine.sweep() | self.settle() || !self.engine.arm() {
            return;
        }
        self.asleep = true;
        if !self.signalled {
            self.due = self.due.max(timer.map_or(NEVER, |at| at - epoch).min(limit));
        }
    }
}
