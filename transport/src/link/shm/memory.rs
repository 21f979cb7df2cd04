//! What a ring is made of. The model checker puts its own parts in their place.

use std::cell::UnsafeCell;
pub use std::sync::atomic::{AtomicU32, AtomicU64, fence};

/// Bytes that the writer and the reader take turns to use.
#[repr(transparent)]
pub struct Turns<T: ?Sized>(UnsafeCell<T>);

pub type Inline<const N: usize> = Turns<[u8; N]>;
pub type Bulk = Turns<[u8]>;

impl Bulk {
    /// # Safety
    ///
    /// The `len` bytes at `start` must stay valid for `'a`.
    #[inline]
    pub unsafe fn at<'a>(start: *mut u8, len: usize) -> &'a Self {
        // SAFETY: the caller's promise, and the type is transparent.
        unsafe { &*(std::ptr::slice_from_raw_parts_mut(start, len) as *const Self) }
    }
}

impl<T: ?Sized> Turns<T> {
    #[inline]
    pub fn len(&self) -> usize {
        size_of_val(self)
    }

    /// # Safety
    ///
    /// The range must be within the bytes, and it must be the writer's turn while the slice lives.
    #[inline]
    #[allow(clippy::mut_from_ref, reason = "turns, not borrows, keep the two ends apart")]
    pub unsafe fn write(&self, at: usize, len: usize) -> &mut [u8] {
        debug_assert!(at + len <= self.len());
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.0.get().cast::<u8>().add(at), len) }
    }

    /// # Safety
    ///
    /// The range must be within the bytes, and it must be the reader's turn while the slice lives.
    #[inline]
    pub unsafe fn read(&self, at: usize, len: usize) -> &[u8] {
        debug_assert!(at + len <= self.len());
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.0.get().cast::<u8>().add(at), len) }
    }
}
