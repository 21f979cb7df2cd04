//! How bytes reach one peer.

mod copy_trial;
mod local;
mod rdma;
mod report;
mod resumable;
mod shm;
mod socket;
mod staging;
mod stream_count;
mod striped;
mod tcp;
#[cfg(feature = "tls")]
mod tls;

use std::io;
use std::ops::Range;
use std::time::Duration;

pub use local::local;
pub(crate) use rdma::{DEPTH, RING_LEN, RdmaEnd, RdmaLink, Setup};
pub use report::LinkReport;
pub use resumable::{Redial, Resumable};
pub use shm::fetch;
pub(crate) use shm::{Rings, RingsHandle, ShmLink, Stores};
pub(crate) use socket::Socket;
pub use striped::MAX_STREAMS;
pub(crate) use striped::Striped;
pub(crate) use tcp::TcpLink;
pub use tcp::ZeroCopy;
#[cfg(feature = "tls")]
pub(crate) use tls::TlsLink;

use crate::RawBytes;

/// What carries a link's bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LinkKind {
    /// A queue within this process.
    Local,
    /// Rings in memory that both processes map.
    SharedMemory,
    /// A TCP connection.
    Tcp,
    /// TLS over a TCP connection.
    Tls,
    /// Rings that RDMA devices copy between hosts.
    Rdma,
}

/// What a link can do. The engine acts on these, and only reports the kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Capabilities {
    /// What carries the bytes.
    pub kind: LinkKind,
    /// The bytes that it has taken have arrived.
    pub is_in_memory: bool,
    /// Reading costs no system call, and its source reports new bytes only after [`Link::arm`].
    pub is_polled: bool,
    /// It may be one of several streams to its peer.
    pub stripes: bool,
    /// The shortest body for which [`Link::write_zero_copy`] beats a copy. It may change.
    pub zero_copy_from: usize,
    /// The shortest body for which [`Link::write_single_copy`] beats a plain write. It may change.
    pub single_copy_from: usize,
    /// The user has asked for zero-copy, whether or not it wins.
    pub is_zero_copy_forced: bool,
}

impl Capabilities {
    /// Those of a link through memory.
    pub const fn in_memory(kind: LinkKind) -> Self {
        Self { is_in_memory: true, is_polled: true, stripes: false, ..Self::socket(kind) }
    }

    /// Those of a link through a socket, which copies.
    pub const fn socket(kind: LinkKind) -> Self {
        Self {
            kind,
            is_in_memory: false,
            is_polled: false,
            stripes: true,
            zero_copy_from: usize::MAX,
            single_copy_from: usize::MAX,
            is_zero_copy_forced: false,
        }
    }
}

/// Starts to dial the streams with these numbers, without blocking.
pub type StreamDialler = Box<dyn Fn(Range<usize>) + Send>;

/// An ordered stream of bytes in both directions that never blocks.
///
/// No progress is `Ok(0)` or an empty slice, never `WouldBlock`, and only then is the link's
/// [source](Self::source) sure to report the next change. The end of the stream is `UnexpectedEof`,
/// and like every other read error it comes after all the bytes that arrived. The exception is a
/// reset on Windows, which discards the bytes that have not been read.
pub trait Link: Send {
    /// What it can do.
    fn capabilities(&self) -> Capabilities;

    /// Takes a prefix of `head` followed by `body`, and returns its length. The caller offers the
    /// rest next.
    fn write(&mut self, head: &[u8], body: &[u8]) -> io::Result<usize>;

    /// Like [`write`](Self::write), for a body that others may be changing.
    fn write_raw(&mut self, head: &[u8], body: RawBytes) -> io::Result<usize> {
        let mut copy = Vec::new();
        body.prefix(64 << 10).append_to(&mut copy);
        self.write(head, &copy)
    }

    /// Like [`write`](Self::write), but the peer may see what `body` holds at any time until it
    /// has read it.
    fn write_zero_copy(&mut self, head: &[u8], body: RawBytes) -> io::Result<usize> {
        self.write_raw(head, body)
    }

    /// Like [`write`](Self::write), but the peer may read `body` where it lies, between this call
    /// and the next. So the caller offers the same bytes next, or calls [`take_back`](Self::take_back).
    fn write_single_copy(&mut self, head: &[u8], body: &[u8]) -> io::Result<usize> {
        self.write(head, body)
    }

    /// Ends the peer's access to the body of the last `write_single_copy`. Returns how many of its
    /// bytes have been taken since that call.
    fn take_back(&mut self) -> usize {
        0
    }

    /// Pushes on what the link took but still holds. True once all of it has left this process.
    fn flush(&mut self) -> io::Result<bool> {
        Ok(true)
    }

    /// Whether flushed bytes are on their way that would be lost with the link or the process, as an
    /// RDMA device's are. If so, [`arm`](Self::arm) also waits for the last of them to arrive.
    fn is_draining(&mut self) -> bool {
        false
    }

    /// The next bytes, where they lie. `wanted` is how many the caller expects: a hint only.
    fn peek(&mut self, wanted: usize) -> io::Result<&[u8]>;

    /// Drops the first `len` bytes of the last [`peek`](Self::peek).
    fn consume(&mut self, len: usize);

    /// Moves the next bytes to the front of `into`, with as few copies as the link can.
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        // SAFETY: the slice outlives the call.
        self.read_raw(unsafe { RawBytes::new(into.as_mut_ptr(), into.len()) })
    }

    /// Like [`read`](Self::read), into memory that others may be using.
    fn read_raw(&mut self, into: RawBytes) -> io::Result<usize> {
        let bytes = self.peek(into.len())?;
        let len = bytes.len().min(into.len());
        into.copy_from(&bytes[..len]);
        self.consume(len);
        Ok(len)
    }

    /// Takes another stream to the same peer, or drops it if this link cannot use one.
    fn add_stream(&mut self, _stream: Box<dyn Link>) {}

    /// From now on, takes no more bytes while the kernel has `len` that it has not sent yet.
    fn limit_unsent(&mut self, _len: u32) {}

    /// What to sleep on.
    fn source(&mut self) -> Option<&mut dyn mio::event::Source> {
        None
    }

    /// The source has reported that it is readable or closed.
    fn handle_readable(&mut self) {}

    /// Makes sure that the source reports new bytes, and new room if `writing`. False if there is
    /// some already, so that the caller must not sleep.
    fn arm(&mut self, _writing: bool) -> bool {
        true
    }

    /// Fails if the peer's host has stopped answering. Called about twice a second.
    fn check_host(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// The means to open more streams to the peer, if this end may. Only the first call gets it.
    fn take_stream_dialler(&mut self) -> Option<StreamDialler> {
        None
    }

    /// The shortest round trip that the kernel has measured, or zero.
    fn round_trip(&self) -> Duration {
        Duration::ZERO
    }

    /// What it has measured and chosen.
    fn report(&self) -> LinkReport {
        LinkReport::default()
    }
}

impl dyn Link + '_ {
    /// Moves bytes to `partial` until it has `len`. False if the link runs out first.
    pub(crate) fn gather(&mut self, partial: &mut Vec<u8>, len: usize) -> io::Result<bool> {
        while partial.len() < len {
            let missing = len - partial.len();
            let bytes = self.peek(missing)?;
            let taken = bytes.len().min(missing);
            if taken == 0 {
                return Ok(false);
            }
            partial.extend_from_slice(&bytes[..taken]);
            self.consume(taken);
        }
        Ok(true)
    }
}
