//! What a link has measured and chosen.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use crate::sys;

/// What a link has measured and chosen. It prints as a sentence for people.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct LinkReport {
    /// The other end of its first connection.
    pub peer_address: Option<SocketAddr>,
    /// The shortest round trip that the kernel has measured, or zero.
    pub round_trip: Duration,
    /// Its connections.
    pub streams: usize,
    /// How often a connection has been made again. `None` if a reset would end the link.
    pub reconnections: Option<u64>,
    /// Whether large sends are copied, and why.
    pub copying: String,
    /// The device, port and GID that carry its bytes, if RDMA does.
    pub rdma: Option<String>,
}

impl fmt::Display for LinkReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { round_trip, streams, reconnections, copying, .. } = self;
        if let Some(route) = &self.rdma {
            return write!(f, "RDMA through {route}; {copying}");
        } else if *streams == 0 {
            return write!(f, "shared memory; {copying}");
        }
        let plural = if *streams == 1 { "" } else { "s" };
        write!(f, "round trip {round_trip:.1?}; {streams} connection{plural}; ")?;
        match reconnections {
            Some(count) => write!(f, "copies, to resend after a reset; {count} reconnections")?,
            None => f.write_str(copying)?,
        }
        // Above 100 Gbit/s, something else is the limit.
        let (buffer, setting) = sys::socket_buffer_limit();
        let gigabits = buffer as f64 * 8e-9 / round_trip.as_secs_f64();
        if gigabits < 100.0 {
            let kib = buffer >> 10;
            write!(f, "; {setting} ({kib} KiB) limits each connection to {gigabits:.2} Gbit/s")?;
        }
        Ok(())
    }
}
