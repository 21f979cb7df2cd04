//! macOS.

use std::ffi::{CString, c_int, c_uint, c_void};
use std::fs::File;
use std::io;
use std::os::fd::FromRawFd;
use std::time::Duration;

use socket2::Socket;

use super::{checked, set_tcp_option, tcp_option};
use crate::sys::shared_memory::Place;

pub const SEND_FLAGS: c_int = 0;
pub const POPULATE: c_int = 0;

/// Seconds of retransmission after which a connection is dropped. Probes of a full window are not
/// retransmissions, so a stopped peer is safe.
const TCP_RXT_CONNDROPTIME: c_int = 0x80;

pub fn prepare_dial(socket: &Socket, peer_timeout: Duration) -> io::Result<()> {
    socket.set_nosigpipe(true)?;
    set_tcp_option(socket, TCP_RXT_CONNDROPTIME, peer_timeout.as_secs().clamp(1, 86_400) as c_int)
}

pub fn prepare_link(socket: &Socket, peer_timeout: Duration) -> io::Result<()> {
    match prepare_dial(socket, peer_timeout) {
        // A connection that has ended takes no option, and its link will report how it ended.
        // It has had `SO_NOSIGPIPE` from the start, which an accepted one gets from its listener.
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(()),
        result => result,
    }
}

/// The kernel counts whole milliseconds, and at least one.
pub fn round_trip(socket: &Socket) -> Option<Duration> {
    // SAFETY: the structure is all integers.
    let info: libc::tcp_connection_info =
        unsafe { tcp_option(socket, libc::TCP_CONNECTION_INFO) }.ok()?;
    (info.tcpi_srtt > 1).then(|| Duration::from_millis(info.tcpi_srtt.into()))
}

/// `TCP_NOTSENT_LOWAT` delays only the report of room here, and does not stop a send.
pub fn limit_unsent(_socket: &Socket, _len: u32) {}

pub fn socket_buffer_limit() -> (usize, &'static str) {
    let (mut bytes, mut len, none) = (4_i32 << 20, size_of::<c_int>(), std::ptr::null_mut());
    let name = c"net.inet.tcp.autosndbufmax";
    // SAFETY: `bytes` has `len` bytes. If the call fails, it keeps the default.
    unsafe { libc::sysctlbyname(name.as_ptr(), (&raw mut bytes).cast(), &mut len, none, 0) };
    (bytes as usize, "net.inet.tcp.autosndbufmax")
}

/// The kernel gives up by itself: see [`TCP_RXT_CONNDROPTIME`].
pub fn silence(_socket: &Socket) -> io::Result<Option<Duration>> {
    Ok(None)
}

/// # Safety
///
/// The range must be a mapping of ours.
pub unsafe fn keep_from_children(start: *mut c_void, len: usize) {
    unsafe extern "C" {
        fn minherit(start: *mut c_void, len: usize, inherit: c_int) -> c_int;
    }
    const VM_INHERIT_NONE: c_int = 2;
    // SAFETY: the caller's promise.
    unsafe { minherit(start, len, VM_INHERIT_NONE) };
}

/// The system backs the pages when they are first touched.
pub fn allocate(_file: &File, _range: std::ops::Range<usize>) -> io::Result<()> {
    Ok(())
}

/// A named memory object. Its creator removes the name, once the others have answered.
#[derive(Debug)]
pub struct Opening {
    file: File,
    _name: Name,
}

#[derive(Debug)]
struct Name(CString);

impl Opening {
    pub fn create(place: &mut Place, len: usize) -> io::Result<Self> {
        let (file, name) = open(place, libc::O_CREAT | libc::O_EXCL)?;
        let name = Name(name);
        file.set_len(len as u64)?;
        Ok(Self { file, _name: name })
    }

    pub fn enter(place: &Place) -> io::Result<File> {
        Ok(open(place, 0)?.0)
    }

    pub fn file(&self) -> &File {
        &self.file
    }
}

fn open(place: &Place, flags: c_int) -> io::Result<(File, CString)> {
    let name = CString::new(format!("/{}", place.label()))?;
    // SAFETY: `name` is a C string, and the new descriptor has no other owner.
    let file = unsafe {
        File::from_raw_fd(checked(libc::shm_open(
            name.as_ptr(),
            libc::O_RDWR | flags,
            0o600 as c_uint,
        ))?)
    };
    Ok((file, name))
}

impl Drop for Name {
    fn drop(&mut self) {
        // SAFETY: the name is a C string.
        unsafe { libc::shm_unlink(self.0.as_ptr()) };
    }
}
