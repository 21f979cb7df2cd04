//! A user's own function as a kernel.

use std::sync::Arc;
use std::{fmt, ptr, slice};

use allfold_transport::foreign::{Contained, contain};

use super::NORMALISE_BOOLS;
use crate::{DType, Element};

/// A user's function panicked. What it was writing holds valid elements of no meaning.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Panicked;

/// About how many elements are copied at a time, when the function cannot work on them where they are.
const CHUNK: usize = 256;

/// A function whose element type has been erased.
#[derive(Clone)]
pub(crate) struct Custom {
    function: Arc<dyn Erased>,
    /// Narrow, so that the reductions of small calls stay small. `u32::MAX` stands for any more.
    record_len: u32,
    commutes: bool,
}

impl Custom {
    pub(super) fn new<T: Element>(
        function: impl Fn(&mut [T], &[T]) + Send + Sync + 'static,
    ) -> Self {
        let function = Arc::new(Typed::<T>(Contained::new(Box::new(function))));
        Self { function, record_len: 1, commutes: true }
    }

    #[inline]
    pub(super) fn record_len(&self) -> usize {
        self.record_len as usize
    }

    pub(super) fn set_record_len(&mut self, len: usize) {
        self.record_len = len.try_into().unwrap_or(u32::MAX);
    }

    #[inline]
    pub(super) fn commutes(&self) -> bool {
        self.commutes
    }

    pub(super) fn set_non_commutative(&mut self) {
        self.commutes = false;
    }

    pub(super) fn dtype(&self) -> DType {
        self.function.dtype()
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
        let Self { function: custom, into, left, right, count } = self;
        let chunk = CHUNK.next_multiple_of(custom.record_len());
        // SAFETY: the caller's promise.
        contain(|| unsafe { custom.function.combine(into, left, right, (count, chunk)) })
            .ok_or(Panicked)
    }
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a function of {}", self.dtype())
    }
}

trait Erased: Send + Sync {
    fn dtype(&self) -> DType;

    /// The counts are of all the elements, and of those to copy at a time.
    unsafe fn combine(
        &self,
        into: *mut u8,
        left: *const u8,
        right: *const u8,
        counts: (usize, usize),
    );
}

type Function<T> = dyn Fn(&mut [T], &[T]) + Send + Sync;

struct Typed<T>(Contained<Box<Function<T>>>);

impl<T: Element> Erased for Typed<T> {
    fn dtype(&self) -> DType {
        T::DTYPE
    }

    unsafe fn combine(
        &self,
        into: *mut u8,
        left: *const u8,
        right: *const u8,
        (count, chunk): (usize, usize),
    ) {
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
        let (mut on_stack, mut on_heap) = ([T::default(); 4 * CHUNK], Vec::new());
        let room = on_stack.get_mut(..2 * chunk).unwrap_or_else(|| {
            on_heap.resize(2 * chunk, T::default());
            &mut on_heap
        });
        let (results, others) = room.split_at_mut(chunk);
        for start in (0..count).step_by(chunk) {
            let (offset, count) = (start * size_of::<T>(), chunk.min(count - start));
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
