//! The frames on a link.
//!
//! A header is six little-endian 64-bit words. The first holds the kind (8 bits), returned credit
//! (16) and a length (40). Both ends number a link's `Message` and `Offer` frames from 0, and later
//! frames name a message by that id.
//!
//! ```text
//! small:         Message ─►
//! small, lent:   Message ─►   ◄─ Read   Seal ─►
//! large:         Offer ─►   ◄─ Accept   Chunk... ─►   (if lent: ◄─ Read   Seal ─►)   ◄─ Done
//! put:           Put... ─►   (if lent: an empty get, and then an empty Put with the signal)
//! get:           Get ─►   ◄─ Reply...
//! ```

use super::envelope::{Envelope, Label, Slot};
use crate::SignalAdd;
use crate::wire::Malformed;

/// With eight bytes of payload and a shared-memory link's stamp, this fills one cache line.
pub(super) const HEADER_LEN: usize = 48;
/// The most bytes that follow one header.
pub(super) const MAX_PAYLOAD: usize = 1 << 20;
/// The longest signal: room for two sets of 131,072 ranks.
const MAX_SIGNAL: usize = 64 << 10;
/// The longest message.
pub const MAX_MESSAGE: u64 = (1 << 40) - 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Frame {
    /// A whole message, paid for with credit. If `lent`, it counts only once sealed.
    Message { envelope: Envelope, len: usize, lent: bool },
    /// A message that waits at its sender for a receive.
    Offer { envelope: Envelope, len: usize },
    /// A receive wants an offered message, from its start.
    Accept { id: u64, attempt: u64 },
    /// Part of an accepted message.
    Chunk { id: u64, attempt: u64, offset: usize, len: usize, lent: bool },
    /// The receive was cancelled, and the message is on offer again.
    Halt { id: u64 },
    /// Every lent byte has been read.
    Read { id: u64, attempt: u64 },
    /// The lent bytes stayed as they were until they had been read.
    Seal { id: u64, attempt: u64 },
    /// An offered message has been received.
    Done { id: u64 },
    /// The send was cancelled.
    Withdraw { id: u64 },
    /// Carries only credit. Each side sends one as soon as it has the link.
    Credit,
    /// A [`Signal`](super::signal::Signal) about a group follows.
    Signal { group: u64, len: usize },
    /// The last frame of an endpoint that closes.
    Goodbye,
    /// Bytes for a window, and then an addition to a signal. Only a put's last frame has its `serial`.
    Put { window: u64, offset: usize, len: usize, serial: u64, bump: SignalAdd },
    /// Asks for bytes of a window. With none, it asks whether all earlier frames have been served.
    Get { window: u64, offset: usize, len: usize },
    /// The next bytes for the oldest unanswered `Get`.
    Reply { window: u64, len: usize },
    /// The sender's part of a window is gone, and no more replies come from it. The put with the
    /// serial number `landed` was the last to land.
    Freed { window: u64, landed: u64 },
    /// A signal has been raised through shared memory.
    Bell,
}

impl Frame {
    #[inline(always)]
    pub fn encode(&self, credit: u16) -> [u8; HEADER_LEN] {
        let mut header = [0; HEADER_LEN];
        header.copy_from_slice(self.words(credit).map(u64::to_le_bytes).as_flattened());
        header
    }

    #[inline(always)]
    fn words(&self, credit: u16) -> [u64; 6] {
        let address = |Envelope { slot, label }: Envelope| {
            [
                slot.group,
                slot.sequence,
                u64::from(slot.tag) | u64::from(slot.segment) << 32,
                label.0,
                label.1,
            ]
        };
        let (kind, len, [a, b, c, d, e]) = match *self {
            Self::Message { envelope, len, lent } => (1 + u64::from(lent), len, address(envelope)),
            Self::Offer { envelope, len } => (3, len, address(envelope)),
            Self::Accept { id, attempt } => (4, 0, [id, attempt, 0, 0, 0]),
            Self::Chunk { id, attempt, offset, len, lent } => {
                (5 + u64::from(lent), len, [id, attempt, offset as u64, 0, 0])
            }
            Self::Halt { id } => (7, 0, [id, 0, 0, 0, 0]),
            Self::Read { id, attempt } => (8, 0, [id, attempt, 0, 0, 0]),
            Self::Seal { id, attempt } => (9, 0, [id, attempt, 0, 0, 0]),
            Self::Done { id } => (10, 0, [id, 0, 0, 0, 0]),
            Self::Withdraw { id } => (11, 0, [id, 0, 0, 0, 0]),
            Self::Credit => (12, 0, [0; 5]),
            Self::Signal { group, len } => (13, len, [group, 0, 0, 0, 0]),
            Self::Goodbye => (14, 0, [0; 5]),
            Self::Put { window, offset, len, serial, bump } => {
                (15, len, [window, offset as u64, serial, bump.signal as u64, bump.amount])
            }
            Self::Get { window, offset, len } => (16, len, [window, offset as u64, 0, 0, 0]),
            Self::Reply { window, len } => (17, len, [window, 0, 0, 0, 0]),
            Self::Freed { window, landed } => (18, 0, [window, landed, 0, 0, 0]),
            Self::Bell => (19, 0, [0; 5]),
        };
        [kind | u64::from(credit) << 8 | (len as u64) << 24, a, b, c, d, e]
    }

    /// The credit that `header` returns, if it is this frame's. Quicker than decoding it.
    #[inline(always)]
    pub fn recognise(&self, header: &[u8; HEADER_LEN]) -> Option<u16> {
        let credit = u16::from_le_bytes([header[1], header[2]]);
        let word = |index: usize| u64::from_le_bytes(header.as_chunks().0[index]);
        let differences = self
            .words(credit)
            .iter()
            .enumerate()
            .fold(0, |all, (index, ours)| all | ours ^ word(index));
        (differences == 0).then_some(credit)
    }

    /// The frame, and the credit that it returns.
    #[inline]
    pub fn decode(header: &[u8; HEADER_LEN]) -> Result<(Self, u16), Malformed> {
        let [first, a, b, c, d, e] =
            std::array::from_fn(|word| u64::from_le_bytes(header.as_chunks().0[word]));
        let size = |value: u64, limit: usize| {
            usize::try_from(value)
                .ok()
                .filter(|&size| size <= limit)
                .ok_or(Malformed("a frame is too long"))
        };
        let (kind, len, id, attempt) = (first as u8, first >> 24, a, b);
        let slot = Slot { group: a, sequence: b, tag: c as u32, segment: (c >> 32) as u32 };
        let envelope = Envelope { slot, label: Label(d, e) };
        let frame = match kind {
            1 | 2 => Self::Message { envelope, len: size(len, MAX_PAYLOAD)?, lent: kind == 2 },
            3 => Self::Offer { envelope, len: size(len, usize::MAX)? },
            4 => Self::Accept { id, attempt },
            5 | 6 => {
                let (offset, len) = (size(c, usize::MAX - MAX_PAYLOAD)?, size(len, MAX_PAYLOAD)?);
                Self::Chunk { id, attempt, offset, len, lent: kind == 6 }
            }
            7 => Self::Halt { id },
            8 => Self::Read { id, attempt },
            9 => Self::Seal { id, attempt },
            10 => Self::Done { id },
            11 => Self::Withdraw { id },
            12 => Self::Credit,
            13 => Self::Signal { group: a, len: size(len, MAX_SIGNAL)? },
            14 => Self::Goodbye,
            15 => {
                let (offset, len) = (size(b, usize::MAX)?, size(len, MAX_PAYLOAD)?);
                let bump = SignalAdd { signal: size(d, usize::MAX)?, amount: e };
                Self::Put { window: a, offset, len, serial: c, bump }
            }
            16 => {
                Self::Get { window: a, offset: size(b, usize::MAX)?, len: size(len, usize::MAX)? }
            }
            17 => Self::Reply { window: a, len: size(len, MAX_PAYLOAD)? },
            18 => Self::Freed { window: a, landed: b },
            19 => Self::Bell,
            _ => return Err(Malformed("unknown kind of frame")),
        };
        Ok((frame, (first >> 8) as u16))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[allow(clippy::unusual_byte_groupings, reason = "grouped as length, credit and kind")]
    fn every_frame_has_its_golden_bytes() {
        let envelope = Envelope {
            slot: Slot { group: 0xA1, sequence: 41, tag: 7, segment: 3 },
            label: Label(0xB1, 0xB2),
        };
        let address = [0xA1, 41, 0x3_0000_0007, 0xB1, 0xB2];
        let bump = SignalAdd { signal: 2, amount: 3 };
        let golden: [(Frame, u64, [u64; 5]); 19] = [
            (Frame::Message { envelope, len: 8, lent: false }, 0x08_1234_01, address),
            (Frame::Message { envelope, len: 8, lent: true }, 0x08_1234_02, address),
            (Frame::Offer { envelope, len: 0x1_0000_0001 }, 0x01_0000_0001_1234_03, address),
            (Frame::Accept { id: 5, attempt: 2 }, 0x1234_04, [5, 2, 0, 0, 0]),
            (
                Frame::Chunk { id: 5, attempt: 2, offset: 64, len: 9, lent: false },
                0x09_1234_05,
                [5, 2, 64, 0, 0],
            ),
            (
                Frame::Chunk { id: 5, attempt: 2, offset: 64, len: 9, lent: true },
                0x09_1234_06,
                [5, 2, 64, 0, 0],
            ),
            (Frame::Halt { id: 5 }, 0x1234_07, [5, 0, 0, 0, 0]),
            (Frame::Read { id: 5, attempt: 2 }, 0x1234_08, [5, 2, 0, 0, 0]),
            (Frame::Seal { id: 5, attempt: 2 }, 0x1234_09, [5, 2, 0, 0, 0]),
            (Frame::Done { id: 5 }, 0x1234_0A, [5, 0, 0, 0, 0]),
            (Frame::Withdraw { id: 5 }, 0x1234_0B, [5, 0, 0, 0, 0]),
            (Frame::Credit, 0x1234_0C, [0; 5]),
            (Frame::Signal { group: 0xA1, len: 3 }, 0x03_1234_0D, [0xA1, 0, 0, 0, 0]),
            (Frame::Goodbye, 0x1234_0E, [0; 5]),
            (
                Frame::Put { window: 0xC1, offset: 64, len: 9, serial: 5, bump },
                0x09_1234_0F,
                [0xC1, 64, 5, 2, 3],
            ),
            (Frame::Get { window: 0xC1, offset: 64, len: 9 }, 0x09_1234_10, [0xC1, 64, 0, 0, 0]),
            (Frame::Reply { window: 0xC1, len: 9 }, 0x09_1234_11, [0xC1, 0, 0, 0, 0]),
            (Frame::Freed { window: 0xC1, landed: 5 }, 0x1234_12, [0xC1, 5, 0, 0, 0]),
            (Frame::Bell, 0x1234_13, [0; 5]),
        ];
        for (frame, first, rest) in golden {
            let bytes: Vec<u8> =
                [first].iter().chain(&rest).flat_map(|word| word.to_le_bytes()).collect();
            assert_eq!(frame.encode(0x1234)[..], bytes, "{frame:?}");
            assert_eq!(Frame::decode(&bytes.try_into().unwrap()), Ok((frame, 0x1234)));
        }
    }

    #[test]
    fn a_frame_over_the_limit_is_refused() {
        let frame =
            Frame::Chunk { id: 0, attempt: 1, offset: 0, len: MAX_PAYLOAD + 1, lent: false };
        assert_eq!(Frame::decode(&frame.encode(0)), Err(Malformed("a frame is too long")));
    }
}
