//! TCP options, and what the kernel knows of the peer's host.

use std::ffi::c_int;
use std::os::fd::AsRawFd;
use std::time::Duration;
use std::{io, mem};

use socket2::Socket;

use crate::sys::os::{checked, set_tcp_option};

pub const SEND_FLAGS: c_int = libc::MSG_NOSIGNAL;

/// The longest pause between retransmissions or probes, from Linux 6.15.
const TCP_RTO_MAX_MS: c_int = 44;

/// Keep-alive rests while data is unacknowledged, so the handshake has a limit of its own. It is
/// too short to fill the window of a stopped peer.
pub fn prepare_dial(socket: &Socket, peer_timeout: Duration) -> io::Result<()> {
    let limit = peer_timeout.clamp(Duration::from_secs(2), Duration::from_secs(86_400));
    socket.set_tcp_user_timeout(Some(limit))
}

pub fn prepare_link(socket: &Socket, peer_timeout: Duration) -> io::Result<()> {
    // From here on, this limit would condemn a stopped peer whose window is full.
    socket.set_tcp_user_timeout(None)?;
    // The link works without the next two, which not every kernel has.
    let pause = (peer_timeout / 4).as_millis().clamp(1000, 120_000);
    let _ = set_tcp_option(socket, TCP_RTO_MAX_MS, pause as c_int);
    if stays_on_this_host(socket) {
        // BBR paces by timer, which only slows a path with no queue. Anyone may choose Reno.
        let _ = socket.set_tcp_congestion(b"reno");
    }
    Ok(())
}

fn stays_on_this_host(socket: &Socket) -> bool {
    let ip = |address: io::Result<socket2::SockAddr>| {
        Some(address.ok()?.as_socket()?.ip().to_canonical())
    };
    ip(socket.peer_addr())
        .is_some_and(|peer| peer.is_loopback() || Some(peer) == ip(socket.local_addr()))
}

pub fn silence(socket: &Socket) -> io::Result<Option<Duration>> {
    // SAFETY: `tcp_info` is all integers, and the kernel writes at most `len` bytes of it.
    let info = unsafe {
        let mut info: libc::tcp_info = mem::zeroed();
        let mut len = size_of_val(&info) as libc::socklen_t;
        let into = (&raw mut info).cast();
        checked(libc::getsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            into,
            &mut len,
        ))?;
        info
    };
    // The host of a stopped peer answers each retransmission and probe, if only to say "full".
    let ignores_data = info.tcpi_unacked > 0 && info.tcpi_last_data_sent < info.tcpi_last_ack_recv;
    let ignores_probes = info.tcpi_probes >= 2;
    Ok((ignores_data || ignores_probes)
        .then(|| Duration::from_millis(info.tcpi_last_ack_recv.into())))
}
