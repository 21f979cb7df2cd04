//! An `ncclComm_t`, and the thread that its calls are made on.
//!
//! Before 2.19, NCCL keeps an unfinished call in thread-local variables, so only the thread that made
//! the call can abort it. An abort also waits for all the GPU's kernels, so that must not be a thread
//! of the user's. With those releases the communicator's worker makes every call, and the abort.

use std::thread;
use std::time::Duration;

use super::ffi::nccl::Progress;
use super::ffi::{Handle, call};
use super::worker::Worker;
use super::{Gpu, Version, wait};
use crate::{Operation, Result};

const ABORTS_FROM_ANY_THREAD: Version = Version::new(2, 19, 0);
/// NCCL's thread uses a communicator briefly after it has given the result of a call.
const SETTLE_TIME: Duration = Duration::from_millis(50);

/// For one thread at a time.
pub(super) struct RawComm {
    gpu: Gpu,
    pub handle: Handle,
    pub is_blocking: bool,
    /// Kept with every release, since NCCL may point to the thread-local variables of the init.
    worker: Worker,
    /// It has an unfinished call in a group that went through another's [`enter`](Self::enter).
    pub is_in_foreign_group: bool,
}

impl RawComm {
    /// # Safety
    ///
    /// The `worker` made the communicator, and nothing else has the `handle`.
    pub unsafe fn new(gpu: &Gpu, handle: Handle, is_blocking: bool, worker: Worker) -> Self {
        Self { gpu: gpu.clone(), handle, is_blocking, worker, is_in_foreign_group: false }
    }

    #[inline]
    fn needs_worker(&self) -> bool {
        !self.is_blocking && self.gpu.nccl_version() < ABORTS_FROM_ANY_THREAD
    }

    /// Runs `calls` with its GPU current, on a thread where [`free`](Self::free) can abort them.
    #[inline]
    pub fn enter<T: Send>(
        &self,
        operation: Operation,
        calls: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        let enter = || self.gpu.enter(operation, calls);
        if self.needs_worker() { self.worker.run(enter) } else { enter() }
    }

    /// How far its last call has got on the host.
    pub fn progress(&self, operation: Operation) -> Result<Progress> {
        // SAFETY: only `free` ends the communicator.
        unsafe { progress(&self.gpu, operation, self.handle) }
    }

    /// Aborts it unless it `is_flushed`. This waits for all the GPU's kernels.
    pub fn free(self, operation: Operation, is_flushed: bool) -> Result<()> {
        if self.is_in_foreign_group && self.needs_worker() {
            // The abort of the other communicator ends the group's calls.
            let has_ended = || Ok(self.progress(operation) != Ok(Progress::Ongoing));
            wait::poll(operation, Duration::MAX, has_ended)?;
            thread::sleep(SETTLE_TIME);
        }
        // SAFETY: nothing else has the handle.
        self.enter(operation, || unsafe {
            if is_flushed {
                call!(self.gpu.nccl(), operation, ncclCommDestroy(self.handle)).map(drop)
            } else {
                abort(&self.gpu, operation, self.handle)
            }
        })
    }
}

/// # Safety
///
/// The communicator exists.
pub(super) unsafe fn progress(gpu: &Gpu, operation: Operation, comm: Handle) -> Result<Progress> {
    let (nccl, mut status) = (gpu.nccl(), 0);
    // SAFETY: the caller's promise, and the call only writes to `status`.
    unsafe { call!(nccl, operation, ncclCommGetAsyncError(comm, &mut status)) }?;
    nccl.check(operation, "ncclCommGetAsyncError", status)
}

/// # Safety
///
/// `comm` is null, or a communicator that is not used again.
pub(super) unsafe fn abort(gpu: &Gpu, operation: Operation, comm: Handle) -> Result<()> {
    // SAFETY: the caller's promise.
    gpu.enter(operation, || unsafe { call!(gpu.nccl(), operation, ncclCommAbort(comm)) }).map(drop)
}
