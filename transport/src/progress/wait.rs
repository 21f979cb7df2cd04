//! A caller's wait: poll, spin briefly, yield, then sleep.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use super::{Core, Guard, Scheduler};
use crate::sys;

/// Polls of a link between looks at the clock, which costs as much as a poll of shared memory.
const POLLS_A_LOOK: usize = 32;
/// A few microseconds on shared memory, and a few tens on a socket.
const EXPRESS_POLLS: u32 = 128;
/// An idle driver offers its core to others after this long.
const YIELD_AFTER: Duration = Duration::from_micros(20);
/// It sleeps after this long. Waking costs some tens of microseconds, which is then a small part.
const SLEEP_AFTER: Duration = Duration::from_micros(1000);
/// An idle driver yields this often before it sleeps. Where dozens of ranks share a core, one yield
/// can outlast `SLEEP_AFTER`, and waking them all would cost far more than the call.
const YIELDS_BEFORE_SLEEP: u32 = 8;
/// A driver that never sleeps still does its housekeeping this often.
const HOUSEKEEPING_EVERY: Duration = Duration::from_millis(5);

impl<S: Scheduler> Guard<'_, S> {
    /// Tells the background thread that a caller is here, and does the housekeeping if it has asked.
    #[inline]
    pub fn check_in(&mut self) {
        self.note_activity();
        if self.progress.housekeeping_due.load(Relaxed) {
            self.progress.housekeeping_due.store(false, Relaxed);
            self.do_housekeeping(Instant::now());
        }
    }

    /// How often a blocking call may poll for its next message before it joins the wait.
    #[inline]
    pub fn express_polls(&self) -> u32 {
        if self.threads.sharing.is_shared() || self.threads.driven || self.scheduler.is_busy() {
            1
        } else {
            EXPRESS_POLLS
        }
    }

    /// Makes progress until `ready` gives a value, or else until `limit`.
    #[inline]
    pub fn wait_until<T>(
        &mut self,
        limit: Option<Instant>,
        mut ready: impl FnMut(&mut Core<S>) -> Option<T>,
    ) -> Option<T> {
        self.check_in();
        self.settle();
        loop {
            if let Some(value) = ready(self) {
                return Some(value);
            } else if self.has_callbacks() {
                self.run_callbacks();
            } else if !self.threads.driven {
                self.threads.driven = true;
                if let Some(value) = Turn(self).0.drive(limit, &mut ready) {
                    return Some(value);
                }
            } else {
                self.park(limit);
            }
            if limit.is_some_and(|limit| limit <= Instant::now()) {
                return ready(self);
            }
        }
    }

    /// Drives until `ready` gives a value, `limit` passes or users' code is due.
    #[inline]
    fn drive<T>(
        &mut self,
        limit: Option<Instant>,
        mut ready: impl FnMut(&mut Core<S>) -> Option<T>,
    ) -> Option<T> {
        let mut pace = None;
        loop {
            let (mut progressed, mut polls) = (false, 0);
            while polls < POLLS_A_LOOK {
                polls += self.engine.busy_peers().max(1);
                if self.step() {
                    progressed = true;
                    if let Some(value) = ready(self) {
                        return Some(value);
                    } else if self.has_callbacks() {
                        return None;
                    } else if self.progress.contenders.load(Relaxed) > 0 {
                        break;
                    }
                } else if self.threads.sharing.is_shared() {
                    break;
                } else {
                    std::hint::spin_loop();
                }
            }
            let mut now = Instant::now();
            let pace = pace.get_or_insert(Pace::new(now));
            if now - pace.last_housekeeping >= HOUSEKEEPING_EVERY {
                self.do_housekeeping(now);
                // Timed from its end, or very many requests would leave time for nothing else.
                now = Instant::now();
                pace.last_housekeeping = now;
                if let Some(value) = ready(self) {
                    return Some(value);
                }
            }
            self.pause(pace, progressed, now, limit);
            if let Some(value) = ready(self) {
                return Some(value);
            } else if limit.is_some_and(|limit| limit <= now) || self.has_callbacks() {
                return None;
            }
        }
    }

    /// Decides what to do between two bursts of polls.
    fn pause(&mut self, pace: &mut Pace, progressed: bool, now: Instant, limit: Option<Instant>) {
        self.note_activity();
        if progressed {
            (pace.idle_since, pace.idle_yields) = (now, 0);
        } else {
            self.engine.charge_wait(now - pace.last_look);
        }
        pace.last_look = now;
        let idle = now - pace.idle_since;
        self.threads.sharing.handle_time(now);
        let offers_core = self.threads.sharing.is_shared() || idle >= YIELD_AFTER;
        let may_yield = self.threads.yields.are_worth_trying(now);
        if idle >= SLEEP_AFTER && pace.idle_yields >= YIELDS_BEFORE_SLEEP
            || offers_core && !may_yield && !progressed
            || !progressed && self.threads.sharing.take_sleep()
        {
            if self.poller.is_some() {
                self.sleep(limit)
            } else {
                self.park(limit)
            }
            let woken = Instant::now();
            self.engine.charge_wait(woken - now);
            pace.last_look = woken;
        } else if offers_core && may_yield && self.progress.contenders.load(Relaxed) == 0 {
            pace.idle_yields += 1;
            self.offer_core(now);
        }
        // Even after `sleep`, which keeps the lock if it finds work.
        if self.progress.contenders.load(Relaxed) > 0 {
            self.give_way();
        }
    }

    /// Yields, and notes whether another thread wanted the core.
    fn offer_core(&mut self, now: Instant) {
        let before = (!self.threads.sharing.is_shared()).then(sys::preemptions);
        self.unlocked(thread::yield_now);
        let away = now.elapsed();
        let is_costly = self.threads.yields.record(now, away);
        let was_preempted = before.is_some_and(|before| match before {
            Some(_) => sys::preemptions() != before,
            None => away >= YIELD_AFTER,
        });
        if was_preempted && !is_costly {
            self.threads.sharing.handle_preemption(now + away);
        }
    }

    /// Waits for an event, or for a turn to drive or to sleep.
    fn park(&mut self, limit: Option<Instant>) {
        if limit.is_some_and(|limit| limit <= Instant::now()) {
            return;
        }
        self.wake_poller();
        // Unlocking may bring the event, and then finds us listed.
        self.threads.parked.push(thread::current());
        self.unlocked(|| match limit {
            Some(limit) => thread::park_timeout(limit.saturating_duration_since(Instant::now())),
            None => thread::park(),
        });
        let me = thread::current().id();
        self.threads.parked.retain(|thread| thread.id() != me);
    }

    #[inline]
    fn note_activity(&self) {
        // Only the lock's holder writes it.
        let activity = &self.progress.activity;
        activity.store(activity.load(Relaxed).wrapping_add(1), Relaxed);
    }
}

/// A caller's turn to drive. It passes to the others however it ends.
struct Turn<'t, 'a, S: Scheduler>(&'t mut Guard<'a, S>);

impl<S: Scheduler> Drop for Turn<'_, '_, S> {
    #[inline]
    fn drop(&mut self) {
        // A panic may have come while the lock was released.
        let Guard { progress, core } = self.0;
        let core = core.get_or_insert_with(|| progress.acquire());
        core.threads.driven = false;
        core.threads.unpark_all();
    }
}

struct Pace {
    idle_since: Instant,
    idle_yields: u32,
    last_look: Instant,
    last_housekeeping: Instant,
}

impl Pace {
    fn new(now: Instant) -> Self {
        Self { idle_since: now, idle_yields: 0, last_look: now, last_housekeeping: now }
    }
}
