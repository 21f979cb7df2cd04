//! Who runs the engine, and when.
//!
//! A thread that waits drives the I/O itself: handing a small message to another thread costs ten
//! times what the message does. Of several waiting threads one drives and the rest park. A
//! background thread takes over when nobody waits.

mod background;
mod core;
mod sleep;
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

pub use self::core::{Core, Scheduler};
use self::sleep::Poller;
use crate::engine::Engine;
use crate::foreign::{contain, log};

/// An engine and its scheduler, shared between threads.
pub struct Progress<S> {
    core: Mutex<Core<S>>,
    /// Threads that are blocked on `core`. The driver lets them in.
    contenders: AtomicUsize,
    /// Wakes whoever sleeps in the poller.
    alarm: mio::Waker,
    background: OnceLock<Thread>,
    /// Changes while callers are driving. The background thread watches it without the lock.
    activity: AtomicUsize,
    /// Asks the driver to look at the links that it is not waiting on.
    chores_due: AtomicBool,
    /// Asks the background thread to take over at once.
    summoned: AtomicBool,
}

impl<S: Scheduler> Progress<S> {
    pub(crate) fn new(engine: Engine, scheduler: S) -> io::Result<(Self, mio::Registry)> {
        let (poller, alarm, registry) = Poller::new()?;
        let progress = Self {
            core: Mutex::new(Core::new(engine, scheduler, poller)),
            contenders: AtomicUsize::new(0),
            alarm,
            background: OnceLock::new(),
            activity: AtomicUsize::new(0),
            chores_due: AtomicBool::new(false),
            summoned: AtomicBool::new(false),
        };
        Ok((progress, registry))
    }

    /// Takes the engine for this thread.
    #[inline]
    pub fn lock(&self) -> Guard<'_, S> {
        Guard { progress: self, core: Some(self.acquire()) }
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

    fn summon_background(&self) {
        self.summoned.store(true, Relaxed);
        self.background.get().inspect(|thread| thread.unpark());
    }
}

/// The locked engine. Letting go of it wakes whoever has reason to look again.
pub struct Guard<'a, S: Scheduler> {
    progress: &'a Progress<S>,
    /// Empty only inside `unlocked` and `drop`.
    core: Option<MutexGuard<'a, Core<S>>>,
}

impl<S: Scheduler> Guard<'_, S> {
    /// Lets go for a caller that is about to wait, and so will drive what it has posted. If it does
    /// not, the background thread takes over once its patience ends.
    pub fn release_before_waiting(mut self) {
        self.release(false);
    }

    #[inline]
    fn release(&mut self, hands_over: bool) {
        if self.core.is_none() {
            return;
        }
        self.settle();
        if self.poller.is_none() {
            self.rouse_sleeper();
        }
        if !self.driven
            && (self.background_dormant
                || hands_over && self.scheduler.is_busy() && !self.background_driving)
        {
            self.background_dormant = false;
            self.progress.summon_background();
        }
        self.unlock();
    }

    /// Lets go of the lock for the length of `pause`.
    fn unlocked<T>(&mut self, pause: impl FnOnce() -> T) -> T {
        self.unlock();
        let result = pause();
        self.core = Some(self.progress.acquire());
        result
    }

    #[inline]
    fn unlock(&mut self) {
        let Some(mut core) = self.core.take() else { return };
        core.engine.flush();
        core.settle();
        if core.wakers.is_empty() {
            return;
        }
        // A waker may run any code, including a call that takes the lock.
        let wakers = std::mem::take(&mut core.wakers);
        drop(core);
        for waker in wakers {
            contain(|| waker.wake());
        }
    }

    /// The sleeper planned its sleep on facts that may have changed.
    #[inline]
    fn rouse_sleeper(&mut self) {
        if self.poller.is_none() && !std::mem::replace(&mut self.alarm_rung, true) {
            self.progress
                .alarm
                .wake()
                .unwrap_or_else(|error| log!(error, %error, "could not wake the poller"));
        }
    }

    /// Lets the lock go to the threads that are blocked on it, which a spinning holder would starve.
    fn give_way(&mut self) {
        let progress = self.progress;
        self.unlocked(|| {
            while progress.contenders.load(Relaxed) > 0 {
                std::thread::yield_now();
            }
        });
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
