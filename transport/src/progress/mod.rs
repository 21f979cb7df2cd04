//! Who runs the engine, and when.
//!
//! A thread that waits drives the I/O itself: handing a small message to another thread costs ten
//! times what the message does. Of several waiting threads one drives and the rest park. A
//! background thread takes over when nobody waits.

mod background;
mod core;
mod poller;
mod sharing;
#[cfg(test)]
mod tests;
mod wait;
mod yields;

use std::io;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, TryLockError};
use std::thread::Thread;
use std::time::Instant;

pub use self::core::{Core, Dial, Scheduler};
pub use self::poller::{Poller, SocketPoller};
use crate::engine::Engine;
use crate::foreign::contain;

/// An engine and its scheduler, shared between threads.
pub struct Progress<S> {
    core: Mutex<Core<S>>,
    /// Threads that are blocked on `core`. The driver lets them in.
    contenders: AtomicUsize,
    /// Wakes whoever sleeps in the poller.
    waker: mio::Waker,
    background: OnceLock<Thread>,
    /// Changes while callers are driving. The background thread watches it without the lock.
    activity: AtomicUsize,
    /// Asks the driver to look at the links that it is not waiting on.
    housekeeping_due: AtomicBool,
    /// Asks the background thread to take over at once.
    background_requested: AtomicBool,
}

impl<S: Scheduler> Progress<S> {
    pub(crate) fn new(engine: Engine, scheduler: S) -> io::Result<(Self, mio::Registry)> {
        let (poller, waker, registry) = SocketPoller::new()?;
        let progress = Self {
            core: Mutex::new(Core::new(engine, scheduler, poller)),
            contenders: AtomicUsize::new(0),
            waker,
            background: OnceLock::new(),
            activity: AtomicUsize::new(0),
            housekeeping_due: AtomicBool::new(false),
            background_requested: AtomicBool::new(false),
        };
        Ok((progress, registry))
    }

    /// Takes the engine for this thread.
    #[inline]
    pub fn lock(&self) -> Guard<'_, S> {
        Guard { progress: self, core: Some(self.acquire()) }
    }

    /// Runs `work` on a thread that must not block, and leaves users' code to the other threads.
    pub(crate) fn without_callbacks<T>(&self, work: impl FnOnce(&mut Engine) -> T) -> T {
        self.visit(|core| work(&mut core.engine))
    }

    /// Like `without_callbacks`, for work that needs the scheduler too.
    pub(crate) fn visit<T>(&self, work: impl FnOnce(&mut Core<S>) -> T) -> T {
        let mut guard = self.lock();
        let result = work(&mut guard);
        guard.flush();
        guard.notify_others(true);
        if guard.has_callbacks() {
            self.request_background();
        }
        guard.release_without_callbacks();
        result
    }

    /// A panic under the lock is a bug of ours. Carrying on lets the other threads fail and tell the
    /// peers, where a poisoned lock would leave them waiting.
    #[inline]
    fn acquire(&self) -> MutexGuard<'_, Core<S>> {
        match self.core.try_lock() {
            Ok(core) => core,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => {
                self.contenders.fetch_add(1, Relaxed);
                let core = self.core.lock().unwrap_or_else(PoisonError::into_inner);
                self.contenders.fetch_sub(1, Relaxed);
                core
            }
        }
    }

    fn request_background(&self) {
        self.background_requested.store(true, Relaxed);
        self.background.get().inspect(|thread| thread.unpark());
    }
}

/// The locked engine. Dropping it runs the users' code that is due, and wakes the threads that have
/// reason to look again.
pub struct Guard<'a, S: Scheduler> {
    progress: &'a Progress<S>,
    /// Empty only while the lock is released.
    core: Option<MutexGuard<'a, Core<S>>>,
}

impl<S: Scheduler> Guard<'_, S> {
    /// Unlocks for a caller that is about to wait, and so will drive what it has posted. If it does
    /// not, the background thread takes over after some milliseconds.
    pub fn release_before_waiting(mut self) {
        self.release(false);
    }

    /// Unlocks for a caller that will soon lock again, and run the users' code then.
    pub fn release_without_callbacks(mut self) {
        self.core = None;
    }

    #[inline]
    fn release(&mut self, hands_over: bool) {
        if self.core.is_none() {
            return;
        }
        self.flush();
        if self.has_callbacks() {
            self.run_callbacks();
        }
        self.notify_others(hands_over);
        self.core = None;
    }

    /// Wakes the sleeping threads, since what they wait for may have changed. With `hands_over`, the
    /// background thread drives the unfinished requests.
    #[inline]
    fn notify_others(&mut self, hands_over: bool) {
        self.wake_poller();
        let Core { threads, scheduler, .. } = &mut **self;
        let is_needed = hands_over && scheduler.is_busy() && !threads.background_driving;
        if !threads.driven && (threads.background_dormant || is_needed) {
            threads.background_dormant = false;
            self.progress.request_background();
        }
    }

    /// Runs users' code, one callback at a time and each without the lock. A callback may block or
    /// call the library, so this thread must not be the driver.
    #[cold]
    fn run_callbacks(&mut self) {
        loop {
            if let Some(log) = self.engine.poll_log() {
                self.run_unlocked(|| contain(log));
            } else if let Some(callback) = self.scheduler.poll_callback() {
                let returned = self.run_unlocked(|| S::run_callback(callback));
                let Core { scheduler, engine, .. } = &mut **self;
                scheduler.handle_returned(engine, returned);
                self.flush();
            } else {
                return self.wake_poller();
            }
        }
    }

    /// Runs users' code, with the lock released for that long.
    pub fn run_unlocked<T>(&mut self, code: impl FnOnce() -> T) -> T {
        self.notify_others(false);
        self.core = None;
        let result = code();
        self.core = Some(self.progress.acquire());
        result
    }

    /// Releases the lock for the length of `pause`, unless users' code is due, which must not wait.
    fn unlocked(&mut self, pause: impl FnOnce()) {
        self.flush();
        if !self.has_callbacks() {
            self.core = None;
            pause();
            self.core = Some(self.progress.acquire());
        }
    }

    #[inline]
    fn wake_poller(&mut self) {
        if self.poller.is_none() && !std::mem::replace(&mut self.threads.poller_woken, true) {
            // Waking fails only if a wake-up is pending already.
            let _ = self.progress.waker.wake();
        }
    }

    /// Passes the lock to the threads that are blocked on it, which a spinning holder would starve.
    fn give_way(&mut self) {
        let progress = self.progress;
        self.unlocked(|| {
            while progress.contenders.load(Relaxed) > 0 {
                std::thread::yield_now();
            }
        });
    }

    /// Sleeps until a link or a timer needs attention, or until `limit`. Returns at once if there is
    /// work, or if another thread has the poller.
    fn sleep(&mut self, limit: Option<Instant>) {
        let Some(timer) = self.prepare_to_sleep(Instant::now) else { return };
        let Some(mut poller) = self.poller.take() else { return };
        self.threads.poller_woken = false;
        let wake_at = timer.into_iter().chain(limit).min();
        self.unlocked(|| {
            poller.wait(wake_at.map(|at| at.saturating_duration_since(Instant::now())))
        });
        let core = &mut **self;
        core.poller.insert(poller).report(&mut core.engine);
    }
}

impl<S: Scheduler> Drop for Guard<'_, S> {
    #[inline]
    fn drop(&mut self) {
        if std::thread::panicking() {
            // If the panic is the engine's it may come again, and a second would abort the process.
            contain(|| self.release(true));
        } else {
            self.release(true);
        }
    }
}

impl<S: Scheduler> Deref for Guard<'_, S> {
    type Target = Core<S>;

    #[inline]
    fn deref(&self) -> &Core<S> {
        self.core.as_ref().expect("a guard holds its lock")
    }
}

impl<S: Scheduler> DerefMut for Guard<'_, S> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Core<S> {
        self.core.as_mut().expect("a guard holds its lock")
    }
}
