//! The link over shared memory. Its socket stays, as doorbell and as witness of the peer's death.

mod copy;
mod memory;
mod ring;
mod stores;
#[cfg(test)]
mod tests;

use std::io::{self, ErrorKind};

use ring::{Reader, Ring, Writer};

use super::socket::Socket;
use super::{Capabilities, Link, LinkKind};
use crate::sys::{Invitation, SharedMemory, ShmHandle};

/// One end's view of a memory that holds a ring for each direction.
pub struct Rings {
    memory: SharedMemory,
    outgoing: usize,
}

impl Rings {
    const LEN: usize = size_of::<[Ring; 2]>();

    pub fn create() -> io::Result<(Self, Invitation)> {
        let (memory, invitation) = SharedMemory::create(Self::LEN)?;
        Ok((Self { memory, outgoing: 0 }, invitation))
    }

    pub fn open(handle: &ShmHandle) -> io::Result<Self> {
        Ok(Self { memory: SharedMemory::open(handle, Self::LEN)?, outgoing: 1 })
    }

    #[inline]
    fn both(&self) -> &[Ring; 2] {
        // SAFETY: the memory is this long and page-aligned, any bytes are a ring, and every part
        // of a ring may change behind a shared reference.
        unsafe { self.memory.start().cast().as_ref() }
    }

    #[inline]
    fn outgoing(&self) -> &Ring {
        &self.both()[self.outgoing]
    }

    #[inline]
    fn incoming(&self) -> &Ring {
        &self.both()[self.outgoing ^ 1]
    }
}

pub struct ShmLink {
    rings: Rings,
    writer: Writer,
    reader: Reader,
    socket: Socket,
    /// The socket has ended: the peer will neither write nor read again.
    hung_up: bool,
    /// `peek` has failed, so nobody waits for bytes any more.
    drained: bool,
}

impl ShmLink {
    pub fn new(socket: Socket, rings: Rings) -> Self {
        Self {
            rings,
            writer: Writer::default(),
            reader: Reader::default(),
            socket,
            hung_up: false,
            drained: false,
        }
    }
}

#[cold]
fn ring_doorbell(socket: &Socket) {
    // A full socket has rung already, and a broken one signals that by itself.
    let _ = socket.send(&[0]);
}

impl Link for ShmLink {
    fn capabilities(&self) -> Capabilities {
        Capabilities::in_memory(LinkKind::SharedMemory)
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> io::Result<usize> {
        if self.hung_up {
            return Err(ErrorKind::BrokenPipe.into());
        }
        Ok(self.writer.write(self.rings.outgoing(), head, body, || ring_doorbell(&self.socket)))
    }

    fn peek(&mut self, _wanted: usize) -> io::Result<&[u8]> {
        match self.reader.peek(self.rings.incoming()) {
            Ok([]) if self.hung_up => Err(ErrorKind::UnexpectedEof.into()),
            result => result,
        }
        .inspect_err(|_| self.drained = true)
    }

    fn consume(&mut self, len: usize) {
        self.reader.consume(self.rings.incoming(), len, || ring_doorbell(&self.socket));
    }

    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let bytes = self.peek(into.len())?;
        let len = bytes.len().min(into.len());
        copy::fetch(&mut into[..len], &bytes[..len]);
        self.consume(len);
        Ok(len)
    }

    fn source(&mut self) -> Option<&mut dyn mio::event::Source> {
        Some(&mut self.socket)
    }

    fn handle_readable(&mut self) {
        while !self.hung_up {
            match self.socket.receive(&mut [0; 64]) {
                Ok(0) => break,
                result => self.hung_up = result.is_err(),
            }
        }
    }

    /// Nothing else reads the socket unasked, and a death must not hang on a single event.
    fn check_host(&mut self) -> io::Result<()> {
        self.handle_readable();
        Ok(())
    }

    fn arm(&mut self, writing: bool) -> bool {
        let no_bytes = self.drained || !self.hung_up && self.reader.arm(self.rings.incoming());
        no_bytes
            && (!writing || !self.hung_up && self.writer.arm(self.rings.outgoing()))
            && self.socket.arm()
    }
}
