//! Linux and macOS.

mod fork;

use std::io;
pub use std::os::fd::AsFd as AsSocket;

pub use fork::{Birth, ForkGuard};
use socket2::{Socket, TcpKeepalive};

pub fn set_probe_count(socket: &Socket, timing: TcpKeepalive, count: u32) -> io::Result<()> {
    socket.set_tcp_keepalive(&timing.with_retries(count))
}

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
