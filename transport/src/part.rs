//! One rank's memory in a window: its bytes, then two flags, then its signals.
//!
//! Peers change it at any time, so bytes are only ever copied in and out.

use std::alloc::{self, Layout};
use std::hint::black_box;
use std::io;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::UnboundBuffer;
use crate::sys::{Birth, Invitation, SharedMemory, ShmHandle};

/// Each flag and signal has a cache line to itself.
const LINE: usize = 64;
/// Not zero once the owner has freed the part.
const FREED: usize = 0;
/// How many waits for a signal the owner's engine holds.
const WATCHES: usize = 1;
const FLAGS: usize = 2;

/// How large a part is.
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

/// An addition to a signal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SignalAdd {
    /// Which of the part's signals.
    pub signal: usize,
    /// What to add. Adding nothing touches no signal.
    pub amount: u64,
}

impl SignalAdd {
    /// For a put that signals nothing.
    pub const NONE: Self = Self { signal: 0, amount: 0 };
}

/// A part that this process can reach: its own, or that of a peer on its host.
#[derive(Debug)]
pub struct Part {
    start: NonNull<u8>,
    extent: Extent,
    backing: Backing,
    /// The engine has found the owner and the group well, and will take this back when they are not.
    pub(crate) vouched: AtomicBool,
}

#[derive(Debug)]
enum Backing {
    Heap(Layout),
    Shared { _mapping: SharedMemory },
}

// SAFETY: it owns or maps its memory, and only atomics and plain copies of bytes reach that.
unsafe impl Send for Part {}
// SAFETY: as above.
unsafe impl Sync for Part {}

impl Part {
    /// Allocates a part of zeros that only this process can reach.
    pub fn private(extent: Extent) -> io::Result<Self> {
        let layout = extent.layout()?;
        // SAFETY: the flags keep the size above zero.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) });
        Ok(Self::at(start.ok_or(io::ErrorKind::OutOfMemory)?, extent, Backing::Heap(layout)))
    }

    /// Allocates a part of zeros that other processes of this host can open.
    pub fn shared(extent: Extent) -> io::Result<(Self, Invitation)> {
        let (memory, invitation) = SharedMemory::create(extent.layout()?.size())?;
        Ok((Self::at(memory.start(), extent, Backing::Shared { _mapping: memory }), invitation))
    }

    /// Maps a peer's part.
    pub fn open(handle: &ShmHandle, extent: Extent) -> io::Result<Self> {
        let memory = SharedMemory::open(handle, extent.layout()?.size())?;
        Ok(Self::at(memory.start(), extent, Backing::Shared { _mapping: memory }))
    }

    fn at(start: NonNull<u8>, extent: Extent, backing: Backing) -> Self {
        Self { start, extent, backing, vouched: false.into() }
    }

    /// How large it is.
    pub fn extent(&self) -> Extent {
        self.extent
    }

    /// Lent pages outlive the part, and the heap would have reused them.
    pub(crate) fn may_be_lent(&self) -> bool {
        matches!(self.backing, Backing::Shared { .. })
    }

    #[inline]
    fn address(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(self.extent.holds(offset, len));
        self.start.as_ptr().wrapping_add(offset)
    }

    /// For a link to copy from or to. The engine lets go of it before it drops the part.
    pub(crate) fn range(&self, offset: usize, len: usize) -> UnboundBuffer {
        // SAFETY: links copy bytes and never look at them, so a race only mixes old with new.
        unsafe { UnboundBuffer::new(self.address(offset, len), len) }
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
    pub fn bump(&self, SignalAdd { signal, amount }: SignalAdd) -> bool {
        amount != 0 && {
            self.signal(signal).fetch_add(amount, SeqCst);
            self.watches().load(SeqCst) != 0
        }
    }

    /// A waiter raises this and then reads its signal, while a peer raises the signal and then reads
    /// this. So one of them sees the other.
    #[inline]
    pub(crate) fn watches(&self) -> &AtomicU64 {
        self.word(WATCHES)
    }

    #[inline]
    pub(crate) fn is_freed(&self) -> bool {
        self.word(FREED).load(Relaxed) != 0
    }

    pub(crate) fn mark_freed(&self) {
        self.word(FREED).store(1, SeqCst);
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        if let Backing::Heap(layout) = self.backing {
            // SAFETY: `private` allocated it so.
            unsafe { alloc::dealloc(self.start.as_ptr(), layout) };
        }
    }
}

/// A copy that the compiler cannot see into, and so cannot assume that either side holds still.
///
/// # Safety
///
/// `from` may be read and `into` written, for `len` bytes.
#[inline]
unsafe fn copy(from: *const u8, into: *mut u8, len: usize) {
    let opaque = black_box(ptr::copy as unsafe fn(*const u8, *mut u8, usize));
    // SAFETY: the caller's promise.
    unsafe { opaque(from, into, len) }
}

/// The parts of one window that this process can reach. Using them takes no lock.
#[derive(Debug)]
pub struct Parts {
    by_rank: Box<[Option<Part>]>,
    pub(crate) own_rank: usize,
    /// It reaches every part, and the group has not ended.
    pub(crate) whole: AtomicBool,
    birth: Birth,
}

impl Parts {
    /// `by_rank` must have the part of `own_rank`.
    pub fn new(by_rank: Box<[Option<Part>]>, own_rank: usize) -> Self {
        assert!(by_rank[own_rank].is_some());
        let whole = by_rank.iter().all(Option::is_some).into();
        Self { by_rank, own_rank, whole, birth: Birth::now() }
    }

    pub(crate) fn own(&self) -> &Part {
        self.mapped(self.own_rank).expect("`new` checked it")
    }

    /// The part of `rank`, in whatever state. `None` if it is reached over a link.
    #[inline]
    pub fn mapped(&self, rank: usize) -> Option<&Part> {
        self.by_rank.get(rank)?.as_ref().filter(|_| !self.birth.is_forked())
    }

    /// The part of `rank`, if it can be used without asking the engine.
    #[inline]
    pub fn ready(&self, rank: usize) -> Option<&Part> {
        self.mapped(rank).filter(|part| part.vouched.load(Relaxed) && !part.is_freed())
    }

    /// Whether no access needs a link, and the group is well.
    #[inline]
    pub fn is_whole(&self) -> bool {
        self.whole.load(Relaxed) && !self.birth.is_forked()
    }

    /// Sends the next access to each of `ranks` through the engine, which has bad news for it.
    pub(crate) fn doubt(&self, ranks: impl IntoIterator<Item = usize>) {
        for part in ranks.into_iter().filter_map(|rank| self.mapped(rank)) {
            part.vouched.store(false, Relaxed);
        }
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
            Part::private(Extent { bytes, signals }).unwrap_err();
        }
    }

    #[test]
    fn several_peers_can_open_one_part() {
        let extent = Extent { bytes: 1, signals: 2 };
        let (own, invitation) = Part::shared(extent).unwrap();
        for _ in 0..3 {
            Part::open(&invitation.handle(), extent)
                .unwrap()
                .bump(SignalAdd { signal: 1, amount: 5 });
        }
        assert_eq!([0, 1].map(|signal| own.signal(signal).load(SeqCst)), [0, 15]);
    }
}
