//! A tiny ring's parts, each of which tells loom how it is used.

use loom::cell::UnsafeCell;
pub use loom::sync::atomic::{AtomicU32, AtomicU64, fence};

pub type Inline<const N: usize> = Bytes<N>;
pub type Bulk = Bytes<128>;

pub struct Bytes<const N: usize> {
    bytes: std::cell::UnsafeCell<[u8; N]>,
    /// Stands for each 64 bytes, so that loom sees a race on them.
    lines: Vec<UnsafeCell<()>>,
}

impl<const N: usize> Bytes<N> {
    pub fn new() -> Self {
        let lines = (0..N.div_ceil(64)).map(|_| UnsafeCell::new(())).collect();
        Self { bytes: [0; N].into(), lines }
    }

    pub fn len(&self) -> usize {
        N
    }

    fn lines(&self, at: usize, len: usize) -> &[UnsafeCell<()>] {
        &self.lines[at / 64..(at + len).div_ceil(64)]
    }

    #[allow(clippy::mut_from_ref, reason = "as in the real one")]
    pub unsafe fn write(&self, at: usize, len: usize) -> &mut [u8] {
        self.lines(at, len).iter().for_each(|line| line.with_mut(drop));
        // SAFETY: loom runs one thread at a time, and no slice is held across a switch.
        let all = unsafe { &mut *self.bytes.get() };
        &mut all[at..][..len]
    }

    pub unsafe fn read(&self, at: usize, len: usize) -> &[u8] {
        self.lines(at, len).iter().for_each(|line| line.with(drop));
        // SAFETY: as in `write`.
        let all = unsafe { &*self.bytes.get() };
        &all[at..][..len]
    }
}
