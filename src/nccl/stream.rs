//! CUDA streams.

use std::ffi::c_void;
use std::sync::Arc;

use super::Gpu;
use super::ffi::cuda::{NOT_READY, STREAM_NON_BLOCKING};
use super::ffi::{Handle, call};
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

    /// Whether all that was enqueued on it has finished.
    pub(super) fn is_idle(&self, gpu: &Gpu, operation: Operation) -> Result<bool> {
        let cuda = gpu.cuda();
        // SAFETY: the stream exists, by its owner or by the promise of `from_raw`.
        gpu.enter(operation, || match unsafe { (cuda.cuStreamQuery)(self.handle) } {
            NOT_READY => Ok(false),
            status => cuda.check(operation, "cuStreamQuery", status).map(|()| true),
        })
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
