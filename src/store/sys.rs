//! What the stores need that differs between operating systems.

use std::fs::File;
use std::io;
use std::time::Duration;

use socket2::SockRef;

/// Fails the connection once sent bytes have gone unacknowledged for `limit`. Keep-alive probes
/// only an idle connection, and Linux would otherwise retransmit for a quarter of an hour.
#[cfg(target_os = "linux")]
pub(super) fn limit_retransmission(socket: SockRef, limit: Duration) -> io::Result<()> {
    socket.set_tcp_user_timeout(Some(limit.min(Duration::from_millis(i32::MAX as u64))))
}

/// Leaves the system's own limit in place.
#[cfg(not(target_os = "linux"))]
pub(super) fn limit_retransmission(_: SockRef, _: Duration) -> io::Result<()> {
    Ok(())
}

/// Locks `file`, which is open for writing, against every other opening of it. False if it is locked.
///
/// The standard library's lock is `flock`, which on GPFS silently excludes only this host's processes.
#[cfg(target_os = "linux")]
pub(super) fn try_lock(file: &File) -> io::Result<bool> {
    match set_lock(file, libc::F_WRLCK) {
        Err(error)
            if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES | libc::EINTR)) =>
        {
            Ok(false)
        }
        result => result.map(|()| true),
    }
}

#[cfg(target_os = "linux")]
pub(super) fn unlock(file: &File) -> io::Result<()> {
    set_lock(file, libc::F_UNLCK)
}

#[cfg(target_os = "linux")]
fn set_lock(file: &File, kind: libc::c_int) -> io::Result<()> {
    use std::os::fd::AsRawFd;
    // SAFETY: zeros describe the whole file, and the kernel only reads the description.
    let status = unsafe {
        let lock = libc::flock { l_type: kind as _, ..std::mem::zeroed() };
        libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &lock)
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Err(std::fs::TryLockError::WouldBlock) => Ok(false),
        result => Ok(result.map(|()| true)?),
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn unlock(file: &File) -> io::Result<()> {
    file.unlock()
}
