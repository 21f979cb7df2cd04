//! Memory for a device to read and write.

use std::{io, ptr};

use super::super::keep_from_children;
use crate::RawBytes;

/// Whole pages that no fork inherits, so that a write never moves them away from the device.
pub struct Pages(RawBytes);

// SAFETY: a shared reference gives only the range's address and length.
unsafe impl Sync for Pages {}

impl Pages {
    pub fn new(len: usize) -> io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the kernel picks an address that nothing uses, and the range lasts until `drop`.
        unsafe {
            let start = libc::mmap(ptr::null_mut(), len, access, flags, -1, 0);
            if start == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            keep_from_children(start, len);
            Ok(Self(RawBytes::new(start.cast(), len)))
        }
    }

    #[inline]
    pub fn bytes(&self) -> RawBytes {
        self.0
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the range is ours. A forked child never drops its parent's links.
        unsafe { libc::munmap(self.0.as_ptr().cast(), self.0.len()) };
    }
}

/// Adds advice to an error that the limit on locked memory may have caused. A link registers `len`.
pub fn explain_limit(error: io::Error, len: usize) -> io::Error {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is writable.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    let is_shortage = matches!(error.raw_os_error(), Some(libc::ENOMEM | libc::EPERM));
    if !is_shortage || limit.rlim_cur == libc::RLIM_INFINITY {
        return error;
    }
    let (needed, allowed) = (len >> 10, limit.rlim_cur >> 10);
    let why = format!(
        "{error}: each link locks {needed} KiB and its queues, and this process may lock {allowed} KiB \
         in all. Raise that with `ulimit -l unlimited`, or in Docker with `--ulimit memlock=-1`"
    );
    io::Error::new(error.kind(), why)
}
