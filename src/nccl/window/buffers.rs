//! The two kinds of memory, for a part and for a call's local buffer.

use crate::nccl::{DeviceBuffer, DeviceTensor};
use crate::{Tensor, TensorMut};

/// Where a rank's part of a [`GpuWindow`](super::GpuWindow) is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Memory {
    /// In the host's memory.
    Host,
    /// In the memory of the rank's GPU.
    Gpu,
}

/// What a put reads. Slices, vectors, arrays, tensors and device buffers convert to it.
#[derive(Debug, Clone, Copy)]
pub struct PutBuffer<'a>(pub(super) Local<'a>);

/// What a get fills. Mutable slices, vectors and arrays, tensors and device buffers convert to it.
#[derive(Debug)]
pub struct GetBuffer<'a>(
    /// Host memory comes from an exclusive borrow, so it may be written.
    pub(super) Local<'a>,
);

#[derive(Debug, Clone, Copy)]
pub(super) enum Local<'a> {
    Host(Tensor<'a>),
    Device(DeviceTensor<'a>),
}

impl<'a> Local<'a> {
    /// Its address, length and dtype. The elements must not be read through it.
    #[inline]
    pub fn shape(self) -> Tensor<'a> {
        match self {
            Self::Host(tensor) => tensor,
            // SAFETY: the host never touches the elements.
            Self::Device(it) => unsafe {
                Tensor::from_raw_parts(it.as_raw().cast(), it.len(), it.dtype())
            },
        }
    }

    #[inline]
    pub fn address(self) -> u64 {
        self.shape().as_ptr().expose_provenance() as u64
    }
}

impl<'a, T: Into<Tensor<'a>>> From<T> for PutBuffer<'a> {
    #[inline]
    fn from(elements: T) -> Self {
        Self(Local::Host(elements.into()))
    }
}

impl<'a, T: Into<TensorMut<'a>>> From<T> for GetBuffer<'a> {
    #[inline]
    fn from(elements: T) -> Self {
        Self(Local::Host(elements.into().into()))
    }
}

macro_rules! from_device {
    ($($from:ty),*) => {$(
        impl<'a> From<$from> for PutBuffer<'a> {
            #[inline]
            fn from(elements: $from) -> Self {
                Self(Local::Device(elements.into()))
            }
        }

        impl<'a> From<$from> for GetBuffer<'a> {
            #[inline]
            fn from(elements: $from) -> Self {
                Self(Local::Device(elements.into()))
            }
        }
    )*};
}

from_device!(DeviceTensor<'a>, &'a DeviceBuffer);
