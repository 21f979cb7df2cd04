//! A window's signals, and whether it has ended.
//!
//! The driver's callbacks and the window's threads share this, so nothing here calls CUDA.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use allfold_transport::{SignalAdd, log};

use super::link::Links;
use crate::execute::WindowMap;
use crate::nccl::wait::GRACE;
use crate::nccl::watch::{Watch, during};
use crate::{Context, Error, Operation, Result, Window};

pub(super) struct State {
    /// Has every rank's signals, and the parts that are in host memory.
    pub host: Window,
    /// The sizes that users see, for the checks of their calls.
    pub map: WindowMap,
    pub links: Links,
    watch: Watch,
    end: OnceLock<Error>,
    /// A call has returned the error that ended it.
    is_reported: AtomicBool,
}

impl State {
    /// `host` is a window of the watch's group.
    pub fn new(watch: Watch, host: Window, map: WindowMap) -> Self {
        let (end, is_reported) = Default::default();
        Self { links: Links::new(map.extents.len()), host, map, watch, end, is_reported }
    }

    /// A group of the window's own, which ends when the window does.
    pub fn group(&self) -> &Context {
        self.watch.group()
    }

    /// Fails if the window is known to have ended.
    #[inline]
    pub fn check(&self, operation: Operation) -> Result<()> {
        self.end.get().map_or(Ok(()), |error| Err(during(operation, error.clone())))
    }

    /// Like [`check`](Self::check), but also reads the notices that the monitor has yet to see.
    pub fn check_notices(&self, operation: Operation) -> Result<()> {
        self.check(operation)?;
        self.watch.failure(0).map_or(Ok(()), |error| Err(during(operation, error)))
    }

    /// Ends the window on every rank, and returns the first cause of `error`.
    #[cold]
    pub fn fail(&self, operation: Operation, error: Error) -> Error {
        let cause = self.watch.failure(0).unwrap_or(error);
        if self.end.set(cause.clone()).is_ok() {
            self.watch.report(&cause);
            log!(WARN, rank = self.map.rank, "{cause}");
        }
        during(operation, self.end.get().cloned().unwrap_or(cause))
    }

    /// Like [`fail`](Self::fail), for an error that goes to the user.
    #[cold]
    pub fn report(&self, operation: Operation, error: Error) -> Error {
        let error = self.fail(operation, error);
        self.is_reported.store(true, SeqCst);
        error
    }

    #[inline]
    pub fn is_reported(&self) -> bool {
        self.is_reported.load(SeqCst)
    }

    /// Leaves the group, in order unless the window has failed. That ends the window's threads.
    pub fn close(&self) {
        if self.end.set(Error::Closed { operation: Operation::named("close") }).is_ok() {
            self.links.leave(&self.group().with_timeout(GRACE));
            self.watch.leave(0);
        }
        let _ = self.group().clone().close();
    }

    /// Adds to a signal in memory that this rank maps. Work that follows a failure signals nothing.
    pub fn add(&self, operation: Operation, to: usize, add: SignalAdd) -> Result<()> {
        self.check(operation)?;
        self.host.signal(to, add.signal, add.amount)
    }

    /// This rank's `signal`, which exists. A forked child has none.
    pub fn own_signal(&self, signal: usize) -> Option<&AtomicU64> {
        Some(self.map.regions.mapped(self.map.rank)?.signal(signal))
    }
}
