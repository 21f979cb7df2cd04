//! Sends bytes without copying them into the link.
//!
//! The link then holds the sender's pages, and cannot give them back. If the send is cancelled and
//! its buffer reused, the receiver reads the new contents. So a message takes four steps:
//!
//! 1. Offer: the sender writes a frame that is marked as zero-copy.
//! 2. Read: the receiver reads every byte, and answers with `ReadAck`.
//! 3. Commit: if the send still has its buffer, the sender answers with `Commit`.
//! 4. Release: the send finishes, and the receiver delivers the message.

use crate::UnboundBuffer;
use crate::frame::Frame;
use crate::payload::Body;

/// What the sender expects the receiver to do with a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Copy it to a buffer, and soon. The send may wait for that, if it then takes fewer copies.
    Copy,
    /// Copy it to a buffer before the send finishes.
    Synchronous,
    /// Reduce it as it arrives, or anything else.
    Any,
}

/// Which bodies go to one peer without a copy.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ZeroCopy {
    /// The shortest.
    pub from: usize,
    /// The shortest that the peer reads where it lies, if it will only copy it.
    pub single_copy_from: usize,
}

impl ZeroCopy {
    pub const NEVER: Self = Self { from: usize::MAX, single_copy_from: usize::MAX };

    #[inline]
    pub fn suits(self, len: usize) -> bool {
        len >= self.from
    }

    #[inline]
    pub fn suits_either(self, len: usize, purpose: Purpose) -> bool {
        self.suits(len) || self.suits_single_copy(len, purpose)
    }

    #[inline]
    fn suits_single_copy(self, len: usize, purpose: Purpose) -> bool {
        len >= self.single_copy_from && purpose != Purpose::Any
    }

    /// Like [`offer`](Self::offer), for a message.
    pub fn offer_for(self, bytes: UnboundBuffer, purpose: Purpose) -> (Body, bool) {
        match self.suits_single_copy(bytes.len(), purpose) {
            true => (Body::SingleCopy(bytes), false),
            false => self.offer(bytes),
        }
    }

    /// The body for `bytes`, and whether it is zero-copy.
    pub fn offer(self, bytes: UnboundBuffer) -> (Body, bool) {
        let zero_copy = self.suits(bytes.len());
        (Body::of_caller(bytes, zero_copy), zero_copy)
    }
}

/// Whether the receiver can rely on the bytes that it has read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum CommitState {
    /// They were copied, or the sender has committed them.
    #[default]
    Committed,
    Reading,
    AwaitingCommit,
}

impl CommitState {
    pub fn handle_offer(&mut self, zero_copy: bool) {
        if zero_copy {
            *self = Self::Reading;
        }
    }

    /// All bytes of message `id` have been read. Gives the frame to answer with, if one is due.
    pub fn handle_read(&mut self, id: u64, attempt: u64) -> Option<Frame> {
        (*self == Self::Reading).then(|| {
            *self = Self::AwaitingCommit;
            Frame::ReadAck { id, attempt }
        })
    }

    pub fn handle_commit(&mut self) {
        if *self == Self::AwaitingCommit {
            *self = Self::Committed;
        }
    }

    pub fn is_released(self) -> bool {
        self == Self::Committed
    }
}
