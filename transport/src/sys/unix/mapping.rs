//! Maps a memory file.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr::{self, NonNull};

use super::{Birth, kernel};
use crate::sys::shared_memory::{Part, Place, not_offered};

#[derive(Debug)]
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
    birth: Birth,
}

impl Mapping {
    pub fn create(
        place: &mut Place,
        len: usize,
        part: Part,
    ) -> io::Result<(Self, kernel::Opening)> {
        let opening = kernel::Opening::create(place, len)?;
        // The creator writes the last bytes, whoever has the rest.
        kernel::allocate(opening.file(), if part.is_some() { len - 1..len } else { 0..len })?;
        Ok((Self::of(opening.file(), len, part)?, opening))
    }

    pub fn open(place: &Place, len: usize, part: Part) -> io::Result<Self> {
        let file = kernel::Opening::enter(place)?;
        // Touching a page past the end would raise SIGBUS.
        if file.metadata()?.len() < len as u64 {
            return Err(not_offered());
        }
        Self::of(&file, len, part)
    }

    fn of(file: &File, len: usize, part: Part) -> io::Result<Self> {
        let flags = libc::MAP_SHARED | if part.is_some() { 0 } else { kernel::POPULATE };
        part.map_or(Ok(()), |range| kernel::allocate(file, range))?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks an address that nothing uses.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, access, flags, file.as_raw_fd(), 0) };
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
