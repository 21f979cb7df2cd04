//! What the stores need that differs between operating systems.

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
