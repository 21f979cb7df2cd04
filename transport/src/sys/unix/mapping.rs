//! Maps a memory file.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr::{self, NonNull};

use super::{Birth, kernel};
use crate::sys::shared_memory::{Place, not_offered};

#[derive(Debug)]
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
    birth: Birth,
}

impl Mapping {
    pub fn create(place: &mut Place, len: usize) -> io::Result<(Self, kernel::Opening)> {
        let opening = kernel::Opening::create(place, len)?;
        Ok((Self::of(opening.file(), len)?, opening))
    }

    pub fn open(place: &Place, len: usize) -> io::Result<Self> {
        let file = kernel::Opening::enter(place)?;
        // Touching a page past the end would raise SIGBUS.
        if file.metadata()?.len() < len as u64 {
            return Err(not_offered());
        }
        Self::of(&file, len)
    }

    fn of(file: &File, len: usize) -> io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks an address that nothing uses.
        let start = unsafe {
            libc::mmap(ptr::null_mut(), len, access, kernel::MAP_FLAGS, file.as_raw_fd(), 0)
        };
        let mapped = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED);
        let mapping =
            Self { start: mapped.ok_or_else(io::Error::last_os_error)?, len, birth: Birth::now() };
        // SAFETY: the range was just mapped.
        unsafe { kernel::keep_from_children(start, len) };
        Ok(mapping)
    }

    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // A child did not inherit the range, and may have put something else there.
        if !self.birth.is_forked() {
            // SAFETY: the range is ours, and whoever used it held this mapping.
            unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
        }
    }
}
