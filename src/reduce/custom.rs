//! A user's own function as a kernel.

use std::sync::Arc;
use std::{fmt, ptr, slice};

use allfold_transport::foreign::{Contained, contain};

use super::NORMALISE_BOOLS;
use crate::{DType, Element};

/// A user's function panicked. What it was writing holds valid elements of no meaning.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Panicked;

/// The elements that are copied at a time, when the function cannot work on them where they are.
const CHUNK: usize = 256;

/// A function whose element type has been erased.
#[derive(Clone)]
pub(crate) struct Custom(Arc<dyn Erased>);

impl Custom {
    pub(super) fn new<T: Element>(
        function: impl Fn(&mut [T], &[T]) + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Typed::<T>(Contained::new(Box::new(function)))))
    }

    pub(super) fn dtype(&self) -> DType {
        self.0.dtype()
    }

    /// A call of the function with the arguments of a [`Kernel`](super::Kernel).
    pub(crate) fn bind(
        &self,
        into: *mut u8,
        left: *const u8,
        right: *const u8,
        count: usize,
    ) -> Invocation {
        Invocation { function: self.clone(), into, left, right, count }
    }
}

/// One call of a user's function, yet to be made.
pub(crate) struct Invocation {
    function: Custom,
    into: *mut u8,
    left: *const u8,
    right: *const u8,
    count: usize,
}

// SAFETY: only `run` uses the pointers, and its caller answers for them.
unsafe impl Send for Invocation {}

impl Invocation {
    /// # Safety
    ///
    /// As for a [`Kernel`](super::Kernel).
    pub(crate) unsafe fn run(self) -> Result<(), Panicked> {
        let Self { function, into, left, right, count } = self;
        // SAFETY: the caller's promise.
        contain(|| unsafe { function.0.combine(into, left, right, count) }).ok_or(Panicked)
    }
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a function of {}", self.dtype())
    }
}

trait Erased: Send + Sync {
    fn dtype(&self) -> DType;

    unsafe fn combine(&self, into: *mut u8, left: *const u8, right: *const u8, count: usize);
}

type Function<T> = dyn Fn(&mut [T], &[T]) + Send + Sync;

struct Typed<T>(Contained<Box<Function<T>>>);

impl<T: Element> Erased for Typed<T> {
    fn dtype(&self) -> DType {
        T::DTYPE
    }

    unsafe fn combine(&self, into: *mut u8, left: *const u8, right: *const u8, count: usize) {
        if count == 0 {
            return;
        }
        let (results, others) = (into.cast::<T>(), right.cast::<T>());
        let are_slices = T::DTYPE != DType::Bool && results.is_aligned() && others.is_aligned();
        if are_slices && !ptr::eq(into, right) {
            // SAFETY: the caller lends `count` elements of each. They are aligned, any bits are
            // valid in them, and `into` is apart from `right`.
            unsafe {
                copy(T::DTYPE, into, left, count);
                let results = slice::from_raw_parts_mut(results, count);
                return self.0(results, slice::from_raw_parts(others, count));
            }
        }
        let (mut results, mut others) = ([T::default(); CHUNK], [T::default(); CHUNK]);
        for start in (0..count).step_by(CHUNK) {
            let (offset, count) = (start * size_of::<T>(), CHUNK.min(count - start));
            // SAFETY: the chunk is within the operands and the arrays, and `copy` writes only
            // valid elements.
            unsafe {
                copy(T::DTYPE, results.as_mut_ptr().cast(), left.add(offset), count);
                copy(T::DTYPE, others.as_mut_ptr().cast(), right.add(offset), count);
                self.0(&mut results[..count], &others[..count]);
                copy(T::DTYPE, into.add(offset), results.as_ptr().cast(), count);
            }
        }
    }
}

/// Copies `count` elements, and makes them valid if they are `bool`s.
///
/// # Safety
///
/// As for a [`Kernel`](super::Kernel).
pub(super) unsafe fn copy(dtype: DType, into: *mut u8, from: *const u8, count: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if dtype == DType::Bool {
            NORMALISE_BOOLS(into, ptr::null(), from, count);
        } else if !ptr::eq(into, from) {
            ptr::copy_nonoverlapping(from, into, count * dtype.size());
        }
    }
}
