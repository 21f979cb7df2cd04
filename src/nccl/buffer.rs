//! GPU memory for programs that have no framework to allocate it.

use std::ptr;

use super::ffi::cuda::Cuda;
use super::ffi::{Handle, call};
use super::refusal::{Checked, refused};
use super::{DeviceTensor, Gpu, Stream, wait};
use crate::{DType, Operation, Result, Tensor, TensorMut};

/// Elements in GPU memory that it owns.
///
/// Its copies have finished when they return, and wait for no stream: [synchronise](super::synchronize)
/// the calls that use it first. Dropping it frees the memory once the GPU is idle, in the background
/// if that takes over 3 s.
#[derive(Debug)]
pub struct DeviceBuffer {
    gpu: Gpu,
    address: u64,
    len: usize,
    dtype: DType,
}

impl DeviceBuffer {
    /// Allocates `len` zeros.
    ///
    /// # Errors
    ///
    /// [`Error::Gpu`](crate::Error::Gpu) if the GPU lacks the memory.
    pub fn zeros(gpu: &Gpu, len: usize, dtype: DType) -> Result<Self> {
        let operation = Operation::named("DeviceBuffer::zeros");
        let buffer = Self::allocate(gpu, operation, len, dtype)?;
        // SAFETY: those are the buffer's own bytes.
        buffer.transfer(operation, |cuda, bytes, stream| unsafe {
            call!(cuda, operation, cuMemsetD8Async(buffer.address, 0, bytes, stream))
        })?;
        Ok(buffer)
    }

    /// Allocates a copy of `elements`.
    ///
    /// # Errors
    ///
    /// Those of [`zeros`](Self::zeros) and [`copy_from_host`](Self::copy_from_host).
    pub fn from_host<'a>(gpu: &Gpu, elements: impl Into<Tensor<'a>>) -> Result<Self> {
        let (operation, elements) = (Operation::named("DeviceBuffer::from_host"), elements.into());
        let buffer = Self::allocate(gpu, operation, elements.len(), elements.dtype())?;
        buffer.copy_from_host(elements)?;
        Ok(buffer)
    }

    fn allocate(gpu: &Gpu, operation: Operation, len: usize, dtype: DType) -> Result<Self> {
        // The driver refuses to allocate nothing.
        let (bytes, mut address) = (len.saturating_mul(dtype.size()).max(1), 0);
        // SAFETY: it only writes to `address`.
        gpu.enter(operation, || unsafe {
            call!(gpu.cuda(), operation, cuMemAlloc_v2(&mut address, bytes))
        })?;
        Ok(Self { gpu: gpu.clone(), address, len, dtype })
    }

    /// All its elements.
    #[inline]
    pub fn tensor(&self) -> DeviceTensor<'_> {
        let start = ptr::with_exposed_provenance_mut(self.address as usize);
        // SAFETY: calls are enqueued within the borrow, and `drop` waits for what is enqueued.
        unsafe { DeviceTensor::from_raw_parts(start, self.len, self.dtype) }.on(self.gpu.ordinal())
    }

    /// Overwrites its elements.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`](crate::Error::Refused) if `elements` differ in dtype or number, and
    /// [`Error::Gpu`](crate::Error::Gpu).
    pub fn copy_from_host<'a>(&self, elements: impl Into<Tensor<'a>>) -> Result<()> {
        let (operation, elements) = (Operation::named("copy_from_host"), elements.into());
        (elements.check().and_then(|()| self.check_like(elements.len(), elements.dtype())))
            .map_err(refused(operation.name))?;
        let host = elements.as_ptr().cast();
        // SAFETY: both sides have that many bytes, and the copy ends within the borrow.
        self.transfer(operation, |cuda, bytes, stream| unsafe {
            call!(cuda, operation, cuMemcpyHtoDAsync_v2(self.address, host, bytes, stream))
        })
    }

    /// Copies its elements into `elements`.
    ///
    /// # Errors
    ///
    /// As [`copy_from_host`](Self::copy_from_host).
    pub fn copy_to_host<'a>(&self, elements: impl Into<TensorMut<'a>>) -> Result<()> {
        let (operation, elements) = (Operation::named("copy_to_host"), elements.into());
        (elements.check().and_then(|()| self.check_like(elements.len(), elements.dtype())))
            .map_err(refused(operation.name))?;
        let host = elements.into_bytes();
        // SAFETY: as in `copy_from_host`.
        let copied = self.transfer(operation, |cuda, bytes, stream| unsafe {
            let host = host.as_mut_ptr().cast();
            call!(cuda, operation, cuMemcpyDtoHAsync_v2(host, self.address, bytes, stream))
        });
        if self.dtype == DType::Bool {
            // A peer may have sent any byte.
            host.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        copied
    }

    fn check_like(&self, len: usize, dtype: DType) -> Checked {
        if (len, dtype) == (self.len, self.dtype) {
            return Ok(());
        }
        Err(format!("the host has {len} x {dtype}, but the buffer {} x {}", self.len, self.dtype))
    }

    /// Runs a copy on a stream of its own, where it is behind no call that waits for a peer.
    fn transfer(
        &self,
        operation: Operation,
        start: impl FnOnce(&Cuda, usize, Handle) -> Result<()>,
    ) -> Result<()> {
        let (cuda, stream) = (self.gpu.cuda(), Stream::new(&self.gpu)?);
        self.gpu.enter(operation, || start(cuda, self.tensor().byte_len(), stream.handle))?;
        stream.synchronize(&self.gpu, operation)
    }
}

impl<'a> From<&'a DeviceBuffer> for DeviceTensor<'a> {
    #[inline]
    fn from(buffer: &'a DeviceBuffer) -> Self {
        buffer.tensor()
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        if self.gpu.is_inherited() {
            return;
        }
        let (operation, gpu, address) = (Operation::named("drop"), self.gpu.clone(), self.address);
        wait::clean_up([move || {
            gpu.synchronize(operation)?;
            // SAFETY: no borrow is left to enqueue a call with, and those enqueued have finished.
            gpu.enter(operation, || unsafe { call!(gpu.cuda(), operation, cuMemFree_v2(address)) })
        }]);
    }
}
