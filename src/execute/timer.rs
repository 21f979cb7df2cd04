//! The requests' timers. Only those that are new or due are ever looked at.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::id::RequestId;

/// A collective that has run this long asks whether the other ranks made the same call.
const ASK_AFTER: Duration = Duration::from_millis(250);

/// One request's timer.
pub(super) struct Timer {
    limit: Duration,
    /// Set when the timers first run, so that a quick call never reads the clock.
    began: Option<Instant>,
    has_asked: bool,
    has_expired: bool,
    /// Its key in [`Timers::scheduled`].
    scheduled: Option<Instant>,
    /// When to warn of its stall, once some rank has warned of one like it.
    pub next_warning: Option<Instant>,
}

/// What a timer wants done now. Each is true only once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Due {
    pub ask: bool,
    pub expire: bool,
}

impl Timer {
    #[inline]
    pub fn new(limit: Duration) -> Self {
        Self {
            limit,
            began: None,
            has_asked: false,
            has_expired: false,
            scheduled: None,
            next_warning: None,
        }
    }

    pub fn limit(&self) -> Duration {
        self.limit
    }

    pub fn began(&self) -> Option<Instant> {
        self.began
    }

    pub fn start(&mut self, now: Instant) {
        self.began = Some(now);
    }
}

#[derive(Default)]
pub(super) struct Timers {
    /// The requests to look at when the timers next run. Some may have finished.
    new: Vec<RequestId>,
    scheduled: BTreeSet<(Instant, RequestId)>,
}

impl Timers {
    /// Has `poll` give `id` when the timers next run.
    #[inline]
    pub fn add(&mut self, id: RequestId) {
        self.new.push(id);
    }

    #[inline]
    pub fn remove(&mut self, id: RequestId, timer: &mut Timer) {
        self.new.pop_if(|last| *last == id);
        if let Some(at) = timer.scheduled.take() {
            self.scheduled.remove(&(at, id));
        }
    }

    /// A request whose timer must be given to `run`.
    pub fn poll(&mut self, now: Instant) -> Option<RequestId> {
        self.new.pop().or_else(|| {
            self.next().filter(|&at| at <= now)?;
            self.scheduled.pop_first().map(|(_, id)| id)
        })
    }

    /// Says what is due, and schedules the rest. Only a collective that has begun `may_ask`.
    pub fn run(&mut self, id: RequestId, timer: &mut Timer, may_ask: bool, now: Instant) -> Due {
        self.remove(id, timer);
        let began = *timer.began.get_or_insert(now);
        let mut deadline = began.checked_add(timer.limit).filter(|_| !timer.has_expired);
        let mut question = (may_ask && !timer.has_asked).then(|| began + ASK_AFTER);
        let expire = deadline.take_if(|at| *at <= now).is_some();
        // A mismatch explains more than a timeout, so a call with a short limit asks too.
        let ask = question.take_if(|at| *at <= now || expire).is_some();
        timer.has_expired |= expire;
        timer.has_asked |= ask;
        timer.scheduled = question.into_iter().chain(deadline).min();
        self.scheduled.extend(timer.scheduled.map(|at| (at, id)));
        Due { ask, expire }
    }

    pub fn next(&self) -> Option<Instant> {
        self.scheduled.first().map(|&(at, _)| at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The milliseconds at which a timer asks and expires.
    fn firings(limit: u64, may_ask: bool) -> Vec<(u128, bool, bool)> {
        let (mut timers, id, start) = (Timers::default(), RequestId::first(0), Instant::now());
        let (mut timer, mut now) = (Timer::new(Duration::from_millis(limit)), Some(start));
        let mut firings = Vec::new();
        timers.add(id);
        while let Some(at) = now {
            assert_eq!(timers.poll(at), Some(id));
            let Due { ask, expire } = timers.run(id, &mut timer, may_ask, at);
            firings.extend((ask || expire).then_some(((at - start).as_millis(), ask, expire)));
            assert_eq!(timers.poll(at), None);
            now = timers.next();
        }
        firings
    }

    #[test]
    fn a_collective_asks_once_and_no_later_than_it_expires() {
        assert_eq!(firings(1000, true), [(250, true, false), (1000, false, true)]);
        assert_eq!(firings(100, true), [(100, true, true)]);
        assert_eq!(firings(1000, false), [(1000, false, true)]);
    }

    #[test]
    fn a_removed_timer_leaves_nothing() {
        let (mut timers, id, now) = (Timers::default(), RequestId::first(0), Instant::now());
        let mut timer = Timer::new(Duration::from_secs(1));
        timers.add(id);
        timers.remove(id, &mut timer);
        assert_eq!(timers.poll(now), None);
        timers.run(id, &mut timer, true, now);
        timers.remove(id, &mut timer);
        assert_eq!(timers.next(), None);
    }
}
