//! Cuts a link's bytes into frames, and moves payloads to where they belong.

use std::io;
use std::mem::take;

use crate::frame::{Control, Envelope, Frame, HEADER_LEN};
use crate::link::Link;
use crate::payload::Destination;
use crate::wire::Wire;
use crate::{Loss, Sink};

/// A longer payload is better read straight to its place than peeked at.
pub(crate) const AT_ONCE: usize = 16 << 10;

/// What a read found.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Incoming {
    Nothing,
    /// A header, and the credit that it returns.
    Frame(Frame, u16),
    Control {
        group: u64,
        control: Box<Control>,
    },
    /// The rest of a payload.
    Payload(PayloadKind),
}

/// Which component knows where a payload goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PayloadKind {
    Message,
    /// A put, or the reply to a get.
    Access,
}

/// How an express read ended. The number is the credit that the header returns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Express {
    Received(u16),
    /// Only the header had come. `read` gives it again.
    Deferred(u16),
    NotFound,
}

#[derive(Debug, Default)]
pub(super) struct FrameReader {
    expecting: Expecting,
    /// The start of a header or a control message that a read cut short.
    partial: Vec<u8>,
}

#[derive(Debug, Clone, Copy, Default)]
enum Expecting {
    #[default]
    Header,
    /// A receive for this message. Its bytes stay in the link meanwhile, which saves a copy.
    Receive {
        envelope: Envelope,
        len: usize,
        zero_copy: bool,
    },
    Payload {
        kind: PayloadKind,
        left: usize,
    },
    Control {
        group: u64,
        len: usize,
    },
}

impl FrameReader {
    #[inline]
    pub fn read(&mut self, link: &mut dyn Link) -> Result<Incoming, Loss> {
        match self.expecting {
            Expecting::Header => match self.read_header(link)? {
                None => Ok(Incoming::Nothing),
                Some((Frame::Control { group, len }, credit)) => {
                    self.expecting = Expecting::Control { group, len };
                    Ok(Incoming::Frame(Frame::Control { group, len }, credit))
                }
                Some((frame, credit)) => Ok(Incoming::Frame(frame, credit)),
            },
            Expecting::Receive { envelope, len, zero_copy } => {
                self.expecting = Expecting::Header;
                Ok(Incoming::Frame(Frame::Eager { envelope, len, zero_copy }, 0))
            }
            Expecting::Payload { kind, .. } => Ok(Incoming::Payload(kind)),
            Expecting::Control { group, len } => self.read_control(link, group, len),
        }
    }

    pub fn defer(&mut self, envelope: Envelope, len: usize, zero_copy: bool) {
        self.expecting = Expecting::Receive { envelope, len, zero_copy };
    }

    pub fn expect_payload(&mut self, kind: PayloadKind, left: usize) {
        self.expecting =
            if left == 0 { Expecting::Header } else { Expecting::Payload { kind, left } };
    }

    #[inline]
    fn read_header(&mut self, link: &mut dyn Link) -> Result<Option<(Frame, u16)>, Loss> {
        if self.partial.is_empty() {
            let bytes = link.peek(HEADER_LEN)?;
            if let Some(header) = bytes.first_chunk() {
                let frame = Frame::decode(header)?;
                link.consume(HEADER_LEN);
                return Ok(Some(frame));
            } else if bytes.is_empty() {
                return Ok(None);
            }
        }
        link.gather(&mut self.partial, HEADER_LEN)?;
        let Some(header) = self.partial.first_chunk() else { return Ok(None) };
        let frame = Frame::decode(header)?;
        self.partial.clear();
        Ok(Some(frame))
    }

    #[cold]
    fn read_control(
        &mut self,
        link: &mut dyn Link,
        group: u64,
        len: usize,
    ) -> Result<Incoming, Loss> {
        if !link.gather(&mut self.partial, len)? {
            return Ok(Incoming::Nothing);
        }
        let control = Box::new(Control::decode(&take(self).partial)?);
        Ok(Incoming::Control { group, control })
    }

    pub fn read_payload(
        &mut self,
        link: &mut dyn Link,
        into: Destination<'_>,
    ) -> io::Result<(usize, bool)> {
        let Expecting::Payload { kind, left } = self.expecting else { return Ok((0, true)) };
        let len = match into {
            Destination::Sink(cursor) => match cursor.unfilled(left) {
                Some(room) => link.read(room).inspect(|&len| cursor.advance(len)),
                None => pass_on(link, left, |bytes| cursor.absorb(bytes)),
            },
            Destination::Buffer(buffer) => pass_on(link, left, |bytes| buffer.extend(bytes)),
            Destination::Window(range) => link.read_raw(range.prefix(left)),
            Destination::Discard => pass_on(link, left, |_| ()),
        }?;
        self.expect_payload(kind, left - len);
        Ok((len, len == left))
    }

    /// An error of the link goes to `broken`, and is reported by the next plain read.
    #[inline(always)]
    pub fn read_express(
        &mut self,
        link: &mut dyn Link,
        envelope: &Envelope,
        sink: &Sink,
        polls: u32,
        broken: &mut Option<Loss>,
    ) -> Express {
        let len = sink.capacity();
        if !matches!(self.expecting, Expecting::Header) || !self.partial.is_empty() {
            return Express::NotFound;
        }
        for _ in 0..polls {
            let bytes = match link.peek(HEADER_LEN + len) {
                Ok([]) => continue,
                Ok(bytes) => bytes,
                Err(error) => {
                    broken.get_or_insert(error.into());
                    break;
                }
            };
            let Some((header, payload)) = bytes.split_first_chunk() else { break };
            let expected = Frame::Eager { envelope: *envelope, len, zero_copy: false };
            let Some(credit) = expected.recognise(header) else { break };
            if let Some(payload) = payload.get(..len) {
                sink.absorb(0, payload);
                link.consume(HEADER_LEN + len);
                return Express::Received(credit);
            }
            link.consume(HEADER_LEN);
            match read_at_once(link, sink, len) {
                Ok(true) => return Express::Received(credit),
                Ok(false) => {}
                Err(error) => _ = broken.get_or_insert(error.into()),
            }
            self.defer(*envelope, len, false);
            return Express::Deferred(credit);
        }
        Express::NotFound
    }
}

#[inline]
pub(super) fn read_at_once(link: &mut dyn Link, sink: &Sink, len: usize) -> io::Result<bool> {
    if len == 0 || len > AT_ONCE {
        return Ok(len == 0);
    }
    let Some(bytes) = link.peek(len)?.get(..len) else { return Ok(false) };
    sink.absorb(0, bytes);
    link.consume(len);
    Ok(true)
}

/// Gives up to `most` bytes to `take`, where they lie in the link, and returns how many.
fn pass_on(link: &mut dyn Link, most: usize, take: impl FnOnce(&[u8])) -> io::Result<usize> {
    let bytes = link.peek(most)?;
    let len = bytes.len().min(most);
    take(&bytes[..len]);
    link.consume(len);
    Ok(len)
}
