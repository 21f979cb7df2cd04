//! Windows.

mod mapping;

use std::os::windows::io::AsRawSocket;
pub use std::os::windows::io::AsSocket;
use std::time::Duration;
use std::{io, ptr};

pub use mapping::{Mapping, Opening};
use socket2::Socket;
use windows_sys::Win32::Networking::WinSock::{
    SIO_TCP_INFO, SIO_TCP_INITIAL_RTO, SOCKET, TCP_INFO_v0, WSABUF, WSAEMFILE, WSAENOBUFS,
    WSAIoctl, WSASend, recv,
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

pub fn is_buffer_shortage(error: &io::Error) -> bool {
    error.raw_os_error() == Some(WSAENOBUFS)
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

/// Wine, and Windows before 2017, do not say.
pub fn round_trip(socket: &Socket) -> Option<Duration> {
    let (version, mut returned) = (0u32, 0);
    // SAFETY: the output is all integers, both sizes are right, and the call does not overlap.
    let (status, info) = unsafe {
        let mut info: TCP_INFO_v0 = std::mem::zeroed();
        let (socket, len) = (socket.as_raw_socket() as SOCKET, size_of_val(&info) as u32);
        let (input, output) = ((&raw const version).cast(), (&raw mut info).cast());
        (
            WSAIoctl(
                socket,
                SIO_TCP_INFO,
                input,
                4,
                output,
                len,
                &mut returned,
                ptr::null_mut(),
                None,
            ),
            info,
        )
    };
    (status == 0).then(|| Duration::from_micros(info.RttUs.into()))
}

/// Windows has no such option.
pub fn limit_unsent(_socket: &Socket, _len: u32) {}

/// Windows has no setting in bytes. This is an assumption, equal to the other systems' defaults.
pub fn socket_buffer_limit() -> (usize, &'static str) {
    (4 << 20, "TCP auto-tuning")
}

/// Windows gives up by itself, after a few retransmissions.
pub fn silence(_socket: &Socket) -> io::Result<Option<Duration>> {
    Ok(None)
}
