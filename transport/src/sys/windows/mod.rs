//! Windows.

use std::io;
pub use std::os::windows::io::AsSocket;

use socket2::{Socket, TcpKeepalive};
use windows_sys::Win32::Networking::WinSock::WSAEMFILE;

/// Remembers which process made something. Windows does not fork.
#[derive(Debug, Clone, Copy)]
pub struct Birth(());

impl Birth {
    /// This process.
    pub fn now() -> Self {
        Self(())
    }

    /// Never.
    #[inline]
    pub fn is_forked(&self) -> bool {
        false
    }
}

/// Does nothing: Windows does not fork, and children do not inherit our sockets.
#[derive(Debug)]
pub struct ForkGuard(());

impl ForkGuard {
    /// Guards nothing.
    pub fn new(_socket: &impl AsSocket) -> Self {
        Self(())
    }
}

pub fn set_probe_count(socket: &Socket, timing: TcpKeepalive, count: u32) -> io::Result<()> {
    // Wine and early Windows 10 refuse, and send ten: the number asked for from 18 s up.
    let _ = socket.set_tcp_keepalive(&timing.with_retries(count));
    Ok(())
}

pub fn descriptor_shortage(error: &io::Error) -> Option<String> {
    (error.raw_os_error()? == WSAEMFILE).then(|| "this process can open no more sockets".to_owned())
}
