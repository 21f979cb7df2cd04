//! Borrowed elements in GPU memory.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::Range;

use super::refusal::{Checked, refused};
use crate::{DType, Result, Tensor};

/// Elements in GPU memory that a call reads or writes.
///
/// A [`&DeviceBuffer`](super::DeviceBuffer) converts to it. The host never touches the elements
/// through it, so copies may overlap, and streams alone order what happens to them.
#[derive(Debug, Clone, Copy)]
pub struct DeviceTensor<'a> {
    address: usize,
    len: usize,
    dtype: DType,
    /// Known only for a buffer's elements.
    gpu: Option<u32>,
    borrow: PhantomData<&'a ()>,
}

impl DeviceTensor<'_> {
    /// Views the `count` elements of `dtype` at the device address `start`, which may be null if
    /// `count` is 0. A call refuses the tensor if `start` is otherwise null, or is misaligned.
    ///
    /// # Safety
    ///
    /// The elements must be memory that the GPU may read, and write if a call outputs to them. That
    /// must hold until each call that is given them has finished on its stream.
    #[inline]
    pub unsafe fn from_raw_parts(start: *mut c_void, count: usize, dtype: DType) -> Self {
        Self {
            address: start.expose_provenance(),
            len: count,
            dtype,
            gpu: None,
            borrow: PhantomData,
        }
    }

    /// The device address of the first element.
    #[inline]
    pub fn as_raw(&self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The elements in `range`.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`](crate::Error::Refused) if it is not within the tensor.
    pub fn slice(&self, range: Range<usize>) -> Result<Self> {
        self.check().map_err(refused("slice"))?;
        if range.start > range.end || range.end > self.len {
            return Err(refused("slice")(format!("{range:?} is not within {} elements", self.len)));
        }
        Ok(self.part(range.start, range.len()))
    }

    /// The `index`th of `count` equal blocks of a tensor that has passed its check.
    #[inline]
    pub(super) fn block(&self, index: usize, count: usize) -> Self {
        let len = self.len / count;
        self.part(index * len, len)
    }

    fn part(&self, start: usize, len: usize) -> Self {
        Self { address: self.address.wrapping_add(start * self.dtype.size()), len, ..*self }
    }

    #[inline]
    pub(super) fn byte_len(&self) -> usize {
        self.len * self.dtype.size()
    }

    /// Whether two tensors that have passed their checks share a byte.
    #[inline]
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let end = |tensor: &Self| tensor.address.saturating_add(tensor.byte_len());
        self.address.max(other.address) < end(self).min(end(other))
    }

    /// Gives the reason to refuse this tensor, if there is one.
    #[inline]
    pub(super) fn check(&self) -> Checked {
        Tensor::check_place(self.as_raw().cast(), self.len, self.dtype)
    }

    /// The same, for a call on the GPU of this ordinal.
    #[inline]
    pub(super) fn check_on(&self, ordinal: usize) -> Checked {
        match self.gpu {
            Some(gpu) if gpu as usize != ordinal => {
                Err(format!("a buffer is on GPU {gpu}, but the call on GPU {ordinal}"))
            }
            _ => self.check(),
        }
    }

    #[inline]
    pub(super) fn on(self, ordinal: usize) -> Self {
        Self { gpu: Some(ordinal as u32), ..self }
    }
}

#[test]
fn a_buffer_and_its_slices_are_refused_on_another_gpu() {
    // SAFETY: no call is given it.
    let anywhere = unsafe { DeviceTensor::from_raw_parts(64 as *mut _, 4, DType::F32) };
    let part = anywhere.on(1).slice(1..3).unwrap();
    assert_eq!((anywhere.check_on(0), part.check_on(1)), (Ok(()), Ok(())));
    assert_eq!(part.check_on(0).unwrap_err(), "a buffer is on GPU 1, but the call on GPU 0");
}
