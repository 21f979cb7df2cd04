//! Everything that differs between operating systems.
//!
//! # The contract
//!
//! Each platform's module, `os`, provides:
//!
//! - `AsSocket`: the standard trait by which a socket gives its handle.
//! - `ForkGuard::new(&socket)`: while the guard lives, a forked child closes its copy of the socket
//!   without shutting it down. Drop the guard before the socket.
//! - `Birth::now()` and `is_forked()`: whether this process is a fork of the one that called `now`.
//! - `descriptor_shortage(&error)`: advice, if the error says that descriptors ran out.
//! - `is_buffer_shortage(&error)`: whether a send failed only because the kernel is short of memory.
//! - `prepare_listener`, `prepare_dial` and `prepare_link`: options for a socket before it binds,
//!   before it connects, and once its handshake is over. After them, a send with `SEND_FLAGS`
//!   raises no signal.
//! - `send_raw(&socket, head, body)` and `receive_raw(&socket, into)`: one system call, on memory
//!   that must not become a slice.
//! - `LONGEST_BACKLOG`: what to give `listen` for the longest queue that the system allows.
//! - `round_trip(&socket)`: the kernel's estimate, if it has one.
//! - `limit_unsent(&socket, len)`: has sends stop while `len` bytes are unsent, if the kernel can.
//! - `socket_buffer_limit()`: the most bytes that one connection has in flight, and the name of the
//!   setting that decides it.
//! - `silence(&socket)`: for how long the peer's host has not answered, if it owes an answer and
//!   the kernel will not give up in time by itself.
//! - `Mapping`: zeroed memory, private to the user, that another process can open by a `Place`
//!   while the creator's `Opening` lives. It is freed when the last process lets go or dies. Its
//!   pages are all the creator's, unless each process names a part for its own NUMA node.
//!
//! Only Linux provides the following, and `not_linux` stands in for it:
//!
//! - `ZeroCopySender`: sends pages without copying them, or declines to.
//! - `read_process(pid, parts)`: fills two slices from two addresses in another process.
//!   `READS_OTHER_PROCESSES` says whether it can ever succeed.
//! - `affinity()` and `cpu_quota()`: the cores that this thread may run on, and how many of them
//!   its control group may keep busy.
//! - `preemptions()`: how often this thread has lost its core without sleeping.
//! - `serve_locally(answer)`: listens, in the current runtime, for this user's processes on this
//!   host. `local_servers()` lists those listeners, and `dial_locally(name)` connects to one.
//!
//! With the feature `rdma`, Linux also provides `verbs`, which implements the traits in [`rdma`].

mod local_stream;
#[cfg(not(target_os = "linux"))]
mod not_linux;
#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod os;
pub mod rdma;
mod shared_memory;

use std::io;
use std::time::Duration;

pub(crate) use extras::{
    READS_OTHER_PROCESSES, ZeroCopySender, affinity, cpu_quota, preemptions, read_process,
    serve_locally,
};
pub use local_stream::LocalStream;
#[cfg(not(target_os = "linux"))]
use not_linux as extras;
#[cfg(target_os = "linux")]
use os as extras;
pub use os::{AsSocket, Birth, ForkGuard, LONGEST_BACKLOG, descriptor_shortage};
pub(crate) use os::{
    SEND_FLAGS, is_buffer_shortage, limit_unsent, prepare_dial, prepare_link, prepare_listener,
    receive_raw, round_trip, send_raw, silence, socket_buffer_limit,
};
pub use shared_memory::{Invitation, SharedMemory, ShmHandle};
use socket2::{SockRef, TcpKeepalive};

/// Has the kernel fail an idle connection within `peer_timeout` of its host vanishing, or within
/// two seconds if that is longer. A process that is only stopped still answers the probes.
pub fn keep_alive(socket: &impl AsSocket, peer_timeout: Duration) -> io::Result<()> {
    let socket = SockRef::from(socket);
    let set = |most_probes| {
        let (idle, interval, probes) = probe_plan(peer_timeout, most_probes);
        let timing = TcpKeepalive::new()
            .with_time(Duration::from_secs(idle))
            .with_interval(Duration::from_secs(interval));
        socket.set_tcp_keepalive(&timing)?;
        Ok(socket.set_tcp_keepalive(&timing.with_retries(probes as u32)).is_ok())
    };
    // Wine and early Windows 10 refuse a number of probes, and always send ten.
    set(30).and_then(|is_set| if is_set { Ok(()) } else { set(10).map(drop) })
}

/// Seconds before the first probe, seconds between probes, and their number. The probes start
/// early, since the idle time before an outage counts against the outage.
fn probe_plan(peer_timeout: Duration, most_probes: u64) -> (u64, u64, u64) {
    // Linux takes no time above nine hours, and its long timers fire up to an eighth late.
    let budget = (peer_timeout.as_secs().min(24 * 3600) * 7 / 8).max(2);
    let interval = budget.div_ceil(most_probes + 1);
    let probes = budget / interval - 1;
    (budget - probes * interval, interval, probes)
}

/// Whether a read that finds nothing makes mio report again that the socket is writable. An idle
/// socket always is, so its reader could never sleep with that interest.
pub(crate) const READS_REARM_WRITABLE: bool = cfg!(windows);

/// Connects to each device that this user has on this host. The error of one that is stopped with
/// its queue full is `WouldBlock`.
pub fn dial_local_devices() -> io::Result<impl Iterator<Item = io::Result<LocalStream>>> {
    Ok(extras::local_servers()?.into_iter().map(|name| extras::dial_locally(&name)))
}

/// This host's name, for people to read.
pub fn host_name() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}

/// A number that nobody can guess.
pub fn random() -> u128 {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("every supported system has a source of randomness");
    u128::from_le_bytes(bytes)
}

/// The error's words and, if descriptors ran out, the limit and the need.
pub fn explain(error: &io::Error) -> String {
    match descriptor_shortage(error) {
        Some(advice) => format!(
            "{error}: {advice}; a rank needs one for each peer and stream that it uses, \
             and a store one for each rank"
        ),
        None => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probes_end_within_the_peer_timeout() {
        for seconds in (0..400).chain([3600, 1 << 20, u64::MAX]) {
            let (idle, interval, probes) = probe_plan(Duration::from_secs(seconds), 30);
            assert!(idle + interval * probes <= seconds.max(2), "{seconds}");
            assert!([idle, interval, probes].iter().all(|value| (1..=32767).contains(value)));
            // The probes must outlast most of an outage, whenever that begins.
            assert!(!(8..1 << 16).contains(&seconds) || 4 * interval * probes >= 3 * seconds - 4);
        }
    }
}
