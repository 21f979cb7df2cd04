//! Memory that other threads or processes may write at any time, such as a window's. A Rust slice
//! promises that its bytes hold still, so this memory is only ever a pointer and a length.

use std::hint::black_box;
use std::ptr;

/// Bytes that can only be copied. A copy that races with a write mixes old bytes with new.
#[derive(Debug, Clone, Copy)]
pub struct RawBytes {
    start: *mut u8,
    len: usize,
}

// SAFETY: whoever made it promised that the memory stays valid, on whichever thread.
unsafe impl Send for RawBytes {}

#[allow(clippy::len_without_is_empty, reason = "nothing asks")]
impl RawBytes {
    /// # Safety
    ///
    /// The bytes stay valid for as long as this value or a copy of it is used, and writable if it
    /// is read into.
    #[inline]
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }

    /// How many bytes there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Where they start.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    #[inline]
    pub(crate) fn part(&self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset);
        Self { start: self.start.wrapping_add(offset), len }
    }

    /// The first `len` bytes, or all if there are fewer.
    #[inline]
    pub(crate) fn prefix(&self, len: usize) -> Self {
        self.part(0, len.min(self.len))
    }

    /// Removes the first `len` bytes, or all if there are fewer, and returns them.
    pub(crate) fn split_off_front(&mut self, len: usize) -> Self {
        let front = self.prefix(len);
        *self = self.part(front.len, self.len - front.len);
        front
    }

    pub(crate) fn append_to(&self, out: &mut Vec<u8>) {
        out.reserve(self.len);
        // SAFETY: the promise of `new`, and the copy fills the room that was just reserved.
        unsafe {
            copy(self.start, out.spare_capacity_mut().as_mut_ptr().cast(), self.len);
            out.set_len(out.len() + self.len);
        }
    }

    /// Overwrites the front with `bytes`.
    pub(crate) fn copy_from(&self, bytes: &[u8]) {
        // SAFETY: the promise of `new`, and `part` checks the length.
        unsafe { copy(bytes.as_ptr(), self.part(0, bytes.len()).start, bytes.len()) }
    }
}

/// A copy that the compiler cannot see into, and so cannot assume that either side holds still.
///
/// # Safety
///
/// `from` may be read and `into` written, for `len` bytes.
#[inline]
pub(crate) unsafe fn copy(from: *const u8, into: *mut u8, len: usize) {
    let opaque = black_box(ptr::copy as unsafe fn(*const u8, *mut u8, usize));
    // SAFETY: the caller's promise.
    unsafe { opaque(from, into, len) }
}
