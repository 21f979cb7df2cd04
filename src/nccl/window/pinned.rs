//! Host memory that a GPU can address.

use std::alloc::{self, Layout};
use std::any::Any;
use std::io;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use crate::nccl::Gpu;
use crate::nccl::ffi::call;
use crate::nccl::ffi::cuda::REGISTER_PORTABLE_AND_MAPPED;
use crate::{Error, Operation, Result};

/// No smaller than a page, so that two allocations never share one.
const ALIGNMENT: usize = 64 << 10;

/// Zeroed pages of the heap. They can be freed on any thread, since that calls no CUDA.
pub(super) struct Pages {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it owns its memory, and gives out only the address.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    /// At least `bytes`, which is not 0.
    pub fn new(bytes: usize) -> Result<Arc<Self>> {
        let layout = Layout::from_size_align(bytes, ALIGNMENT).map(|it| it.pad_to_align()).ok();
        // SAFETY: the size is above zero.
        let allocate =
            |layout| Some((NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?, layout));
        let (start, layout) = layout.and_then(allocate).ok_or_else(|| {
            Error::system("allocate a staging buffer", &io::ErrorKind::OutOfMemory.into())
        })?;
        Ok(Arc::new(Self { start, layout }))
    }

    pub fn address(&self) -> u64 {
        self.start.as_ptr().expose_provenance() as u64
    }

    pub fn pin(self: &Arc<Self>, gpu: &Gpu, operation: Operation) -> Result<Pinned> {
        // SAFETY: the range is the one that `self` owns.
        unsafe { Pinned::new(gpu, operation, (self.address(), self.layout.size()), self.clone()) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it so.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) };
    }
}

/// A range that is registered with the driver. Dropping it waits until the GPU is idle.
pub(super) struct Pinned {
    gpu: Gpu,
    start: u64,
    on_device: u64,
    _owner: Arc<dyn Any + Send + Sync>,
}

impl Pinned {
    /// # Safety
    ///
    /// The range is valid for as long as `owner` lives.
    pub unsafe fn new(
        gpu: &Gpu,
        operation: Operation,
        (start, bytes): (u64, usize),
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Result<Self> {
        let (cuda, host) = (gpu.cuda(), pointer(start).cast());
        // SAFETY: the caller's promise. The second call only writes to `on_device`.
        gpu.enter(operation, || unsafe {
            call!(
                cuda,
                operation,
                cuMemHostRegister_v2(host, bytes, REGISTER_PORTABLE_AND_MAPPED)
            )?;
            let mut pinned = Self { gpu: gpu.clone(), start, on_device: 0, _owner: owner };
            call!(cuda, operation, cuMemHostGetDevicePointer_v2(&mut pinned.on_device, host, 0))?;
            Ok(pinned)
        })
    }

    /// The GPU's address for the byte that the host has at `address`.
    pub fn on_device(&self, address: u64) -> u64 {
        self.on_device + (address - self.start)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let (gpu, operation) = (&self.gpu, Operation::named("close"));
        // SAFETY: `new` registered it. The call fails only once the GPU can run nothing more.
        let _ = gpu.enter(operation, || unsafe {
            call!(gpu.cuda(), operation, cuMemHostUnregister(pointer(self.start).cast()))
        });
    }
}

#[inline]
pub(super) fn pointer(address: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address as usize)
}
