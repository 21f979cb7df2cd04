//! What a ring is made of. The model checker puts its own parts in their place.

use std::cell::UnsafeCell;
use std::slice;
pub use std::sync::atomic::{AtomicU32, AtomicU64, fence};

/// Cells in a ring: a power of two.
pub const CELLS: usize = 256;
/// Bytes in a bulk ring: a power of two.
pub const BULK: usize = 256 << 10;
/// The most bulk bytes that one cell announces, so that the reader starts before the writer ends.
pub const PIECE: usize = 16 << 10;

/// Bytes that the writer and the reader take turns to use.
#[repr(transparent)]
pub struct Bytes<const N: usize>(UnsafeCell<[u8; N]>);

impl<const N: usize> Bytes<N> {
    /// # Safety
    ///
    /// The range must be within the bytes, and it must be the writer's turn while the slice lives.
    #[inline]
    #[allow(clippy::mut_from_ref, reason = "turns, not borrows, keep the two ends apart")]
    pub unsafe fn write(&self, at: usize, len: usize) -> &mut [u8] {
        debug_assert!(at + len <= N);
        // SAFETY: the caller's promise.
        unsafe { slice::from_raw_parts_mut(self.0.get().cast::<u8>().add(at), len) }
    }

    /// # Safety
    ///
    /// The range must be within the bytes, and it must be the reader's turn while the slice lives.
    #[inline]
    pub unsafe fn read(&self, at: usize, len: usize) -> &[u8] {
        debug_assert!(at + len <= N);
        // SAFETY: the caller's promise.
        unsafe { slice::from_raw_parts(self.0.get().cast::<u8>().add(at), len) }
    }
}
