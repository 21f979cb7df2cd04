//! TCP options, and what the kernel knows of the peer's host.

use std::ffi::c_int;
use std::time::Duration;
use std::{fs, io};

use socket2::Socket;

use crate::sys::os::{set_tcp_option, tcp_option};

pub const SEND_FLAGS: c_int = libc::MSG_NOSIGNAL;

/// The longest pause between retransmissions or probes, from Linux 6.15.
const TCP_RTO_MAX_MS: c_int = 44;

/// Keep-alive stops while data is unacknowledged, so the handshake has a limit of its own. It is
/// too short to fill the window of a stopped peer.
pub fn prepare_dial(socket: &Socket, peer_timeout: Duration) -> io::Result<()> {
    let limit = peer_timeout.clamp(Duration::from_secs(2), Duration::from_secs(86_400));
    socket.set_tcp_user_timeout(Some(limit))
}

pub fn prepare_link(socket: &Socket, peer_timeout: Duration) -> io::Result<()> {
    // From here on, this limit would fail a stopped peer whose window is full.
    socket.set_tcp_user_timeout(None)?;
    // The link works without the next two, which not every kernel has.
    // A short pause resumes soon after an outage, but the kernel gives up after 15 of them.
    let pause = (peer_timeout / 12).as_millis().clamp(1000, 120_000);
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

fn tcp_info(socket: &Socket) -> io::Result<libc::tcp_info> {
    // SAFETY: the structure is all integers.
    unsafe { tcp_option(socket, libc::TCP_INFO) }
}

/// The smoothed time would count queues and delayed acknowledgements.
pub fn round_trip(socket: &Socket) -> Option<Duration> {
    let micros = tcp_info(socket).ok()?.tcpi_min_rtt;
    (1..u32::MAX).contains(&micros).then(|| Duration::from_micros(micros.into()))
}

/// It changes only timing, so a kernel may refuse it.
pub fn limit_unsent(socket: &Socket, len: u32) {
    let _ = socket.set_tcp_notsent_lowat(len);
}

/// The peer's host is taken to have the same settings. Half of a receive buffer is overhead.
pub fn socket_buffer_limit() -> (usize, &'static str) {
    let largest = |name: &'static str, overhead: usize| {
        let sizes = fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/"))).ok()?;
        Some((sizes.split_whitespace().last()?.parse::<usize>().ok()? / overhead, name))
    };
    let limits = [largest("net.ipv4.tcp_wmem", 1), largest("net.ipv4.tcp_rmem", 2)];
    limits.into_iter().flatten().min().unwrap_or((4 << 20, "net.ipv4.tcp_wmem"))
}

pub fn silence(socket: &Socket) -> io::Result<Option<Duration>> {
    let info = tcp_info(socket)?;
    // The host of a stopped peer answers each retransmission and probe, if only to say "full".
    let ignores_data = info.tcpi_unacked > 0 && info.tcpi_last_data_sent < info.tcpi_last_ack_recv;
    let ignores_probes = info.tcpi_probes >= 2;
    Ok((ignores_data || ignores_probes)
        .then(|| Duration::from_millis(info.tcpi_last_ack_recv.into())))
}
