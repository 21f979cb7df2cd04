//! The TCP connection under every link to another process.

use std::cell::Cell;
use std::io::{self, ErrorKind, IoSlice};
use std::time::{Duration, Instant};

use mio::event::Source;
use mio::{Interest, Registry, Token};
use socket2::SockRef;

use super::{LinkReport, StreamDialler};
use crate::RawBytes;
use crate::sys::{self, ForkGuard};

/// The most that one system call is asked to move. macOS refuses 2 GiB.
pub const MAX_TRANSFER: usize = 1 << 30;

/// A generous bound on the time between two checks of the host, and so on how late a vanished host
/// may be found.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A connection on which no progress is `Ok(0)`, and the end of the stream an error.
pub struct Socket {
    _guard: ForkGuard,
    pub(super) stream: mio::net::TcpStream,
    /// The last send found no room.
    is_full: Cell<bool>,
    /// Kept only where the interest must follow `is_full`.
    registration: Option<(Registry, Token, Interest)>,
    watch: HostWatch,
    /// The shortest that the kernel has reported, since queues lengthen the later ones.
    round_trip: Option<Duration>,
    pub(super) stream_dialler: Option<StreamDialler>,
}

impl Socket {
    /// Takes over a connection that does not block.
    pub fn new(
        stream: std::net::TcpStream,
        peer_timeout: Duration,
        stream_dialler: Option<StreamDialler>,
    ) -> io::Result<Self> {
        sys::prepare_link(&SockRef::from(&stream), peer_timeout)?;
        Ok(Self {
            _guard: ForkGuard::new(&stream),
            round_trip: sys::round_trip(&SockRef::from(&stream)),
            stream_dialler,
            stream: mio::net::TcpStream::from_std(stream),
            is_full: Cell::new(false),
            registration: None,
            watch: HostWatch { peer_timeout, suspected: None },
        })
    }

    #[inline]
    pub(super) fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        self.transmit(|socket| socket.send_with_flags(bytes, sys::SEND_FLAGS))
    }

    pub(super) fn send_vectored(&self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.transmit(|socket| socket.send_vectored_with_flags(parts, sys::SEND_FLAGS))
    }

    pub(super) fn send_raw(&self, head: &[u8], body: RawBytes) -> io::Result<usize> {
        let head = &head[..head.len().min(MAX_TRANSFER)];
        self.transmit(|socket| sys::send_raw(&socket, head, body.prefix(MAX_TRANSFER - head.len())))
    }

    #[inline]
    fn transmit(&self, send: impl Fn(SockRef<'_>) -> io::Result<usize>) -> io::Result<usize> {
        // On Windows, mio reports again only if it has seen `WouldBlock` itself.
        let sent = progress(|| self.stream.try_io(|| send(SockRef::from(&self.stream))));
        self.is_full.set(matches!(sent, Ok(0)));
        // The system may not report that it has buffers again. The next health check then retries.
        sent.or_else(|error| if sys::is_buffer_shortage(&error) { Ok(0) } else { Err(error) })
    }

    /// Makes sure that the poller reports room if a send waits for it. False if that has failed.
    pub(super) fn arm(&mut self) -> bool {
        let Some((registry, token, interest)) = &mut self.registration else { return true };
        let needed = match self.is_full.get() {
            true => Interest::READABLE | Interest::WRITABLE,
            false => Interest::READABLE,
        };
        if needed != *interest && self.stream.reregister(registry, *token, needed).is_ok() {
            *interest = needed;
        }
        needed == *interest
    }

    /// `into` must not be empty.
    #[inline]
    pub(super) fn receive(&self, into: &mut [u8]) -> io::Result<usize> {
        // SAFETY: the slice outlives the call.
        self.receive_raw(unsafe { RawBytes::new(into.as_mut_ptr(), into.len()) })
    }

    /// `into` must not be empty.
    #[inline]
    pub(super) fn receive_raw(&self, into: RawBytes) -> io::Result<usize> {
        let receive = || sys::receive_raw(&SockRef::from(&self.stream), into.prefix(MAX_TRANSFER));
        progress(|| match self.stream.try_io(receive) {
            Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
            result => result,
        })
    }

    pub(super) fn limit_unsent(&self, len: u32) {
        sys::limit_unsent(&SockRef::from(&self.stream), len);
    }

    pub(super) fn round_trip(&self) -> Duration {
        self.round_trip.unwrap_or_default()
    }

    pub(super) fn report(&self, copying: String) -> LinkReport {
        let (peer_address, round_trip) = (self.stream.peer_addr().ok(), self.round_trip());
        LinkReport { peer_address, round_trip, streams: 1, copying, ..LinkReport::default() }
    }

    pub(super) fn check_host(&mut self) -> io::Result<()> {
        let latest = sys::round_trip(&SockRef::from(&self.stream));
        self.round_trip = self.round_trip.into_iter().chain(latest).min();
        self.watch.check(sys::silence(&SockRef::from(&self.stream))?, Instant::now())
    }
}

impl Source for Socket {
    fn register(
        &mut self,
        registry: &Registry,
        token: Token,
        interest: Interest,
    ) -> io::Result<()> {
        if sys::READS_REARM_WRITABLE {
            self.registration = Some((registry.try_clone()?, token, interest));
        }
        self.stream.register(registry, token, interest)
    }

    fn reregister(
        &mut self,
        registry: &Registry,
        token: Token,
        interest: Interest,
    ) -> io::Result<()> {
        self.deregister(registry)?;
        self.register(registry, token, interest)
    }

    fn deregister(&mut self, registry: &Registry) -> io::Result<()> {
        self.registration = None;
        self.stream.deregister(registry)
    }
}

#[inline]
fn progress(mut attempt: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    loop {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(0),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

/// Finds a vanished host while data is in flight, when the kernel sends no keep-alive probes.
struct HostWatch {
    peer_timeout: Duration,
    /// When the host was first seen to owe the answer that it still owes.
    suspected: Option<Instant>,
}

impl HostWatch {
    fn check(&mut self, silence: Option<Duration>, now: Instant) -> io::Result<()> {
        let Some(silence) = silence else {
            self.suspected = None;
            return Ok(());
        };
        // A long silence alone proves nothing: the unanswered packet may have been sent just now.
        let since = self.suspected.filter(|&since| now - since <= silence).unwrap_or(now);
        self.suspected = Some(since);
        if now - since < CHECK_INTERVAL * 3 / 4 || silence + CHECK_INTERVAL < self.peer_timeout {
            return Ok(());
        }
        Err(io::Error::new(ErrorKind::TimedOut, format!("no acknowledgement for {silence:.1?}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which a host is declared vanished, given its silence at each second.
    fn second_of_failure(silence: impl Fn(u64) -> Option<u64>) -> Option<u64> {
        let mut watch = HostWatch { peer_timeout: Duration::from_secs(30), suspected: None };
        let start = Instant::now();
        (0..500).find(|&second| {
            let now = start + Duration::from_secs(second);
            watch.check(silence(second).map(Duration::from_secs), now).is_err()
        })
    }

    #[test]
    fn a_silent_host_is_declared_vanished_just_within_the_timeout() {
        assert_eq!(second_of_failure(Some), Some(29));
    }

    #[test]
    fn a_host_that_answers_is_not() {
        assert_eq!(second_of_failure(|_| Some(0)), None);
        assert_eq!(second_of_failure(|second| (second % 120 == 0).then_some(120)), None);
    }
}
