//! CUDA streams and events.

use std::ffi::c_void;
use std::sync::Arc;

use allfold_transport::foreign::contain;

use super::Gpu;
use super::ffi::cuda::{
    EVENT_DISABLE_TIMING, LAST_DEFAULT_STREAM, NOT_READY, STREAM_NON_BLOCKING, WAIT_VALUE_GEQ,
};
use super::ffi::{Handle, call, call_one_sided};
use super::refusal::Checked;
use crate::{Operation, Result};

/// A queue of work on a GPU. Clones are the same queue, and the default is CUDA's default stream.
#[derive(Debug, Clone)]
pub struct Stream {
    pub(super) handle: Handle,
    _owner: Option<Arc<Owner>>,
}

impl Stream {
    /// A new stream, which is not ordered with the default one.
    ///
    /// # Errors
    ///
    /// [`Error::Gpu`](crate::Error::Gpu).
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let (operation, mut handle) = (Operation::named("Stream::new"), Handle::NULL);
        // SAFETY: it only writes to `handle`.
        gpu.enter(operation, || unsafe {
            call!(gpu.cuda(), operation, cuStreamCreate(&mut handle, STREAM_NON_BLOCKING))
        })?;
        Ok(Self { handle, _owner: Some(Arc::new(Owner { gpu: gpu.clone(), handle })) })
    }

    /// Borrows a `cudaStream_t` or `CUstream`. Null is the default stream.
    ///
    /// # Safety
    ///
    /// The stream must exist whenever a call is made on it, or it is synchronised. It must not be
    /// `cudaStreamPerThread`, since NCCL launches from threads of its own.
    pub unsafe fn from_raw(stream: *mut c_void) -> Self {
        Self { handle: Handle(stream), _owner: None }
    }

    /// Its `cudaStream_t`.
    pub fn as_raw(&self) -> *mut c_void {
        self.handle.0
    }

    /// Gives the reason to refuse it for a call on `gpu`, if there is one.
    #[inline]
    pub(super) fn check_on(&self, gpu: &Gpu) -> Checked {
        let mut context = Handle::NULL;
        // SAFETY: the stream exists, and the call only writes to `context`.
        let has_context = self.handle.0.addr() > LAST_DEFAULT_STREAM
            && unsafe { (gpu.cuda().cuStreamGetCtx)(self.handle, &mut context) } == 0;
        match has_context.then(|| gpu.other_owner(context)).flatten() {
            Some(other) => {
                Err(format!("the stream is on GPU {other}, but the call on GPU {}", gpu.ordinal()))
            }
            None => Ok(()),
        }
    }

    /// A number that no other stream ever has. A handle is reused, even while its old stream has work.
    pub(super) fn id(&self, gpu: &Gpu, operation: Operation) -> Result<u64> {
        let mut id = 0;
        // SAFETY: the stream exists, and the call only writes to `id`.
        unsafe { call_one_sided!(gpu, operation, cuStreamGetId(self.handle, &mut id)) }?;
        Ok(id)
    }

    /// Whether all that was enqueued on it has finished.
    pub(super) fn is_idle(&self, gpu: &Gpu, operation: Operation) -> Result<bool> {
        let cuda = gpu.cuda();
        // SAFETY: the stream exists, by its owner or by the promise of `from_raw`.
        gpu.enter(operation, || match unsafe { (cuda.cuStreamQuery)(self.handle) } {
            NOT_READY => Ok(false),
            status => cuda.check(operation, "cuStreamQuery", status).map(|()| true),
        })
    }

    /// Waits for all that was enqueued on it, with no time limit.
    pub(super) fn synchronize(&self, gpu: &Gpu, operation: Operation) -> Result<()> {
        // SAFETY: the stream exists.
        gpu.enter(operation, || unsafe {
            call!(gpu.cuda(), operation, cuStreamSynchronize(self.handle))
        })
    }

    /// Whether its calls are being recorded in a CUDA graph, and so do not run.
    pub(super) fn is_capturing(&self, gpu: &Gpu, operation: Operation) -> Result<bool> {
        let mut status = 0;
        // SAFETY: the stream exists, and the call only writes to `status`.
        gpu.enter(operation, || unsafe {
            call!(gpu.cuda(), operation, cuStreamIsCapturing(self.handle, &mut status))
        })?;
        Ok(status != 0)
    }

    /// Enqueues a copy. Each address is in a GPU's memory or in the host's.
    ///
    /// # Safety
    ///
    /// Both ranges stay valid until the copy has finished.
    #[inline]
    pub(super) unsafe fn copy(
        &self,
        gpu: &Gpu,
        operation: Operation,
        (from, to): (u64, u64),
        bytes: usize,
    ) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise, and the stream exists.
        gpu.enter(operation, || unsafe {
            call!(gpu.cuda(), operation, cuMemcpyAsync(to, from, bytes, self.handle))
        })
    }

    /// Holds back later work until the word at the device address `word` is at least `value`.
    ///
    /// # Safety
    ///
    /// The word stays valid until then.
    pub(super) unsafe fn wait_for_value(
        &self,
        gpu: &Gpu,
        operation: Operation,
        word: u64,
        value: u64,
    ) -> Result<()> {
        // SAFETY: the caller's promise, and the stream exists.
        unsafe {
            call_one_sided!(
                gpu,
                operation,
                cuStreamWaitValue64_v2(self.handle, word, value, WAIT_VALUE_GEQ)
            )
        }
    }

    /// Enqueues a write of `value` to the word at the device address `word`.
    ///
    /// # Safety
    ///
    /// The word stays valid until then.
    pub(super) unsafe fn write_value(
        &self,
        gpu: &Gpu,
        operation: Operation,
        word: u64,
        value: u64,
    ) -> Result<()> {
        // SAFETY: the caller's promise, and the stream exists.
        unsafe {
            call_one_sided!(gpu, operation, cuStreamWriteValue64_v2(self.handle, word, value, 0))
        }
    }

    /// Has a thread of the driver's run `callback` after the work so far. It must not call CUDA.
    ///
    /// # Safety
    ///
    /// The stream is not capturing, since a graph would run the callback more than once.
    pub(super) unsafe fn then<F: FnOnce() + Send + 'static>(
        &self,
        gpu: &Gpu,
        operation: Operation,
        callback: F,
    ) -> Result<()> {
        unsafe extern "C" fn run<F: FnOnce()>(callback: *mut c_void) {
            // SAFETY: it is the box below, and the driver calls this once.
            contain(unsafe { Box::from_raw(callback.cast::<F>()) });
        }
        gpu.enter(operation, || {
            let callback = Box::into_raw(Box::new(callback));
            // SAFETY: the stream exists. After an error the driver does not have the box.
            unsafe {
                call!(
                    gpu.cuda(),
                    operation,
                    cuLaunchHostFunc(self.handle, run::<F>, callback.cast())
                )
                .inspect_err(|_| drop(Box::from_raw(callback)))
            }
        })
    }
}

/// A place in a stream. One that has not been recorded counts as reached.
pub(super) struct Event {
    gpu: Gpu,
    handle: Handle,
}

impl Event {
    pub fn new(gpu: &Gpu, operation: Operation) -> Result<Self> {
        let mut handle = Handle::NULL;
        // SAFETY: it only writes to `handle`.
        gpu.enter(operation, || unsafe {
            call!(gpu.cuda(), operation, cuEventCreate(&mut handle, EVENT_DISABLE_TIMING))
        })?;
        Ok(Self { gpu: gpu.clone(), handle })
    }

    /// Moves it to the end of `stream`.
    pub fn record(&self, stream: &Stream, operation: Operation) -> Result<()> {
        // SAFETY: both exist.
        self.gpu.enter(operation, || unsafe {
            call!(self.gpu.cuda(), operation, cuEventRecord(self.handle, stream.handle))
        })
    }

    pub fn is_reached(&self, operation: Operation) -> Result<bool> {
        let cuda = self.gpu.cuda();
        // SAFETY: the event exists.
        self.gpu.enter(operation, || match unsafe { (cuda.cuEventQuery)(self.handle) } {
            NOT_READY => Ok(false),
            status => cuda.check(operation, "cuEventQuery", status).map(|()| true),
        })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if !self.gpu.is_inherited() {
            // SAFETY: nothing else has the event. The driver returns at once.
            unsafe { (self.gpu.cuda().cuEventDestroy_v2)(self.handle) };
        }
    }
}

impl Default for Stream {
    fn default() -> Self {
        Self { handle: Handle::NULL, _owner: None }
    }
}

#[derive(Debug)]
struct Owner {
    gpu: Gpu,
    handle: Handle,
}

impl Drop for Owner {
    fn drop(&mut self) {
        if !self.gpu.is_inherited() {
            // SAFETY: nothing else has the stream. The driver returns at once, and lets its work finish.
            unsafe { (self.gpu.cuda().cuStreamDestroy_v2)(self.handle) };
        }
    }
}
