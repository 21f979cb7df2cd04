//! How bytes reach one peer.

mod local;
mod shm;
mod socket;
mod staging;
mod tcp;
#[cfg(feature = "tls")]
mod tls;

use std::io;

pub use local::local;
pub(crate) use shm::{Rings, ShmLink};
pub(crate) use socket::Socket;
pub(crate) use tcp::TcpLink;
#[cfg(feature = "tls")]
pub(crate) use tls::TlsLink;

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
}

/// An ordered stream of bytes in both directions that never blocks.
///
/// No progress is `Ok(0)` or an empty slice, never `WouldBlock`, and only then is the socket sure
/// to signal the next change. The end of the stream is `UnexpectedEof`, and like every other read
/// error it comes after all the bytes that arrived.
pub trait Link: Send {
    /// What carries the bytes.
    fn kind(&self) -> LinkKind;

    /// Takes a prefix of `head` followed by `body`, and returns its length.
    fn write(&mut self, head: &[u8], body: &[u8]) -> io::Result<usize>;

    /// Whether [`lend`](Self::lend) beats [`write`](Self::write) for a body of `len` bytes.
    fn lends(&self, _len: usize) -> bool {
        false
    }

    /// Like [`write`](Self::write), but the peer may see what `body` holds at any time until it
    /// has read it.
    fn lend(&mut self, head: &[u8], body: &[u8]) -> io::Result<usize> {
        self.write(head, body)
    }

    /// Pushes on what the link took but still holds. True once all of it has left this process.
    fn flush(&mut self) -> io::Result<bool> {
        Ok(true)
    }

    /// The next bytes, where they lie. `wanted` is how many the caller expects: a hint only.
    fn peek(&mut self, wanted: usize) -> io::Result<&[u8]>;

    /// Drops the first `len` bytes of the last [`peek`](Self::peek).
    fn consume(&mut self, len: usize);

    /// Moves the next bytes to the front of `into`, with as few copies as the link can.
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let bytes = self.peek(into.len())?;
        let len = bytes.len().min(into.len());
        into[..len].copy_from_slice(&bytes[..len]);
        self.consume(len);
        Ok(len)
    }

    /// The socket to sleep on.
    fn socket(&mut self) -> Option<&mut mio::net::TcpStream> {
        None
    }

    /// The socket signalled that it is readable or closed.
    fn handle_signal(&mut self) {}

    /// Makes sure that the socket signals new bytes, and new room if `writing`. False if there is
    /// some already, so that the caller must not sleep.
    fn arm(&mut self, _writing: bool) -> bool {
        true
    }

    /// Fails if the peer's host has stopped answering. Called about once a second.
    fn check_host(&mut self) -> io::Result<()> {
        Ok(())
    }
}
