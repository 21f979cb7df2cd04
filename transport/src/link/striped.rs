//! Spreads one ordered stream of bytes over several connections, so that the protocol sees one link.
//!
//! The bytes travel in blocks. A block's header is two little-endian 32-bit words: its length, and
//! the number of the stream that carries the next block. Each end numbers the streams in the order
//! that it got them, and starts each stream but the first with one byte: its own number for it. The
//! writer uses a stream only after it has read that byte, so the reader is sure to have the stream.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use super::stream_count::{Direction, StreamCount};
use super::{Capabilities, Link, LinkReport, StreamDialler};
use crate::{RawBytes, sys};

/// The most streams to one peer.
pub const MAX_STREAMS: usize = 64;
/// The bytes that go to one stream before the next gets a turn. The other streams deliver while the
/// reader is busy with one, as long as this fits in a socket's receive buffer.
const STRIPE: usize = 128 << 10;
/// The most that a stream's socket holds unsent. The kernel favours the stream with the largest
/// window, which could otherwise run megabytes ahead while the reader waits for the slowest.
const MAX_UNSENT: u32 = 2 * STRIPE as u32;
const MAX_BLOCK: usize = 1 << 30;
const HEADER_LEN: usize = 8;
/// A longer head is not copied behind the block's header.
const MAX_JOINED: usize = 2048;

pub(crate) struct Striped {
    streams: Vec<Stream>,
    writing: Writing,
    reading: Reading,
    /// The error of a write, and whether a health check has passed since. It is held back, because
    /// the peer's last frames may still be on their way through another stream.
    failure: Option<(io::Error, bool)>,
    /// Present at the end that dialled, which alone opens more streams.
    growth: Option<Growth>,
}

struct Growth {
    count: StreamCount,
    dial: StreamDialler,
    round_trip: Duration,
    /// How many streams there are, or are being dialled.
    dialled: usize,
}

impl Growth {
    /// Counts a block of a link that has so many `streams`.
    #[inline]
    fn count(&mut self, block: (Direction, usize), streams: usize) {
        if let Some(needed) = self.count.count(block, self.round_trip, Instant::now) {
            (self.dial)(self.dialled.max(streams)..needed);
            self.dialled = needed;
        }
    }
}

struct Stream {
    link: Box<dyn Link>,
    /// The peer's number for it, once that has been read.
    number_there: Option<u8>,
    greeting: Greeting,
}

/// How far our own number for a stream has got.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Greeting {
    Unwritten,
    Unflushed,
    Sent,
    Failed,
}

#[derive(Default)]
struct Writing {
    stream: usize,
    /// The stream that the block's header names.
    next: usize,
    /// The unwritten end of the block's header.
    header: Vec<u8>,
    /// The bytes left in the block.
    left: usize,
    /// The bytes that this stream has had in its turn.
    turn: usize,
}

#[derive(Default)]
struct Reading {
    stream: usize,
    next: usize,
    /// The start of a header that a read cut short.
    header: Vec<u8>,
    left: usize,
}

impl Stream {
    fn is_writable(&self) -> bool {
        self.greeting == Greeting::Sent && self.number_there.is_some()
    }

    /// Takes the next step in exchanging numbers with the peer.
    fn greet(&mut self, number: u8) -> io::Result<()> {
        if self.greeting == Greeting::Unwritten && self.link.write(&[number], &[])? == 1 {
            self.greeting = Greeting::Unflushed;
        }
        if self.greeting == Greeting::Unflushed && self.link.flush()? {
            self.greeting = Greeting::Sent;
        }
        self.read_number().map(drop)
    }

    /// False while the peer's number has not come.
    #[inline]
    fn read_number(&mut self) -> io::Result<bool> {
        if self.number_there.is_none() {
            self.number_there = self.link.peek(1)?.first().copied();
            self.link.consume(self.number_there.map_or(0, |_| 1));
        }
        Ok(self.number_there.is_some())
    }
}

impl Striped {
    pub fn new(mut first: Box<dyn Link>) -> Self {
        let growth = first.take_stream_dialler().map(|dial| {
            let count = StreamCount::new(sys::socket_buffer_limit().0);
            Growth { count, dial, round_trip: first.round_trip(), dialled: 1 }
        });
        let streams = vec![Stream { link: first, number_there: Some(0), greeting: Greeting::Sent }];
        Self {
            streams,
            writing: Writing::default(),
            reading: Reading::default(),
            failure: None,
            growth,
        }
    }

    /// A stream that fails before it is used is only left out.
    fn greet(&mut self) {
        for (number, stream) in (0..).zip(&mut self.streams) {
            if !stream.is_writable()
                && stream.greeting != Greeting::Failed
                && stream.greet(number).is_err()
            {
                stream.greeting = Greeting::Failed;
            }
        }
    }

    /// Starts a block of at most `len` bytes. False if the last block's stream is not flushed.
    #[inline]
    fn begin_block(&mut self, len: usize) -> io::Result<bool> {
        let Writing { stream, next, .. } = self.writing;
        if next != stream && !self.streams[stream].link.flush()? {
            return Ok(false);
        }
        let (stream, mut next, mut len) = (next, next, len.min(MAX_BLOCK));
        if self.streams.len() > 1 {
            len = len.min(STRIPE - self.writing.turn);
            self.writing.turn = (self.writing.turn + len) % STRIPE;
            if self.writing.turn == 0 {
                self.greet();
                let mut others = (stream + 1..self.streams.len()).chain(0..stream);
                next = others.find(|&other| self.streams[other].is_writable()).unwrap_or(stream);
            }
        }
        if let Some(growth) = &mut self.growth {
            growth.count((Direction::Written, len), self.streams.len());
        }
        let number = self.streams[next].number_there.unwrap_or(0);
        self.writing.header.extend((len as u64 | u64::from(number) << 32).to_le_bytes());
        (self.writing.stream, self.writing.next, self.writing.left) = (stream, next, len);
        Ok(true)
    }

    /// `write(link, head, len)` writes a head and then the first `len` bytes of the body.
    #[inline]
    fn write_block(
        &mut self,
        head: &[u8],
        body_len: usize,
        write: impl Fn(&mut dyn Link, &[u8], usize) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let len = head.len() + body_len;
        if len == 0 || self.writing.left == 0 && !self.begin_block(len)? {
            return Ok(0);
        }
        let Writing { stream, ref mut header, ref mut left, .. } = self.writing;
        let (link, head) = (self.streams[stream].link.as_mut(), &head[..head.len().min(*left)]);
        loop {
            let (unwritten, of_body) = (header.len(), body_len.min(*left - head.len()));
            let written = if unwritten == 0 {
                write(link, head, of_body)
            } else if head.len() <= MAX_JOINED {
                header.extend_from_slice(head);
                write(link, header, of_body)
            } else {
                link.write(header, head)
            };
            header.truncate(unwritten);
            let written = written?;
            header.drain(..written.min(unwritten));
            if written == 0 || written > unwritten {
                let taken = written.saturating_sub(unwritten);
                *left -= taken;
                return Ok(taken);
            }
        }
    }

    /// Runs a write or a flush. With several streams, its error becomes no progress for a while.
    #[inline]
    fn hold_back_error<T: Default>(
        &mut self,
        write: impl FnOnce(&mut Self) -> io::Result<T>,
    ) -> io::Result<T> {
        if self.failure.is_some() {
            return Ok(T::default());
        }
        write(self).or_else(|error| {
            if self.streams.len() == 1 {
                return Err(error);
            }
            self.failure = Some((error, false));
            Ok(T::default())
        })
    }

    /// Reads up to the next bytes of a block. False if they have not come.
    #[inline]
    fn open_block(&mut self, wanted: usize) -> io::Result<bool> {
        let Reading { stream, next, header, left } = &mut self.reading;
        while *left == 0 {
            let unknown =
                || io::Error::new(ErrorKind::InvalidData, "a block names no known stream");
            let source = self.streams.get_mut(*next).ok_or_else(unknown)?;
            *stream = *next;
            // The first peek lets the stream take the whole block in one system call.
            if !source.read_number()?
                || source.link.peek(HEADER_LEN + wanted)?.is_empty()
                || !source.link.gather(header, HEADER_LEN)?
            {
                return Ok(false);
            }
            let word = |index: usize| u32::from_le_bytes(header.as_chunks().0[index]) as usize;
            (*left, *next) = (word(0), word(1));
            header.clear();
            if let Some(growth) = &mut self.growth {
                growth.count((Direction::Read, *left), self.streams.len());
            }
        }
        Ok(true)
    }

    /// `read(link, most)` reads at most so many bytes.
    fn read_block(
        &mut self,
        read: impl FnOnce(&mut dyn Link, usize) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let result = match self.open_block(0) {
            Ok(true) => read(self.streams[self.reading.stream].link.as_mut(), self.reading.left),
            not_open => not_open.map(|_| 0),
        };
        let len = result.map_err(|error| cause(&mut self.failure, error))?;
        self.reading.left -= len;
        Ok(len)
    }
}

/// A failed write takes the socket's error, and leaves the read a plain end of file.
#[cold]
fn cause(failure: &mut Option<(io::Error, bool)>, error: io::Error) -> io::Error {
    failure.take_if(|_| error.kind() == ErrorKind::UnexpectedEof).map_or(error, |(error, _)| error)
}

impl Link for Striped {
    fn capabilities(&self) -> Capabilities {
        self.streams[0].link.capabilities()
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> io::Result<usize> {
        let write = |link: &mut dyn Link, head: &[u8], len| link.write(head, &body[..len]);
        self.hold_back_error(|it| it.write_block(head, body.len(), write))
    }

    fn write_raw(&mut self, head: &[u8], body: RawBytes) -> io::Result<usize> {
        let write = |link: &mut dyn Link, head: &[u8], len| link.write_raw(head, body.prefix(len));
        self.hold_back_error(|it| it.write_block(head, body.len(), write))
    }

    fn write_zero_copy(&mut self, head: &[u8], body: RawBytes) -> io::Result<usize> {
        let write =
            |link: &mut dyn Link, head: &[u8], len| link.write_zero_copy(head, body.prefix(len));
        self.hold_back_error(|it| it.write_block(head, body.len(), write))
    }

    fn flush(&mut self) -> io::Result<bool> {
        self.hold_back_error(|it| it.streams[it.writing.stream].link.flush())
    }

    fn peek(&mut self, wanted: usize) -> io::Result<&[u8]> {
        if !self.open_block(wanted).map_err(|error| cause(&mut self.failure, error))? {
            return Ok(&[]);
        }
        let Reading { stream, left, .. } = self.reading;
        let bytes = self.streams[stream].link.peek(wanted.min(left));
        bytes
            .map(|bytes| &bytes[..bytes.len().min(left)])
            .map_err(|error| cause(&mut self.failure, error))
    }

    fn consume(&mut self, len: usize) {
        if len > 0 {
            self.reading.left -= len;
            self.streams[self.reading.stream].link.consume(len);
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

    fn add_stream(&mut self, mut link: Box<dyn Link>) {
        if self.streams.len() < MAX_STREAMS {
            self.streams[0].link.limit_unsent(MAX_UNSENT);
            link.limit_unsent(MAX_UNSENT);
            self.streams.push(Stream { link, number_there: None, greeting: Greeting::Unwritten });
            self.greet();
        }
    }

    fn handle_readable(&mut self) {
        self.streams.iter_mut().for_each(|stream| stream.link.handle_readable());
        self.greet();
    }

    fn arm(&mut self, writing: bool) -> bool {
        let writer = self.writing.stream;
        (0..)
            .zip(&mut self.streams)
            .all(|(index, stream)| stream.link.arm(writing && index == writer))
    }

    fn check_host(&mut self) -> io::Result<()> {
        let has_waited = |(_, is_checked): &mut (_, bool)| std::mem::replace(is_checked, true);
        if let Some((error, _)) = self.failure.take_if(has_waited) {
            return Err(error);
        }
        if let Some(growth) = &mut self.growth {
            growth.round_trip = self.streams[0].link.round_trip();
        }
        let mut in_use = self.streams.iter_mut().filter(|it| it.greeting != Greeting::Failed);
        in_use.try_for_each(|stream| stream.link.check_host())
    }

    fn round_trip(&self) -> Duration {
        self.streams[0].link.round_trip()
    }

    fn report(&self) -> LinkReport {
        let in_use = self.streams.iter().filter(|stream| stream.is_writable());
        let reconnections = in_use.clone().map(|stream| stream.link.report().reconnections).sum();
        LinkReport { streams: in_use.count(), reconnections, ..self.streams[0].link.report() }
    }
}
