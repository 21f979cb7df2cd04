//! A link that outlives its connection. When the connection is reset, a new one carries on from the
//! first byte that the peer did not receive. It has no socket and no clock.
//!
//! The bytes travel in blocks. A block's header is two little-endian 32-bit words: its length, and
//! the low half of the number of bytes that its sender has received. An empty block only
//! acknowledges. On a new connection each end first sends an empty block, and then waits for the
//! other's, which says where to resume.

mod replay;
#[cfg(test)]
mod tests;

use std::io::{self, ErrorKind};
use std::time::Duration;

use self::replay::Replay;
use super::{Capabilities, Link, LinkReport, StreamDialler};
use crate::{RawBytes, is_hang_up};

/// The most unacknowledged bytes. It is twice Linux's largest default send buffer.
const MAX_REPLAY: usize = 8 << 20;
/// With this many unacknowledged bytes, a write looks for acknowledgements itself.
const READ_ACKS_FROM: usize = 1 << 20;
/// So many received bytes are acknowledged even if there is nothing else to send.
const ACK_EVERY: u64 = 256 << 10;
const HEADER_LEN: usize = 8;

/// Makes the connections of one [`Resumable`].
pub trait Redial: Send {
    /// The latest connection has ended. `poll` will soon have a result.
    fn begin(&mut self);

    /// A new connection, which may also come unasked, or `Some(None)` if there will be none. The
    /// link's `handle_readable` is called whenever this has a result.
    fn poll(&mut self) -> Option<Option<Box<dyn Link>>>;
}

/// Wraps a link. It reports the end of the stream only when no new connection can be made.
pub struct Resumable {
    link: Box<dyn Link>,
    recovery: Recovery,
    replay: Replay,
    outgoing: Block,
    incoming: Block,
    /// The position of the next byte to send.
    sent: u64,
    received: u64,
    /// What the last header said of `received`, if there has been one on this connection.
    reported: Option<u64>,
    /// A write has opened an incoming block, so the source may not report its bytes.
    has_peeked: bool,
    /// The end of the replay at the last health check.
    checked: u64,
    reconnections: u64,
    /// What [`Link::limit_unsent`] was given, for later connections.
    unsent_limit: Option<u32>,
}

struct Recovery {
    state: State,
    redial: Box<dyn Redial>,
    /// An error that no new connection would cure. Every later call reports it.
    cause: Option<(ErrorKind, String)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Connected,
    /// The connection has ended. It is still read, since the peer may have said goodbye.
    Redialling,
    /// There is a new connection, and the peer's first header has not come.
    Resuming,
    Ended,
}

/// How far one direction has got in its block.
#[derive(Default)]
struct Block {
    /// The part of the header that is unwritten, or that has been read.
    header: Vec<u8>,
    left: usize,
}

impl Resumable {
    /// `link` is the first connection. Its peer must be wrapped too.
    pub fn new(link: Box<dyn Link>, redial: Box<dyn Redial>) -> Self {
        Self {
            link,
            recovery: Recovery { state: State::Connected, redial, cause: None },
            replay: Replay::default(),
            outgoing: Block::default(),
            incoming: Block::default(),
            sent: 0,
            received: 0,
            reported: Some(0),
            has_peeked: false,
            checked: 0,
            reconnections: 0,
            unsent_limit: None,
        }
    }

    fn survive<T: Default>(&mut self, result: io::Result<T>) -> io::Result<T> {
        result.or_else(|error| self.recovery.handle_error(error))
    }

    /// Writes the unsent bytes, and an acknowledgement if one is due. True once all have left.
    fn send(&mut self) -> io::Result<bool> {
        match self.recovery.state {
            State::Redialling => Ok(false),
            State::Ended => self.recovery.handle_error(ErrorKind::BrokenPipe.into()),
            State::Connected | State::Resuming => {
                let result = self.send_blocks();
                self.survive(result)
            }
        }
    }

    fn send_blocks(&mut self) -> io::Result<bool> {
        loop {
            let is_connected = self.recovery.state == State::Connected;
            let unsent = if is_connected { self.replay.from(self.sent) } else { &[] };
            let Block { header, left } = &mut self.outgoing;
            if header.is_empty() && *left == 0 {
                if unsent.is_empty()
                    && self.reported.is_some_and(|it| self.received - it < ACK_EVERY)
                {
                    return Ok(self.link.flush()? && is_connected);
                }
                header.extend((unsent.len() as u64 | self.received << 32).to_le_bytes());
                (*left, self.reported) = (unsent.len(), Some(self.received));
            }
            let written = self.link.write(header, &unsent[..*left])?;
            if written == 0 {
                return Ok(false);
            }
            let of_block = written - header.drain(..written.min(header.len())).len();
            *left -= of_block;
            self.sent += of_block as u64;
        }
    }

    /// Reads headers up to the next bytes of a block. False if those have not come.
    #[inline]
    fn open_block(&mut self, wanted: usize) -> io::Result<bool> {
        if self.incoming.left > 0 {
            return Ok(true);
        }
        let result = self.read_headers(wanted);
        match self.survive(result) {
            Ok(false) if self.recovery.state == State::Ended => {
                self.recovery.handle_error(ErrorKind::UnexpectedEof.into())
            }
            result => result,
        }
    }

    fn read_headers(&mut self, wanted: usize) -> io::Result<bool> {
        while self.incoming.left == 0 {
            let header = &mut self.incoming.header;
            // The first peek lets the link take the whole block in one system call.
            if self.link.peek(HEADER_LEN + wanted)?.is_empty()
                || !self.link.gather(header, HEADER_LEN)?
            {
                return Ok(false);
            }
            let word = |index: usize| u32::from_le_bytes(header.as_chunks().0[index]);
            let (len, known) = (word(0), self.replay.acknowledged());
            let position = known + u64::from(word(1).wrapping_sub(known as u32));
            if position > self.sent {
                return Err(io::Error::new(ErrorKind::InvalidData, "it acknowledged unsent bytes"));
            }
            header.clear();
            self.incoming.left = len as usize;
            if self.recovery.state == State::Resuming {
                (self.recovery.state, self.sent) = (State::Connected, position);
            }
            self.replay.acknowledge(position);
        }
        Ok(true)
    }

    fn handle_received(&mut self, len: usize) {
        self.incoming.left -= len;
        self.received += len as u64;
        if self.reported.is_none_or(|reported| self.received - reported >= ACK_EVERY) {
            // An error comes again with the next write.
            let _ = self.send();
        }
    }

    fn read_block(
        &mut self,
        read: impl FnOnce(&mut dyn Link, usize) -> io::Result<usize>,
    ) -> io::Result<usize> {
        if !self.open_block(0)? {
            return Ok(0);
        }
        let result = read(self.link.as_mut(), self.incoming.left);
        self.survive(result).inspect(|&len| self.handle_received(len))
    }

    fn resume(&mut self, link: Box<dyn Link>) {
        (self.link, self.recovery.state, self.reported) = (link, State::Resuming, None);
        (self.outgoing, self.incoming) = Default::default();
        // An earlier connection may have carried more than the latest did.
        self.sent = self.replay.end();
        self.reconnections += 1;
        if let Some(len) = self.unsent_limit {
            self.link.limit_unsent(len);
        }
    }
}

impl Recovery {
    /// Turns the end of the connection into no progress, unless no other will follow.
    #[cold]
    fn handle_error<T: Default>(&mut self, error: io::Error) -> io::Result<T> {
        if !is_hang_up(&error) {
            self.state = State::Ended;
            self.cause.get_or_insert((error.kind(), error.to_string()));
        }
        match self.state {
            State::Ended => {
                return Err(self
                    .cause
                    .clone()
                    .map_or(error, |(kind, why)| io::Error::new(kind, why)));
            }
            State::Redialling => {}
            State::Connected | State::Resuming => self.redial.begin(),
        }
        self.state = State::Redialling;
        Ok(T::default())
    }
}

impl Link for Resumable {
    /// Every byte is copied for the replay, so zero-copy would save nothing.
    fn capabilities(&self) -> Capabilities {
        Capabilities { zero_copy_from: usize::MAX, ..self.link.capabilities() }
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> io::Result<usize> {
        // SAFETY: the slice outlives the call, and is only read.
        self.write_raw(head, unsafe { RawBytes::new(body.as_ptr().cast_mut(), body.len()) })
    }

    fn write_raw(&mut self, head: &[u8], body: RawBytes) -> io::Result<usize> {
        if self.replay.len() >= READ_ACKS_FROM || self.recovery.state == State::Resuming {
            self.has_peeked |= self.incoming.left == 0 && self.open_block(0)?;
        }
        if !self.send()? || self.replay.len() >= MAX_REPLAY || head.len() + body.len() == 0 {
            return Ok(0);
        }
        let taken = self.replay.push(head, body);
        self.send()?;
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<bool> {
        self.send()
    }

    fn peek(&mut self, wanted: usize) -> io::Result<&[u8]> {
        if !self.open_block(wanted)? {
            return Ok(&[]);
        }
        let left = self.incoming.left;
        let bytes = self.link.peek(wanted.min(left)).map(|bytes| &bytes[..bytes.len().min(left)]);
        bytes.or_else(|error| self.recovery.handle_error(error))
    }

    fn consume(&mut self, len: usize) {
        if len > 0 {
            self.link.consume(len);
            self.handle_received(len);
        }
    }

    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.read_block(|link, most| {
            let len = into.len().min(most);
            link.read(&mut into[..len])
        })
    }

    fn read_raw(&mut self, into: RawBytes) -> io::Result<usize> {
        self.read_block(|link, most| link.read_raw(into.prefix(most)))
    }

    fn source(&mut self) -> Option<&mut dyn mio::event::Source> {
        self.link.source()
    }

    /// Also takes acknowledgements, since no read may come for a long time.
    fn handle_readable(&mut self) {
        match self.recovery.redial.poll().filter(|_| self.recovery.state != State::Ended) {
            Some(Some(link)) => self.resume(link),
            Some(None) => self.recovery.state = State::Ended,
            None => self.link.handle_readable(),
        }
        // An error comes again with the next read or write.
        let _ = (self.open_block(0), self.send());
    }

    /// Also goes on with a replay, which no write may be waiting for.
    fn arm(&mut self, writing: bool) -> bool {
        let can_write = matches!(self.send(), Ok(true)) && self.replay.len() < MAX_REPLAY;
        let can_read = std::mem::take(&mut self.has_peeked) && self.incoming.left > 0;
        !(can_read || writing && can_write)
            && self.link.arm(writing || self.sent < self.replay.end())
    }

    fn check_host(&mut self) -> io::Result<()> {
        if std::mem::replace(&mut self.checked, self.replay.end()) == self.checked {
            self.replay.trim();
        }
        self.send()?;
        if self.recovery.state == State::Redialling { Ok(()) } else { self.link.check_host() }
    }

    fn take_stream_dialler(&mut self) -> Option<StreamDialler> {
        self.link.take_stream_dialler()
    }

    fn limit_unsent(&mut self, len: u32) {
        self.unsent_limit = Some(len);
        self.link.limit_unsent(len);
    }

    fn round_trip(&self) -> Duration {
        self.link.round_trip()
    }

    fn report(&self) -> LinkReport {
        LinkReport { reconnections: Some(self.reconnections), ..self.link.report() }
    }
}
