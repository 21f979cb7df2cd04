//! This process's membership of one NCCL communicator, from its start to its end.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{hint, mem, slice, thread};

use allfold_transport::log;

use super::ffi::nccl::{Config, Progress, RawUniqueId};
use super::ffi::{Handle, call};
use super::wait::{self, GRACE};
use super::watch::Watch;
use super::{Gpu, UniqueId};
use crate::{Error, Operation, Result};

pub(super) const INIT: Operation = Operation::named("communicator init");
const CLOSE: Operation = Operation::named("close");

/// After an NCCL error, how long to wait for a failure notice that names the rank at fault.
const CAUSE_TIMEOUT: Duration = Duration::from_secs(1);
/// An aborted kernel may send wrong data, so the failure notice is sent this long before the abort.
const HEAD_START: Duration = Duration::from_millis(50);

pub(super) struct Member {
    pub gpu: Gpu,
    pub group_id: u64,
    pub rank: usize,
    pub size: usize,
    watch: Option<Watch>,
    /// NCCL allows one thread at a time in a communicator. Null once it is given up.
    handle: Mutex<Handle>,
    /// Whoever sets it gives up the handle.
    end: OnceLock<Error>,
    collectives: AtomicU64,
    /// Nothing has been enqueued since a synchronise succeeded.
    pub synchronized: AtomicBool,
}

/// The sole use of a communicator that has not ended.
pub(super) struct Locked<'a> {
    member: &'a Member,
    pub handle: Handle,
    _guard: MutexGuard<'a, Handle>,
}

impl Member {
    pub fn join(
        gpu: &Gpu,
        id: &UniqueId,
        (rank, size): (c_int, c_int),
        watch: Option<Watch>,
        limit: Duration,
    ) -> Result<Self> {
        let (mut handle, mut config) = (Handle::NULL, Config::NON_BLOCKING);
        let raw_id = RawUniqueId(id.to_bytes());
        // SAFETY: it copies the configuration, and sets `handle` before it returns.
        let started = gpu.enter(INIT, || unsafe {
            call!(
                gpu.nccl(),
                INIT,
                ncclCommInitRankConfig(&mut handle, size, raw_id, rank, &mut config)
            )
        });
        let member = Self {
            gpu: gpu.clone(),
            group_id: id.digest(),
            rank: rank as usize,
            size: size as usize,
            watch,
            handle: Mutex::new(handle),
            end: OnceLock::new(),
            collectives: 0.into(),
            synchronized: true.into(),
        };
        let joined = started.and_then(|_| wait_for_host(&[member.lock(INIT)?], INIT, limit));
        joined.map_err(|error| fail(&[&member], error))?;
        Ok(member)
    }

    #[inline]
    pub fn lock(&self, operation: Operation) -> Result<Locked<'_>> {
        let guard = self.handle.lock().unwrap_or_else(PoisonError::into_inner);
        match self.end.get() {
            None => Ok(Locked { member: self, handle: *guard, _guard: guard }),
            Some(error) => Err(during(operation, error.clone())),
        }
    }

    /// Notes a call that is being enqueued.
    #[inline]
    pub fn count(&self, is_collective: bool) {
        self.collectives.fetch_add(is_collective.into(), Relaxed);
        self.synchronized.store(false, Relaxed);
    }

    /// Fails if the communicator has ended, or a notice says that it must.
    pub fn check_notices(&self, operation: Operation) -> Result<()> {
        let notice = || self.watch.as_ref()?.failure(self.collectives.load(Relaxed));
        self.end.get().cloned().or_else(notice).map_or(Ok(()), |it| Err(during(operation, it)))
    }

    /// Fails if NCCL has. A thread that holds the lock is watching for that itself.
    pub fn check_nccl(&self, operation: Operation) -> Result<()> {
        match self.handle.try_lock() {
            Ok(guard) if *guard != Handle::NULL => {
                Locked { member: self, handle: *guard, _guard: guard }.progress(operation).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// Lets enqueued work finish for a short while, and frees the communicator.
    pub fn close(&self) -> Result<()> {
        let finalize = || {
            let comm = self.lock(CLOSE)?;
            // SAFETY: it is locked.
            let start = || unsafe { call!(self.gpu.nccl(), CLOSE, ncclCommFinalize(comm.handle)) };
            self.gpu.enter(CLOSE, start)?;
            let is_flushed = match wait_for_host(slice::from_ref(&comm), CLOSE, GRACE) {
                // With our own work done, NCCL can only be waiting for other ranks to close.
                Err(Error::TimedOut { .. }) if self.synchronized.load(Relaxed) => false,
                settled => settled.map(|()| true)?,
            };
            if self.end.set(Error::Closed { operation: CLOSE }).is_err() {
                // Another thread has just ended it, and this gives its reason.
                self.check_notices(CLOSE)?;
            }
            Ok(is_flushed)
        };
        let is_flushed = finalize().map_err(|error| fail(&[self], error))?;
        if let Some(watch) = &self.watch {
            watch.leave(self.collectives.load(Relaxed));
        }
        wait::clean_up([self.release(is_flushed)]);
        Ok(())
    }

    /// The job of freeing a communicator that has ended, which aborts it unless it `is_flushed`.
    fn release(&self, is_flushed: bool) -> impl FnOnce() -> Result<()> + Send + 'static {
        let mut guard = self.handle.lock().unwrap_or_else(PoisonError::into_inner);
        let (gpu, handle) = (self.gpu.clone(), mem::replace(&mut *guard, Handle::NULL));
        move || {
            // SAFETY: nothing else has the handle now. Both functions accept null.
            let free = || unsafe {
                if is_flushed {
                    call!(gpu.nccl(), CLOSE, ncclCommDestroy(handle))
                } else {
                    call!(gpu.nccl(), CLOSE, ncclCommAbort(handle))
                }
            };
            gpu.enter(CLOSE, free).map(drop)
        }
    }

    pub fn abort(&self, reason: &str) {
        let (operation, reason) = (Operation::named("abort"), reason.to_owned());
        if let (Some(watch), None) = (&self.watch, self.end.get()) {
            watch.announce(&reason);
        }
        fail(&[self], Error::Aborted { operation, rank: self.rank, reason });
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if self.end.get().is_some() || self.gpu.is_inherited() {
            return;
        }
        if thread::panicking() {
            self.abort("its thread panicked");
        } else {
            // A failure has been logged, and there is nobody else to tell.
            let _ = self.close();
        }
    }
}

impl Locked<'_> {
    fn progress(&self, operation: Operation) -> Result<Progress> {
        let (nccl, mut status) = (self.member.gpu.nccl(), 0);
        // SAFETY: it is locked, and the call only writes to `status`.
        unsafe { call!(nccl, operation, ncclCommGetAsyncError(self.handle, &mut status)) }?;
        nccl.check(operation, "ncclCommGetAsyncError", status)
    }
}

/// Waits until NCCL has finished, on the host, the last call of each communicator.
pub(super) fn wait_for_host(
    comms: &[Locked<'_>],
    operation: Operation,
    limit: Duration,
) -> Result<()> {
    /// A launch that waits for no peer takes less, and is not worth a look at the notices.
    const SPIN_TIME: Duration = Duration::from_micros(200);
    let start = Instant::now();
    let is_done = |comm: &Locked<'_>| comm.progress(operation) == Ok(Progress::Done);
    while start.elapsed() < SPIN_TIME {
        if comms.iter().all(is_done) {
            return Ok(());
        }
        hint::spin_loop();
    }
    wait::poll(operation, limit, || {
        let mut is_done = true;
        for comm in comms {
            if comm.progress(operation)? == Progress::Ongoing {
                comm.member.check_notices(operation)?;
                is_done = false;
            }
        }
        Ok(is_done)
    })
}

/// Aborts those of `members` that have not ended, tells their other ranks, and returns the first
/// cause of `error`. None of them may be locked by this thread.
#[cold]
pub(super) fn fail(members: &[&Member], error: Error) -> Error {
    if matches!(error, Error::Closed { .. }) {
        // That one of them is closed is no fault of the others.
        return error;
    }
    let error = first_cause(members, error);
    let ended: Vec<_> = members.iter().filter(|it| it.end.set(error.clone()).is_ok()).collect();
    if ended.is_empty() {
        return error;
    }
    log!(WARN, rank = ended[0].rank, "{error}");
    for watch in ended.iter().filter_map(|member| member.watch.as_ref()) {
        watch.announce(&error.to_string());
    }
    thread::sleep(HEAD_START);
    // At once, since each abort waits for the kernels of the others.
    wait::clean_up(ended.iter().map(|member| member.release(false)));
    error
}

/// NCCL may see a connection break before a watch says whose it was.
fn first_cause(members: &[&Member], error: Error) -> Error {
    let Error::Gpu { operation, .. } = error else { return error };
    let is_watched = members.iter().any(|member| member.watch.is_some() && member.size > 1);
    let check = || members.iter().try_for_each(|member| member.check_notices(operation));
    let mut cause = None;
    let _ = wait::poll(operation, CAUSE_TIMEOUT, || {
        cause = check().err();
        Ok(cause.is_some() || !is_watched)
    });
    cause.unwrap_or(error)
}

/// The same failure, as met by another call.
fn during(current: Operation, mut error: Error) -> Error {
    if let Error::PeerLost { operation, .. }
    | Error::Unreachable { operation, .. }
    | Error::Aborted { operation, .. }
    | Error::Closed { operation } = &mut error
    {
        *operation = current;
    }
    error
}
