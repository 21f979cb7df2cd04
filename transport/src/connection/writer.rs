//! Writes frames in batches. A batch is some copied frames, and then at most one body that is
//! written from where it lies.

use std::io;

use crate::UnboundBuffer;
use crate::frame::{Frame, HEADER_LEN};
use crate::link::Link;
use crate::payload::{Body, BodyOwner, MAX_COPIED, Outbound};

/// How many bytes of small frames are worth one write.
const BATCH: usize = 64 << 10;

/// How far a write got with the batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Written {
    Nothing,
    Part,
    /// The whole batch has left this process.
    All,
}

pub(super) struct FrameWriter {
    /// Encoded frames that start the next batch.
    queued: Vec<u8>,
    /// Some of those should not wait for others to share their write.
    is_urgent: bool,
    /// The batch's copied frames, and then the header of `body`.
    head: Vec<u8>,
    /// How much of `head` is written.
    written: usize,
    /// The part of the last frame's body that is not written.
    body: Body,
    owner: BodyOwner,
}

impl Default for FrameWriter {
    fn default() -> Self {
        let (queued, head, body) = (Vec::new(), Vec::new(), Body::EMPTY);
        Self { queued, is_urgent: false, head, written: 0, body, owner: BodyOwner::Nobody }
    }
}

impl FrameWriter {
    #[inline]
    pub fn is_busy(&self) -> bool {
        !self.head.is_empty()
    }

    /// Whether the link has taken the whole batch, and has yet to say that it has left.
    pub fn is_flushing(&self) -> bool {
        self.is_busy() && self.written == self.head.len() && self.body.len() == 0
    }

    #[inline]
    pub fn queued(&self) -> usize {
        self.queued.len()
    }

    #[inline]
    pub fn has_urgent_frames(&self) -> bool {
        self.is_urgent
    }

    pub fn has_room_in_queue(&self) -> bool {
        self.queued.len() < BATCH
    }

    pub fn queue(&mut self, frame: Frame, credit: u16, body: Body) {
        // Nobody can wait for a put that signals nothing, except by a later frame.
        self.is_urgent |= !matches!(frame, Frame::Put { add, .. } if add.amount == 0);
        self.queued.extend_from_slice(&frame.encode(credit));
        body.raw().append_to(&mut self.queued);
    }

    pub fn begin_batch(&mut self) -> bool {
        if self.is_busy() {
            return false;
        }
        std::mem::swap(&mut self.head, &mut self.queued);
        self.is_urgent = false;
        true
    }

    pub fn has_room_in_batch(&self) -> bool {
        self.body.len() == 0 && self.head.len() < 2 * BATCH
    }

    pub fn load(&mut self, Outbound { frame, body, owner }: Outbound, credit: u16) {
        self.head.extend_from_slice(&frame.encode(credit));
        (self.body, self.owner) = (body, owner);
        if body.len() <= MAX_COPIED && !matches!(body, Body::ZeroCopy(_)) {
            self.copy_body();
        }
    }

    pub fn release_body(&mut self, link: &mut dyn Link, owner: BodyOwner) {
        if self.owner == owner {
            self.take_back(link);
            self.copy_body();
        }
    }

    /// Ends the peer's access to the body. True if the peer has read it all, and so the batch.
    pub fn take_back(&mut self, link: &mut dyn Link) -> bool {
        let taken = link.take_back();
        self.advance(taken);
        taken > 0 && self.is_flushing()
    }

    fn copy_body(&mut self) {
        std::mem::replace(&mut self.body, Body::EMPTY).raw().append_to(&mut self.head);
    }

    pub fn write(&mut self, link: &mut dyn Link) -> io::Result<Written> {
        if !self.is_busy() {
            return Ok(Written::Nothing);
        }
        let mut progress = Written::Nothing;
        while self.written < self.head.len() || self.body.len() > 0 {
            let head = &self.head[self.written..];
            let len = match &self.body {
                Body::Caller(bytes) => link.write(head, bytes.bytes()),
                Body::SingleCopy(bytes) => link.write_single_copy(head, bytes.bytes()),
                Body::Window(bytes) => link.write_raw(head, *bytes),
                Body::ZeroCopy(bytes) => link.write_zero_copy(head, *bytes),
            }?;
            if len == 0 {
                return Ok(progress);
            }
            self.advance(len);
            progress = Written::Part;
        }
        if !link.flush()? {
            return Ok(progress);
        }
        self.head.clear();
        self.head.shrink_to(4 * BATCH);
        (self.written, self.body) = (0, Body::EMPTY);
        Ok(Written::All)
    }

    #[inline(always)]
    pub fn write_now(
        &mut self,
        link: &mut dyn Link,
        header: &[u8; HEADER_LEN],
        body: UnboundBuffer,
        owner: BodyOwner,
    ) -> bool {
        // An error comes again when the rest is written, and is dealt with there.
        let written = link.write(header, body.bytes()).unwrap_or(0);
        if written == HEADER_LEN + body.len() && matches!(link.flush(), Ok(true)) {
            return true;
        }
        self.head.extend_from_slice(header);
        (self.body, self.owner) = (Body::Caller(body), owner);
        self.advance(written);
        false
    }

    fn advance(&mut self, len: usize) {
        let of_head = len.min(self.head.len() - self.written);
        self.written += of_head;
        self.body.advance(len - of_head);
    }
}
