//! Linux and macOS.

mod fork;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod kernel;
mod mapping;

use std::io;
pub use std::os::fd::AsFd as AsSocket;
use std::os::fd::AsRawFd;

pub use fork::{Birth, ForkGuard};
pub use kernel::*;
pub use mapping::Mapping;
use socket2::Socket;

use crate::RawBytes;

/// Systems lower it to their own maximum.
pub const LONGEST_BACKLOG: i32 = 65_535;

pub fn prepare_listener(socket: &Socket) -> io::Result<()> {
    // A restarted job takes its port back while the old connections linger.
    socket.set_reuse_address(true)
}

pub fn send_raw(socket: &Socket, head: &[u8], body: RawBytes) -> io::Result<usize> {
    let part =
        |start: *const u8, len| libc::iovec { iov_base: start.cast_mut().cast(), iov_len: len };
    let mut parts = [part(head.as_ptr(), head.len()), part(body.as_ptr(), body.len())];
    // SAFETY: a zeroed message is an empty one, and the kernel only reads the two parts.
    unsafe {
        let mut message: libc::msghdr = std::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (parts.as_mut_ptr(), 2);
        checked(libc::sendmsg(socket.as_raw_fd(), &message, SEND_FLAGS)).map(isize::cast_unsigned)
    }
}

#[inline]
pub fn receive_raw(socket: &Socket, into: RawBytes) -> io::Result<usize> {
    // SAFETY: `into` is writable.
    let received = unsafe { libc::recv(socket.as_raw_fd(), into.as_ptr().cast(), into.len(), 0) };
    checked(received).map(isize::cast_unsigned)
}

/// What is short, if the error says that descriptors ran out.
pub fn descriptor_shortage(error: &io::Error) -> Option<String> {
    match error.raw_os_error()? {
        libc::EMFILE => {
            let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
            // SAFETY: `limit` is writable.
            unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
            let soft = limit.rlim_cur;
            Some(format!(
                "this process needs more than its limit of {soft} descriptors (`ulimit -n`)"
            ))
        }
        libc::ENFILE => Some("the whole system is out of descriptors".to_owned()),
        _ => None,
    }
}

pub fn is_buffer_shortage(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ENOBUFS)
}

/// Reads a TCP option whose value is a `T`.
///
/// # Safety
///
/// Any bytes are a `T`.
unsafe fn tcp_option<T>(socket: &Socket, option: libc::c_int) -> io::Result<T> {
    // SAFETY: the caller's promise, and the kernel writes at most `len` bytes.
    unsafe {
        let (mut value, mut len) = (std::mem::zeroed::<T>(), size_of::<T>() as libc::socklen_t);
        let into = (&raw mut value).cast();
        checked(libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, option, into, &mut len))?;
        Ok(value)
    }
}

/// Sets a TCP option that `socket2` does not know.
fn set_tcp_option(socket: &Socket, option: libc::c_int, value: libc::c_int) -> io::Result<()> {
    let (value, len) = ((&raw const value).cast(), size_of_val(&value) as libc::socklen_t);
    // SAFETY: `value` points to `len` bytes.
    checked(unsafe { libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, option, value, len) })
        .map(drop)
}

/// A system call's result, or the error that it left.
fn checked<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}
