//! Borrowed elements, whose type may be known only at run time.

use std::marker::PhantomData;
use std::{ptr, slice};

use crate::{DType, Element};

/// Elements that a call reads.
///
/// Slices, vectors, arrays and scalars convert to it, so only a caller that learns the dtype at run time
/// needs to name it.
#[derive(Debug, Clone, Copy)]
pub struct Tensor<'a> {
    start: *const u8,
    byte_len: usize,
    dtype: DType,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: it is a shared borrow of plain data.
unsafe impl Send for Tensor<'_> {}
// SAFETY: as above.
unsafe impl Sync for Tensor<'_> {}

impl<'a> Tensor<'a> {
    /// Views `bytes` as elements of `dtype`, in this machine's byte order. A call refuses the
    /// tensor unless they are whole, aligned elements.
    #[inline]
    pub fn from_bytes(bytes: &'a [u8], dtype: DType) -> Self {
        Self::new(bytes.as_ptr(), bytes.len(), dtype)
    }

    /// Views the `count` elements of `dtype` at `start`, which may be null if `count` is 0. A call
    /// refuses the tensor if `start` is otherwise null, or is misaligned.
    ///
    /// # Safety
    ///
    /// Unless `start` is null: for `'a`, the elements must be initialised and readable, and nothing
    /// may write to them.
    #[inline]
    pub unsafe fn from_raw_parts(start: *const u8, count: usize, dtype: DType) -> Self {
        Self::new(start, count.saturating_mul(dtype.size()), dtype)
    }

    #[inline]
    fn new(start: *const u8, byte_len: usize, dtype: DType) -> Self {
        // Whatever address an empty tensor came with, it gets one that suits a slice of any dtype.
        let start = if byte_len == 0 { ptr::dangling::<u64>().cast() } else { start };
        Self { start, byte_len, dtype, borrow: PhantomData }
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The number of whole elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.byte_len >> self.dtype.size().trailing_zeros()
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub(crate) fn as_ptr(&self) -> *const u8 {
        self.start
    }

    #[inline]
    pub(crate) fn byte_len(&self) -> usize {
        self.byte_len
    }

    /// Whether the address would pass `check`, on any platform.
    #[inline]
    pub(crate) fn is_well_placed(&self) -> bool {
        !self.start.is_null() && self.start.addr() & (self.dtype.size() - 1) == 0
    }

    /// Gives the reason to refuse this tensor, if there is one.
    #[inline]
    pub(crate) fn check(&self) -> Result<(), String> {
        let flaw = if self.start.is_null() {
            Flaw::Null
        } else if self.byte_len > isize::MAX as usize {
            Flaw::TooLong
        } else if self.byte_len & (self.dtype.size() - 1) != 0 {
            Flaw::Partial
        } else if self.start.addr() & (self.dtype.alignment() - 1) != 0 {
            Flaw::Misaligned
        } else {
            return Ok(());
        };
        Err(self.describe(flaw))
    }

    /// The same check, for elements that the host cannot read.
    #[cfg(feature = "nccl")]
    #[inline]
    pub(crate) fn check_place(start: *const u8, count: usize, dtype: DType) -> Result<(), String> {
        Self::new(start, count.saturating_mul(dtype.size()), dtype).check()
    }

    #[cold]
    fn describe(&self, flaw: Flaw) -> String {
        let Self { start, byte_len, dtype, .. } = *self;
        match flaw {
            Flaw::Null => format!("a tensor of {} {dtype} elements has a null address", self.len()),
            Flaw::TooLong => format!("a tensor has more {dtype} elements than memory can hold"),
            Flaw::Partial => format!(
                "{byte_len} bytes are not a whole number of {dtype} elements, which have {} each",
                dtype.size()
            ),
            Flaw::Misaligned => format!(
                "the address {start:p} is not aligned to {} bytes, as {dtype} elements must be",
                dtype.alignment()
            ),
        }
    }
}

enum Flaw {
    Null,
    TooLong,
    Partial,
    Misaligned,
}

/// Elements that a call writes, and may read first.
///
/// Mutable slices, vectors, arrays and scalars convert to it, so only a caller that learns the dtype at run
/// time needs to name it.
#[derive(Debug)]
pub struct TensorMut<'a>(
    /// Made from an exclusive borrow, so its pointer may be written through.
    Tensor<'a>,
);

impl<'a> TensorMut<'a> {
    /// Views `bytes` as elements of `dtype`, as [`Tensor::from_bytes`] does.
    #[inline]
    pub fn from_bytes(bytes: &'a mut [u8], dtype: DType) -> Self {
        Self(Tensor::new(bytes.as_mut_ptr(), bytes.len(), dtype))
    }

    /// Views the `count` elements of `dtype` at `start`, as [`Tensor::from_raw_parts`] does.
    ///
    /// # Safety
    ///
    /// Unless `start` is null: for `'a`, the elements must be initialised, readable and writable,
    /// and nothing else may use them.
    #[inline]
    pub unsafe fn from_raw_parts(start: *mut u8, count: usize, dtype: DType) -> Self {
        // SAFETY: the caller promises more than a `Tensor` needs.
        Self(unsafe { Tensor::from_raw_parts(start, count, dtype) })
    }

    /// Lends the elements to one call, and keeps this tensor for the next.
    #[inline]
    pub fn reborrow(&mut self) -> TensorMut<'_> {
        TensorMut(self.0)
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.0.dtype()
    }

    /// The number of whole elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(crate) fn as_ptr(&self) -> *const u8 {
        self.0.as_ptr()
    }

    #[inline]
    pub(crate) fn as_tensor(&self) -> Tensor<'_> {
        self.0
    }

    #[inline]
    pub(crate) fn is_well_placed(&self) -> bool {
        self.0.is_well_placed()
    }

    /// The bytes of a tensor that has passed its check. Only 0 and 1 may be written to a `bool`'s.
    pub(crate) fn into_bytes(self) -> &'a mut [u8] {
        // SAFETY: it is an exclusive borrow of initialised elements, which have no padding.
        unsafe { slice::from_raw_parts_mut(self.as_ptr().cast_mut(), self.byte_len()) }
    }

    #[inline]
    pub(crate) fn byte_len(&self) -> usize {
        self.0.byte_len()
    }

    /// Gives the reason to refuse this tensor, if there is one.
    #[inline]
    pub(crate) fn check(&self) -> Result<(), String> {
        self.0.check()
    }
}

impl<'a> From<TensorMut<'a>> for Tensor<'a> {
    #[inline]
    fn from(tensor: TensorMut<'a>) -> Self {
        tensor.0
    }
}

macro_rules! from_container {
    ($container:ty $(, const $length:ident)?) => {
        impl<'a, T: Element $(, const $length: usize)?> From<&'a $container> for Tensor<'a> {
            fn from(elements: &'a $container) -> Self {
                Self::new(elements.as_ptr().cast(), elements.len() * size_of::<T>(), T::DTYPE)
            }
        }

        impl<'a, T: Element $(, const $length: usize)?> From<&'a mut $container> for Tensor<'a> {
            fn from(elements: &'a mut $container) -> Self {
                Self::from(&*elements)
            }
        }

        impl<'a, T: Element $(, const $length: usize)?> From<&'a mut $container> for TensorMut<'a> {
            fn from(elements: &'a mut $container) -> Self {
                let byte_len = elements.len() * size_of::<T>();
                Self(Tensor::new(elements.as_mut_ptr().cast(), byte_len, T::DTYPE))
            }
        }
    };
}

impl<'a, T: Element> From<&'a T> for Tensor<'a> {
    fn from(scalar: &'a T) -> Self {
        slice::from_ref(scalar).into()
    }
}

impl<'a, T: Element> From<&'a mut T> for Tensor<'a> {
    fn from(scalar: &'a mut T) -> Self {
        slice::from_ref(scalar).into()
    }
}

impl<'a, T: Element> From<&'a mut T> for TensorMut<'a> {
    fn from(scalar: &'a mut T) -> Self {
        slice::from_mut(scalar).into()
    }
}

from_container!([T]);
from_container!(Vec<T>);
from_container!([T; N], const N);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn containers_give_their_dtype_length_and_address() {
        let mut vector = vec![1i16, 2, 3];
        let start = vector.as_ptr().cast();
        let tensor = Tensor::from(&vector);
        assert_eq!((tensor.dtype(), tensor.len(), tensor.byte_len()), (DType::I16, 3, 6));
        assert_eq!((tensor.as_ptr(), tensor.check()), (start, Ok(())));

        let mut tensor = TensorMut::from(&mut vector[..2]);
        assert_eq!((tensor.dtype(), tensor.len(), tensor.byte_len()), (DType::I16, 2, 4));
        assert_eq!(tensor.reborrow().as_ptr(), start);
        assert_eq!(TensorMut::from(&mut [true; 5]).len(), 5);
    }

    #[test]
    fn bytes_must_be_whole_aligned_elements() {
        #[repr(align(8))]
        struct Aligned([u8; 24]);
        let bytes = &mut Aligned([0; 24]).0;
        for &dtype in DType::ALL {
            assert_eq!(Tensor::from_bytes(bytes, dtype).check(), Ok(()));
            let partial = Tensor::from_bytes(&bytes[..9], dtype).check();
            let misaligned = TensorMut::from_bytes(&mut bytes[1..9], dtype).check();
            if dtype.size() == 1 {
                assert_eq!((partial, misaligned), (Ok(()), Ok(())));
            } else {
                assert!(partial.unwrap_err().starts_with("9 bytes are not a whole number of"));
                assert!(misaligned.unwrap_err().contains("is not aligned to"));
            }
        }
    }

    #[test]
    fn only_an_empty_tensor_may_have_any_address() {
        // SAFETY: no element is ever read.
        let raw = |start, count| unsafe { Tensor::from_raw_parts(start, count, DType::F64) };
        for empty in [raw(ptr::null(), 0), Tensor::from_bytes(&[], DType::F64)] {
            assert!(empty.is_empty() && !empty.as_ptr().is_null());
            assert_eq!(empty.check(), Ok(()));
        }
        assert!(raw(ptr::null(), 3).check().unwrap_err().contains("null address"));
        let wrapping_count = usize::MAX / 8 + 2;
        let reason = raw(ptr::dangling::<f64>().cast(), wrapping_count).check().unwrap_err();
        assert!(reason.contains("than memory can hold"));
    }
}
