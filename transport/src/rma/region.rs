//! One rank's memory in a window: its bytes, then two flags, then its signals.
//!
//! Peers change it at any time, so bytes are only ever copied in and out.

use std::alloc::{self, Layout};
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::frame::SignalAdd;
use crate::raw::{RawBytes, copy};
use crate::sys::{Birth, Invitation, SharedMemory, ShmHandle};

/// Each flag and signal has a cache line to itself.
const LINE: usize = 64;
/// Not zero once the owner has freed the region.
const FREED: usize = 0;
/// How many waits for a signal the owner's engine holds.
const WAITERS: usize = 1;
const FLAGS: usize = 2;

/// How large a region is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Extent {
    /// Its bytes.
    pub bytes: usize,
    /// Its signals.
    pub signals: usize,
}

impl Extent {
    /// Whether `len` bytes at `offset` lie inside.
    #[inline]
    pub fn holds(&self, offset: usize, len: usize) -> bool {
        offset <= self.bytes && len <= self.bytes - offset
    }

    fn layout(&self) -> io::Result<Layout> {
        let words = self.signals.checked_add(FLAGS).and_then(|words| words.checked_mul(LINE));
        let size =
            words.and_then(|words| self.bytes.checked_next_multiple_of(LINE)?.checked_add(words));
        size.and_then(|size| Layout::from_size_align(size, align_of::<AtomicU64>()).ok())
            .ok_or_else(|| io::ErrorKind::OutOfMemory.into())
    }
}

/// A region that this process can reach: its own, or that of a peer on its host.
#[derive(Debug)]
pub struct Region {
    start: NonNull<u8>,
    extent: Extent,
    backing: Backing,
    /// The engine has checked the owner and the group, and clears this when either fails.
    is_valid: AtomicBool,
}

#[derive(Debug)]
enum Backing {
    Heap(Layout),
    Shared { _mapping: SharedMemory },
}

// SAFETY: it owns or maps its memory, and only atomics and plain copies of bytes reach that.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    /// Allocates a region of zeros that only this process can reach.
    pub fn private(extent: Extent) -> io::Result<Self> {
        let layout = extent.layout()?;
        // SAFETY: the flags keep the size above zero.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) });
        Ok(Self::at(start.ok_or(io::ErrorKind::OutOfMemory)?, extent, Backing::Heap(layout)))
    }

    /// Allocates a region of zeros that other processes of this host can open.
    pub fn shared(extent: Extent) -> io::Result<(Self, Invitation)> {
        let (memory, invitation) = SharedMemory::create(extent.layout()?.size())?;
        Ok((Self::at(memory.start(), extent, Backing::Shared { _mapping: memory }), invitation))
    }

    /// Maps a peer's region.
    pub fn open(handle: &ShmHandle, extent: Extent) -> io::Result<Self> {
        let memory = SharedMemory::open(handle, extent.layout()?.size())?;
        Ok(Self::at(memory.start(), extent, Backing::Shared { _mapping: memory }))
    }

    fn at(start: NonNull<u8>, extent: Extent, backing: Backing) -> Self {
        Self { start, extent, backing, is_valid: false.into() }
    }

    /// How large it is.
    pub fn extent(&self) -> Extent {
        self.extent
    }

    /// The address and length of all its memory, for a device to register. Its bytes come first.
    pub fn span(&self) -> (*mut u8, usize) {
        (self.start.as_ptr(), self.extent.layout().map_or(0, |layout| layout.size()))
    }

    /// A link may hold zero-copy pages after the region is freed, and the heap would reuse them.
    pub(super) fn allows_zero_copy(&self) -> bool {
        matches!(self.backing, Backing::Shared { .. })
    }

    #[inline]
    fn address(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(self.extent.holds(offset, len));
        self.start.as_ptr().wrapping_add(offset)
    }

    /// For a link to copy from or to. The engine forgets it before it drops the region.
    pub(super) fn range(&self, offset: usize, len: usize) -> RawBytes {
        // SAFETY: `address` checks the range, and the engine does not use it once the region is gone.
        unsafe { RawBytes::new(self.address(offset, len), len) }
    }

    /// Copies `len` bytes at `from` to `offset`.
    ///
    /// # Safety
    ///
    /// They are readable.
    #[inline]
    pub unsafe fn write(&self, offset: usize, from: *const u8, len: usize) {
        // SAFETY: the caller's promise, and `address` has checked the rest.
        unsafe { copy(from, self.address(offset, len), len) }
    }

    /// Copies `len` bytes from `offset` to `into`.
    ///
    /// # Safety
    ///
    /// They are writable, with any values.
    #[inline]
    pub unsafe fn read(&self, offset: usize, into: *mut u8, len: usize) {
        // SAFETY: the caller's promise, and `address` has checked the rest.
        unsafe { copy(self.address(offset, len), into, len) }
    }

    #[inline]
    fn word(&self, index: usize) -> &AtomicU64 {
        let offset = (self.extent.bytes.div_ceil(LINE) + index) * LINE;
        // SAFETY: the layout has an aligned line for each flag and signal, and `signal` checks its index.
        unsafe { self.start.add(offset).cast().as_ref() }
    }

    /// One of its signals, which must exist.
    #[inline]
    pub fn signal(&self, index: usize) -> &AtomicU64 {
        assert!(index < self.extent.signals);
        self.word(FLAGS + index)
    }

    /// Adds to a signal. True if the owner's engine must be told, since a wait may be asleep.
    #[inline]
    pub fn add_to_signal(&self, SignalAdd { signal, amount }: SignalAdd) -> bool {
        amount != 0 && {
            self.signal(signal).fetch_add(amount, SeqCst);
            self.word(WAITERS).load(SeqCst) != 0
        }
    }

    /// A waiter raises the count and then reads its signal, while a peer raises the signal and then
    /// reads the count. So one of them sees the other.
    pub(super) fn count_waiters(&self, change: isize) {
        self.word(WAITERS).fetch_add(change as u64, SeqCst);
    }

    pub(super) fn validate(&self) {
        self.is_valid.store(true, Relaxed);
    }

    /// Sends the next access through the engine, which knows why it must fail.
    pub(super) fn invalidate(&self) {
        self.is_valid.store(false, Relaxed);
    }

    #[inline]
    pub(super) fn is_freed(&self) -> bool {
        self.word(FREED).load(Relaxed) != 0
    }

    pub(super) fn mark_freed(&self) {
        self.word(FREED).store(1, SeqCst);
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if let Backing::Heap(layout) = self.backing {
            // SAFETY: `private` allocated it so.
            unsafe { alloc::dealloc(self.start.as_ptr(), layout) };
        }
    }
}

/// The regions of one window that this process can reach. Using them takes no lock.
#[derive(Debug)]
pub struct Regions {
    by_rank: Box<[Option<Region>]>,
    own_rank: usize,
    /// It reaches every region, and the group has not ended.
    whole: AtomicBool,
    birth: Birth,
}

impl Regions {
    /// `by_rank` must have the region of `own_rank`.
    pub fn new(by_rank: Box<[Option<Region>]>, own_rank: usize) -> Self {
        assert!(by_rank[own_rank].is_some());
        let whole = by_rank.iter().all(Option::is_some).into();
        Self { by_rank, own_rank, whole, birth: Birth::now() }
    }

    pub(super) fn own(&self) -> &Region {
        self.mapped(self.own_rank).expect("`new` checked it")
    }

    /// The region of `rank`, in whatever state. `None` if it is reached over a link.
    #[inline]
    pub fn mapped(&self, rank: usize) -> Option<&Region> {
        self.by_rank.get(rank)?.as_ref().filter(|_| !self.birth.is_forked())
    }

    /// The region of `rank`, if it can be used without asking the engine.
    #[inline]
    pub fn ready(&self, rank: usize) -> Option<&Region> {
        self.mapped(rank).filter(|region| region.is_valid.load(Relaxed) && !region.is_freed())
    }

    /// Whether no access needs a link, and the group has not ended.
    #[inline]
    pub fn is_whole(&self) -> bool {
        self.whole.load(Relaxed) && !self.birth.is_forked()
    }

    pub(super) fn own_rank(&self) -> usize {
        self.own_rank
    }

    pub(super) fn invalidate_others(&self) {
        self.whole.store(false, Relaxed);
        let others = (0..self.by_rank.len()).filter(|&rank| rank != self.own_rank);
        others.filter_map(|rank| self.mapped(rank)).for_each(Region::invalidate);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_range_or_size_overflows() {
        let extent = Extent { bytes: 10, signals: 0 };
        assert!(extent.holds(0, 10) && extent.holds(10, 0));
        for (offset, len) in [(0, 11), (11, 0), (usize::MAX, 2), (2, usize::MAX)] {
            assert!(!extent.holds(offset, len));
        }
        for (bytes, signals) in [(usize::MAX, 0), (0, usize::MAX), (0, usize::MAX / LINE + 1)] {
            Region::private(Extent { bytes, signals }).unwrap_err();
        }
    }

    #[test]
    fn several_peers_can_open_one_region() {
        let extent = Extent { bytes: 1, signals: 2 };
        let (own, invitation) = Region::shared(extent).unwrap();
        for _ in 0..3 {
            Region::open(&invitation.handle(), extent)
                .unwrap()
                .add_to_signal(SignalAdd { signal: 1, amount: 5 });
        }
        assert_eq!([0, 1].map(|signal| own.signal(signal).load(SeqCst)), [0, 15]);
    }
}
