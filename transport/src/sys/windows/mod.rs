//! Windows.

mod mapping;

use std::os::windows::io::AsRawSocket;
pub use std::os::windows::io::AsSocket;
use std::time::Duration;
use std::{io, ptr};

pub use mapping::{Mapping, Opening};
use socket2::{Socket, TcpKeepalive};
use windows_sys::Win32::Networking::WinSock::{
    SIO_TCP_INITIAL_RTO, SOCKET, WSABUF, WSAEMFILE, WSAIoctl, WSASend, recv,
};

use crate::RawBytes;

pub const SEND_FLAGS: i32 = 0;
/// `SOMAXCONN_HINT(65535)`. A plain number may be cut to 200, and Windows refuses the dials that
/// overflow the queue, which their ranks would take for our exit.
pub const LONGEST_BACKLOG: i32 = -65_535;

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

/// The two parts together must be shorter than 2 GiB.
pub fn send_raw(socket: &Socket, head: &[u8], body: RawBytes) -> io::Result<usize> {
    let part = |start: *const u8, len: usize| WSABUF { len: len as u32, buf: start.cast_mut() };
    let (parts, mut sent) = ([part(head.as_ptr(), head.len()), part(body.as_ptr(), body.len())], 0);
    let socket = socket.as_raw_socket() as SOCKET;
    // SAFETY: the call only reads the two parts, and does not overlap.
    let status = unsafe { WSASend(socket, parts.as_ptr(), 2, &mut sent, 0, ptr::null_mut(), None) };
    if status == 0 { Ok(sent as usize) } else { Err(io::Error::last_os_error()) }
}

/// `into` must be shorter than 2 GiB.
pub fn receive_raw(socket: &Socket, into: RawBytes) -> io::Result<usize> {
    // SAFETY: `into` is writable.
    let len =
        unsafe { recv(socket.as_raw_socket() as SOCKET, into.as_ptr(), into.len() as i32, 0) };
    usize::try_from(len).map_err(|_| io::Error::last_os_error())
}

/// What is short, if the error says that descriptors ran out.
pub fn descriptor_shortage(error: &io::Error) -> Option<String> {
    (error.raw_os_error()? == WSAEMFILE).then(|| "this process can open no more sockets".to_owned())
}

pub fn prepare_listener(_socket: &Socket) -> io::Result<()> {
    Ok(())
}

/// Windows answers a refusal by trying again for two seconds. This turns its retries off, which
/// also turns off those for a lost packet: the dialler makes its own.
pub fn prepare_dial(socket: &Socket, _peer_timeout: Duration) -> io::Result<()> {
    // TCP_INITIAL_RTO_PARAMETERS: an unspecified round trip, no retransmissions, and padding.
    let parameters: [u8; 4] = [0xff, 0xff, 0xfe, 0];
    let mut returned = 0;
    // SAFETY: the input is four bytes, there is no output, and the call does not overlap.
    // If it fails, as before Windows 10 and under Wine, a refusal is at worst slower.
    unsafe {
        let (socket, input) = (socket.as_raw_socket() as SOCKET, parameters.as_ptr().cast());
        WSAIoctl(
            socket,
            SIO_TCP_INITIAL_RTO,
            input,
            4,
            ptr::null_mut(),
            0,
            &mut returned,
            ptr::null_mut(),
            None,
        );
    }
    Ok(())
}

pub fn prepare_link(_socket: &Socket, _peer_timeout: Duration) -> io::Result<()> {
    Ok(())
}

/// Windows gives up by itself, after a few retransmissions.
pub fn silence(_socket: &Socket) -> io::Result<Option<Duration>> {
    Ok(None)
}
