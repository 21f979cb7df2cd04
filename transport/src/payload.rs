//! The bytes that follow a frame's header: where they come from, and where they go.

use crate::frame::Frame;
use crate::{RawBytes, Sink, UnboundBuffer};

/// The most bytes in one frame of a long message, put or reply, so that other frames get a turn.
pub(crate) const MAX_CHUNK: usize = 512 << 10;
/// Up to this size, a body is copied, so that it can share a write with other frames.
pub(crate) const MAX_COPIED: usize = 4 << 10;

/// A frame to write.
#[derive(Debug)]
pub(crate) struct Outbound {
    pub frame: Frame,
    pub body: Body,
    pub owner: BodyOwner,
}

impl From<Frame> for Outbound {
    fn from(frame: Frame) -> Self {
        Self { frame, body: Body::EMPTY, owner: BodyOwner::Nobody }
    }
}

/// Whose memory a body is. The owner can have it back before it is all written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum BodyOwner {
    Nobody,
    /// The send with this serial number.
    Send(u64),
    /// The put with this serial number.
    Put(u64),
    /// The window with this id.
    Window(u64),
}

/// The payload of a frame to write.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Body {
    Caller(UnboundBuffer),
    /// The peer may read these bytes where they lie, until the link takes them back.
    SingleCopy(UnboundBuffer),
    Window(RawBytes),
    /// The peer may see what these bytes hold at any time until it has read them.
    ZeroCopy(RawBytes),
}

impl Body {
    pub const EMPTY: Self = Self::Caller(UnboundBuffer::EMPTY);

    pub fn of_caller(bytes: UnboundBuffer, zero_copy: bool) -> Self {
        if zero_copy { Self::ZeroCopy(bytes.raw()) } else { Self::Caller(bytes) }
    }

    #[inline]
    pub fn raw(&self) -> RawBytes {
        match *self {
            Self::Caller(bytes) | Self::SingleCopy(bytes) => bytes.raw(),
            Self::Window(bytes) | Self::ZeroCopy(bytes) => bytes,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.raw().len()
    }

    /// Drops the first `len` bytes.
    pub fn advance(&mut self, len: usize) {
        let rest = self.len() - len;
        match self {
            Self::Caller(bytes) | Self::SingleCopy(bytes) => *bytes = bytes.part(len, rest),
            Self::Window(bytes) | Self::ZeroCopy(bytes) => _ = bytes.split_off_front(len),
        }
    }
}

/// Where the next bytes of a payload go.
pub(crate) enum Destination<'a> {
    Sink(&'a mut SinkCursor),
    /// The buffer of an unexpected message.
    Buffer(&'a mut Vec<u8>),
    Window(RawBytes),
    Discard,
}

/// Fills a sink from its start, with bytes that may be cut anywhere. It drops those that do not fit.
#[derive(Debug)]
pub(crate) struct SinkCursor {
    sink: Sink,
    /// How many bytes the sink has taken.
    offset: usize,
    /// The start of a unit that the sink can take only whole.
    partial: Vec<u8>,
}

impl SinkCursor {
    pub fn new(sink: Sink) -> Self {
        Self { sink, offset: 0, partial: Vec::new() }
    }

    /// Whether the sink would hold all of `len` bytes, unchanged.
    pub fn can_keep(&self, len: usize) -> bool {
        self.sink.is_verbatim() && len <= self.sink.capacity()
    }

    /// The bytes so far, if the sink holds them unchanged.
    pub fn filled(&mut self) -> Option<&[u8]> {
        Some(&self.sink.verbatim()?[..self.offset])
    }

    /// The room for up to `most` more bytes, if there is any and they land there unchanged.
    /// `advance` must follow.
    pub fn unfilled(&mut self, most: usize) -> Option<&mut [u8]> {
        self.sink.verbatim()?[self.offset..].chunks_mut(most).next()
    }

    pub fn advance(&mut self, len: usize) {
        self.offset += len;
    }

    pub fn absorb(&mut self, mut bytes: &[u8]) {
        let (unit, capacity) = (self.sink.unit(), self.sink.capacity());
        bytes = &bytes[..bytes.len().min(capacity - self.offset - self.partial.len())];
        if !self.partial.is_empty() {
            // The last unit of a message may be short.
            let unit = unit.min(capacity - self.offset);
            let (now, later) = bytes.split_at(bytes.len().min(unit - self.partial.len()));
            self.partial.extend_from_slice(now);
            if self.partial.len() < unit {
                return;
            }
            self.sink.absorb(self.offset, &self.partial);
            self.partial.clear();
            (self.offset, bytes) = (self.offset + unit, later);
        }
        let cut = if self.offset + bytes.len() == capacity { 0 } else { bytes.len() % unit };
        let (whole, rest) = bytes.split_at(bytes.len() - cut);
        if !whole.is_empty() {
            self.sink.absorb(self.offset, whole);
        }
        self.offset += whole.len();
        self.partial.extend_from_slice(rest);
    }
}
