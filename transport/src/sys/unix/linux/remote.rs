//! Reads another process's memory.

use std::io;

use crate::sys::os::checked;

pub const READS_OTHER_PROCESSES: bool = true;

pub fn read_process(pid: u32, parts: [(u64, &mut [u8]); 2]) -> io::Result<()> {
    let part = |start: usize, len| libc::iovec { iov_base: start as *mut _, iov_len: len };
    let theirs = parts.each_ref().map(|(address, into)| part(*address as usize, into.len()));
    let ours = parts.map(|(_, into)| part(into.as_mut_ptr() as usize, into.len()));
    // SAFETY: the kernel writes only our two slices, and checks the other process's addresses.
    let read = unsafe {
        libc::process_vm_readv(pid as libc::pid_t, ours.as_ptr(), 2, theirs.as_ptr(), 2, 0)
    };
    match checked(read)?.cast_unsigned() == ours[0].iov_len + ours[1].iov_len {
        true => Ok(()),
        false => Err(io::Error::from_raw_os_error(libc::EFAULT)),
    }
}
