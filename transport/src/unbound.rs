//! Callers' memory, which the engine uses for one transfer.

use std::alloc::{Layout, alloc_zeroed};
use std::ptr::NonNull;
use std::slice;

use crate::RawBytes;

/// Bytes that belong to a caller, and to no connection in particular.
#[derive(Debug, Clone, Copy)]
pub struct UnboundBuffer {
    start: *mut u8,
    len: usize,
}

// SAFETY: whoever made the buffer promised that only the transfer uses it, on whichever thread.
unsafe impl Send for UnboundBuffer {}

impl UnboundBuffer {
    /// No bytes.
    pub const EMPTY: Self = Self { start: NonNull::dangling().as_ptr(), len: 0 };

    /// The `len` bytes at `start`.
    ///
    /// # Safety
    ///
    /// `start` is not null. Until the transfer finishes, fails or is cancelled, the bytes stay
    /// valid and nothing else writes them. If it is a receive, nothing else reads them either.
    #[inline]
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn part(&self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset);
        Self { start: self.start.wrapping_add(offset), len }
    }

    #[inline]
    pub(crate) fn raw(&self) -> RawBytes {
        // SAFETY: the promise of `new`. The engine forgets a buffer when its transfer ends.
        unsafe { RawBytes::new(self.start, self.len) }
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the promise of `new`. The engine forgets a buffer when its transfer ends.
        unsafe { slice::from_raw_parts(self.start, self.len) }
    }

    #[inline]
    fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and only a receive comes here.
        unsafe { slice::from_raw_parts_mut(self.start, self.len) }
    }
}

/// A caller's vector, which takes the length of the message that it receives.
#[derive(Debug, Clone, Copy)]
pub struct GrowingBuffer(NonNull<Vec<u8>>);

// SAFETY: as for an `UnboundBuffer`.
unsafe impl Send for GrowingBuffer {}

impl GrowingBuffer {
    /// # Safety
    ///
    /// Nothing else uses or moves the vector until the transfer finishes, fails or is cancelled.
    pub unsafe fn new(bytes: &mut Vec<u8>) -> Self {
        Self(bytes.into())
    }

    /// Its bytes, once there are `len` of them. They stay as they were if there is no memory.
    pub(crate) fn resize(mut self, len: usize) -> UnboundBuffer {
        // SAFETY: the promise of `new`. The engine has let go of what this gave it before.
        let bytes = unsafe { self.0.as_mut() };
        if len <= bytes.capacity() {
            bytes.resize(len, 0);
        } else if let Ok(layout) = Layout::array::<u8>(len)
            // A peer chose the length. So this cannot abort, and touches no page until its data comes.
            // SAFETY: the layout is not empty.
            && let Some(start) = NonNull::new(unsafe { alloc_zeroed(layout) })
        {
            // SAFETY: the global allocator has given `len` initialised bytes.
            *bytes = unsafe { Vec::from_raw_parts(start.as_ptr(), len, len) };
        }
        UnboundBuffer { start: bytes.as_mut_ptr(), len: bytes.len() }
    }
}

/// Computes `into[i]` from `operand[i]` and `arrived[i]`, which may be unaligned, for `count` elements.
pub type Kernel = unsafe fn(into: *mut u8, operand: *const u8, arrived: *const u8, count: usize);

/// What a receive does with elements as they arrive, instead of copying them.
#[derive(Debug, Clone, Copy)]
pub struct Fold {
    /// The arithmetic.
    pub kernel: Kernel,
    /// The other operand, laid out like the destination.
    pub operand: UnboundBuffer,
    /// Bytes in an element of the destination: 1, 2, 4 or 8.
    pub size: u8,
    /// Bytes in an element of the message: 1, 2, 4 or 8.
    pub wire_size: u8,
}

/// Where a message goes.
#[derive(Debug, Clone, Copy)]
pub struct Sink {
    into: UnboundBuffer,
    /// Absent if the message is only copied. Its elements are then single bytes.
    kernel: Option<Kernel>,
    operand: UnboundBuffer,
    size: u8,
    wire_size: u8,
}

impl Sink {
    /// Copies the message to `into`.
    #[inline]
    pub fn copy(into: UnboundBuffer) -> Self {
        Self { into, kernel: None, operand: UnboundBuffer::EMPTY, size: 1, wire_size: 1 }
    }

    /// Folds the message into `into`.
    ///
    /// # Safety
    ///
    /// The kernel is sound for any bytes, on any run of whole elements of the two buffers.
    #[inline]
    pub unsafe fn fold(into: UnboundBuffer, fold: Fold) -> Self {
        let Fold { kernel, operand, size, wire_size } = fold;
        Self { into, kernel: Some(kernel), operand, size, wire_size }
    }

    /// The longest message that fits.
    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        elements(self.into.len, self.size) * self.unit()
    }

    /// `absorb` takes only multiples of this.
    #[inline]
    pub(crate) fn unit(&self) -> usize {
        self.wire_size.into()
    }

    #[inline]
    pub(crate) fn is_verbatim(&self) -> bool {
        self.kernel.is_none()
    }

    /// The destination, if the message lands there unchanged.
    #[inline]
    pub(crate) fn verbatim(&mut self) -> Option<&mut [u8]> {
        self.is_verbatim().then(|| self.into.bytes_mut())
    }

    /// Takes the bytes at `offset` of the message.
    #[inline]
    pub(crate) fn absorb(&self, offset: usize, bytes: &[u8]) {
        let Some(kernel) = self.kernel else {
            return self.into.part(offset, bytes.len()).bytes_mut().copy_from_slice(bytes);
        };
        let (size, count) = (usize::from(self.size), elements(bytes.len(), self.wire_size));
        let start = elements(offset, self.wire_size) * size;
        let (into, operand) =
            (self.into.part(start, count * size), self.operand.part(start, count * size));
        // SAFETY: the promise of `fold`, on ranges that `part` has checked.
        unsafe { kernel(into.start, operand.start, bytes.as_ptr(), count) }
    }
}

/// A shift, since a division would be felt in a small call.
#[inline]
fn elements(bytes: usize, size: u8) -> usize {
    bytes >> size.trailing_zeros()
}
