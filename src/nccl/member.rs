//! This process's membership of one NCCL communicator, from its start to its end.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, TryLockError};
use std::time::{Duration, Instant};
use std::{hint, slice, thread};

use allfold_transport::log;

use super::ffi::nccl::Progress;
use super::ffi::{Handle, call};
use super::init::{self, INIT};
use super::raw::RawComm;
use super::stream::Event;
use super::wait::{self, GRACE};
use super::watch::{NOTICE_TIME, Watch, during};
use super::{Gpu, Stream, UniqueId};
use crate::{Error, Operation, Result};

const CLOSE: Operation = Operation::named("close");

/// After an NCCL error, how long to wait for a failure notice that names the rank at fault.
const CAUSE_TIMEOUT: Duration = Duration::from_secs(1);
/// A blocking communicator has at most twice this many calls in flight. The driver holds more.
const BATCH: u32 = 128;

pub(super) struct Member {
    pub gpu: Gpu,
    pub group_id: u64,
    pub rank: usize,
    pub size: usize,
    watch: Option<Watch>,
    /// NCCL allows one thread at a time in a communicator. `None` once it is given up.
    comm: Mutex<Option<Comm>>,
    /// Whoever sets it gives up the communicator.
    end: OnceLock<Error>,
    collectives: AtomicU64,
    /// Nothing has been enqueued since a synchronise succeeded.
    pub synchronized: AtomicBool,
}

struct Comm {
    raw: RawComm,
    /// If it is blocking: how many calls it has had, and where the latest batch of them began.
    batch: Option<(u32, Event)>,
}

/// The sole use of a communicator that has not ended.
pub(super) struct Locked<'a> {
    member: &'a Member,
    guard: MutexGuard<'a, Option<Comm>>,
}

impl Member {
    pub fn join(
        gpu: &Gpu,
        id: &UniqueId,
        (rank, size): (c_int, c_int),
        watch: Option<Watch>,
        limit: Duration,
    ) -> Result<Self> {
        let mut member = Self {
            gpu: gpu.clone(),
            group_id: id.digest(),
            rank: rank as usize,
            size: size as usize,
            watch,
            comm: Mutex::default(),
            end: OnceLock::new(),
            collectives: 0.into(),
            synchronized: true.into(),
        };
        let start = || {
            let event = Event::new(gpu, INIT)?;
            let raw = init::run(gpu, id, (rank, size), limit, || member.check_notices(INIT))?;
            let batch = raw.is_blocking.then_some((0, event));
            Ok(Comm { raw, batch })
        };
        member.comm = Mutex::new(Some(start().map_err(|error| fail(&[&member], error))?));
        Ok(member)
    }

    #[inline]
    pub fn lock(&self, operation: Operation) -> Result<Locked<'_>> {
        let guard = self.comm.lock().unwrap_or_else(PoisonError::into_inner);
        match self.end.get() {
            None => Ok(Locked { member: self, guard }),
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
        match self.comm.try_lock() {
            Ok(guard) if guard.is_some() => {
                Locked { member: self, guard }.progress(operation).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// Lets enqueued work finish for a short while, and frees the communicator.
    pub fn close(&self) -> Result<()> {
        let finalize = || {
            let comm = self.lock(CLOSE)?;
            let is_flushed = comm.finalize()?;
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
        wait::clean_up(self.release(is_flushed));
        Ok(())
    }

    /// The job of freeing a communicator that has ended, which aborts it unless it `is_flushed`.
    /// There is none if a thread is stuck in a blocking call on it.
    fn release(&self, is_flushed: bool) -> Option<impl FnOnce() -> Result<()> + Send + use<>> {
        let mut comm = None;
        let take = || {
            let mut guard = match self.comm.try_lock() {
                Ok(guard) => guard,
                Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
                Err(TryLockError::WouldBlock) => return Ok(false),
            };
            comm = guard.take();
            Ok(true)
        };
        if wait::poll(CLOSE, GRACE, take).is_err() {
            log!(WARN, "a thread is waiting inside NCCL, so its communicator cannot be aborted");
        }
        let raw = comm?.raw;
        Some(move || raw.free(CLOSE, is_flushed))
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
        if self.gpu.is_inherited() {
            return;
        }
        if self.end.get().is_some() {
            wait::clean_up(self.release(false));
        } else if thread::panicking() {
            self.abort("its thread panicked");
        } else {
            // A failure has been logged, and there is nobody else to tell.
            let _ = self.close();
        }
    }
}

impl Locked<'_> {
    #[inline]
    fn comm(&self) -> &Comm {
        self.guard.as_ref().expect("a communicator is given up only after it has ended")
    }

    #[inline]
    fn comm_mut(&mut self) -> &mut Comm {
        self.guard.as_mut().expect("a communicator is given up only after it has ended")
    }

    #[inline]
    pub fn handle(&self) -> Handle {
        self.comm().raw.handle
    }

    /// Nothing can safely interrupt a blocking call. So it is not made if a rank is known to be
    /// lost, or if the driver's queue might be full of kernels that wait for one.
    #[inline]
    pub fn admit(&mut self, stream: &Stream, operation: Operation, limit: Duration) -> Result<()> {
        let member = self.member;
        let Comm { raw, batch: Some((calls, batch_start)) } = self.comm_mut() else {
            return Ok(());
        };
        if member.watch.as_ref().is_some_and(Watch::has_news) {
            member.check_notices(operation)?;
        }
        *calls = calls.wrapping_add(1);
        if !calls.is_multiple_of(BATCH) || stream.is_capturing(&member.gpu, operation)? {
            return Ok(());
        }
        wait::poll(operation, limit, || {
            member.check_notices(operation)?;
            raw.progress(operation)?;
            batch_start.is_reached(operation)
        })?;
        batch_start.record(stream, operation)
    }

    /// Gives enqueued work a short while to finish. False if NCCL still waits for other ranks.
    fn finalize(&self) -> Result<bool> {
        let Member { gpu, synchronized, .. } = self.member;
        if self.comm().raw.is_blocking {
            // NCCL's own wait would have no limit. Destroying the communicator finalises it.
            let gpu = gpu.clone();
            if synchronized.load(Relaxed) || wait::within_grace([move || gpu.synchronize(CLOSE)]) {
                return Ok(true);
            }
            return Err(Error::TimedOut { operation: CLOSE, after: GRACE, ranks: Vec::new() });
        }
        // SAFETY: it is locked.
        let finalize = || unsafe { call!(gpu.nccl(), CLOSE, ncclCommFinalize(self.handle())) };
        self.comm().raw.enter(CLOSE, finalize)?;
        match wait_for_host(slice::from_ref(self), CLOSE, GRACE) {
            // With our own work done, NCCL can only be waiting for other ranks to close.
            Err(Error::TimedOut { .. }) if synchronized.load(Relaxed) => Ok(false),
            settled => settled.map(|()| true),
        }
    }

    fn progress(&self, operation: Operation) -> Result<Progress> {
        self.comm().raw.progress(operation)
    }
}

/// Makes `calls` on `comms`, with the first one's GPU current, and waits until NCCL has finished
/// them on the host.
#[inline]
pub(super) fn issue<'a>(
    comms: &mut [Locked<'a>],
    operation: Operation,
    limit: Duration,
    calls: impl FnOnce(&[Locked<'a>]) -> Result<Progress> + Send,
) -> Result<()> {
    let first = &comms[0].comm().raw;
    // Only a blocking call is taken at its word: in 2.18, a send that has just begun says it is done.
    if first.enter(operation, || calls(comms))? == Progress::Done && first.is_blocking {
        return Ok(());
    }
    wait_for_host(comms, operation, limit).inspect_err(|_| {
        comms[1..].iter_mut().for_each(|comm| comm.comm_mut().raw.is_in_foreign_group = true);
    })
}

fn wait_for_host(comms: &[Locked<'_>], operation: Operation, limit: Duration) -> Result<()> {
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
    if let Some(first) = ended.first() {
        log!(WARN, rank = first.rank, "{error}");
        for watch in ended.iter().filter_map(|member| member.watch.as_ref()) {
            watch.announce(&error.to_string());
        }
        thread::sleep(NOTICE_TIME);
        // At once, since each abort waits for the kernels of the others.
        wait::clean_up(ended.iter().filter_map(|member| member.release(false)));
    }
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
