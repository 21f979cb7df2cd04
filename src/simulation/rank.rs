//! One process: the real core, which takes turns and sleeps on virtual time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allfold_transport::EndpointInfo;
use allfold_transport::engine::{Engine, LinkId};
use allfold_transport::progress::{Core, Dial, Poller};

use super::network::NEVER;
use super::program::Program;
use super::random::Random;
use crate::execute::Executor;

const HOUSEKEEPING_EVERY: Duration = Duration::from_millis(5);

/// The links that have become readable since the engine was last told.
#[derive(Default)]
pub struct Readable {
    streams: Vec<LinkId>,
    /// Something happened while the rank was awake, so its next sleep ends at once.
    has_news: bool,
}

impl Poller for Readable {
    fn report_ready(&mut self, engine: &mut Engine) {
        self.has_news = false;
        self.streams.drain(..).for_each(|stream| engine.handle_readable(stream));
    }
}

pub struct Rank {
    pub core: Core<Executor, Readable>,
    pub program: Program,
    /// By the pipe that each reads.
    pub streams: BTreeMap<usize, LinkId>,
    /// When it runs next.
    pub due: Duration,
    pub stopped_until: Duration,
    pub steps: usize,
    pub exited: Option<Duration>,
    pub crashed: bool,
    asleep: bool,
    last_housekeeping: Duration,
}

impl Rank {
    pub fn new(info: &Arc<EndpointInfo>, budget: usize, dial: Dial) -> Self {
        let mut core =
            Core::new(Engine::new(info.clone(), budget), Executor::default(), Readable::default());
        core.dial = Some(dial);
        Self {
            core,
            program: Program::default(),
            streams: BTreeMap::new(),
            due: Duration::ZERO,
            stopped_until: Duration::ZERO,
            steps: 0,
            exited: None,
            crashed: false,
            asleep: false,
            last_housekeeping: Duration::ZERO,
        }
    }

    pub fn next_turn(&self) -> Duration {
        if self.exited.is_some() { NEVER } else { self.due.max(self.stopped_until) }
    }

    /// Ends its sleep, perhaps because a stream has become `readable`.
    pub fn wake(&mut self, now: Duration, readable: Option<LinkId>) {
        let poller = self.core.poller.get_or_insert_default();
        poller.has_news = true;
        poller.streams.extend(readable);
        if self.asleep {
            self.due = self.due.min(now);
        }
    }

    /// Takes one turn. If nothing is to be done, it sleeps until it is woken, or until a timer or
    /// `limit`.
    pub fn drive(&mut self, epoch: Instant, now: Duration, limit: Duration, random: &mut Random) {
        let core = &mut self.core;
        self.steps += 1;
        if std::mem::take(&mut self.asleep) {
            core.poller.get_or_insert_default().report_ready(&mut core.engine);
        }
        let longest = if random.one_in(100) { 10_000 } else { 20 };
        self.due = now + random.micros(longest);
        if now >= self.last_housekeeping + HOUSEKEEPING_EVERY && random.one_in(2) {
            self.last_housekeeping = now;
            return core.do_housekeeping(epoch + now);
        }
        if (0..random.within(0..=4)).filter(|_| core.step()).count() > 0 {
            return;
        }
        let Some(timer) = core.prepare_to_sleep(|| epoch + now) else { return };
        self.asleep = true;
        if !core.poller.get_or_insert_default().has_news {
            self.due = self.due.max(timer.map_or(NEVER, |at| at - epoch).min(limit));
        }
    }
}
