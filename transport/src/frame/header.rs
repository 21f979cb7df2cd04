//! The header that starts every frame.
//!
//! It is six little-endian 64-bit words. The first holds the kind (8 bits), returned credit (16)
//! and a length (40). Both ends number a link's `Eager` and `RequestToSend` frames from 0, and later
//! frames name a message by that id.

use super::envelope::{Envelope, Label, Slot};
use crate::wire::Malformed;

/// With eight bytes of payload and a shared-memory link's stamp, this fills one cache line.
pub(crate) const HEADER_LEN: usize = 48;
/// The most bytes that follow one header.
pub(crate) const MAX_PAYLOAD: usize = 1 << 20;
/// The longest control message: room for two sets of 131,072 ranks.
const MAX_CONTROL: usize = 64 << 10;
/// The longest message.
pub const MAX_MESSAGE: u64 = (1 << 40) - 1;

/// An addition to one of a window's signals.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SignalAdd {
    /// Which of the target's signals.
    pub signal: usize,
    /// What to add. Adding nothing touches no signal.
    pub amount: u64,
}

impl SignalAdd {
    /// For a put that signals nothing.
    pub const NONE: Self = Self { signal: 0, amount: 0 };
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Frame {
    /// A whole message, paid for with credit. If `zero_copy`, it counts only after its `Commit`.
    Eager { envelope: Envelope, len: usize, zero_copy: bool },
    /// A message that waits at its sender for a receive. If `solicited`, it costs no credit. One
    /// that `overtakes` is solicited, and has older tagged messages of its group still to come.
    RequestToSend { envelope: Envelope, len: usize, solicited: bool, overtakes: bool },
    /// The messages that this one overtook have all come, or have been cancelled.
    InOrder { id: u64 },
    /// A receive has matched the message, and wants it from its start.
    ClearToSend { id: u64, attempt: u64 },
    /// The next bytes of a message that is clear to send.
    Chunk { id: u64, attempt: u64, offset: usize, len: usize, zero_copy: bool },
    /// The receive was cancelled, and the message waits for another.
    Halt { id: u64 },
    /// Every zero-copy byte of the message has been read.
    ReadAck { id: u64, attempt: u64 },
    /// The zero-copy bytes stayed unchanged until they had been read.
    Commit { id: u64, attempt: u64 },
    /// A message that began with `RequestToSend` has been received.
    Ack { id: u64 },
    /// The send was cancelled.
    Withdraw { id: u64 },
    /// Gives an `amount` of credit, and says how much the sender now has in all.
    Credit { amount: u32, allowance: u32 },
    /// The oldest waiting send lacks `least` credit, and all of them `most`. Zeros withdraw it.
    CreditRequest { least: u32, most: u32 },
    /// Asks for the credit that the sender is not using.
    CreditRecall,
    /// Gives unused credit back.
    CreditReturn { amount: u32 },
    /// A receive for `slot` is posted. Its message may come even though there is no credit.
    Solicit { slot: Slot },
    /// No receive for `slot` is posted any more.
    Unsolicit { slot: Slot },
    /// A [`Control`](super::control::Control) message about a group follows.
    Control { group: u64, len: usize },
    /// The last frame of an endpoint that closes.
    Goodbye,
    /// Bytes for a window, and then an addition to a signal. Only a put's last frame has its `serial`.
    Put { window: u64, offset: usize, len: usize, serial: u64, add: SignalAdd },
    /// Asks for bytes of a window. With none, it asks whether all earlier frames have been served.
    Get { window: u64, offset: usize, len: usize },
    /// The next bytes for the oldest unanswered `Get`.
    Reply { window: u64, len: usize },
    /// The sender's part of a window is gone, and no more replies come from it. The put with the
    /// serial number `landed` was the last to land.
    Freed { window: u64, landed: u64 },
    /// A signal has been raised through shared memory.
    SignalRaised,
}

impl Frame {
    /// Whether a call, here or at the peer, has succeeded on the understanding that this arrives.
    #[inline(always)]
    pub fn must_arrive(&self) -> bool {
        use Frame::{Ack, Eager, Freed, Put};
        matches!(self, Eager { .. } | Ack { .. } | Put { .. } | Freed { landed: 1.., .. })
    }

    #[inline(always)]
    pub fn encode(&self, credit: u16) -> [u8; HEADER_LEN] {
        let mut header = [0; HEADER_LEN];
        header.copy_from_slice(self.words(credit).map(u64::to_le_bytes).as_flattened());
        header
    }

    #[inline(always)]
    fn words(&self, credit: u16) -> [u64; 6] {
        let address = |Envelope { slot, label }: Envelope| {
            let tag_and_segment = u64::from(slot.tag) | u64::from(slot.segment) << 32;
            [slot.group, slot.sequence, tag_and_segment, label.0, label.1]
        };
        let (kind, len, [a, b, c, d, e]) = match *self {
            Self::Eager { envelope, len, zero_copy } => {
                (1 + u64::from(zero_copy), len, address(envelope))
            }
            Self::RequestToSend { envelope, len, overtakes: true, .. } => {
                (26, len, address(envelope))
            }
            Self::InOrder { id } => (27, 0, [id, 0, 0, 0, 0]),
            Self::RequestToSend { envelope, len, solicited, .. } => {
                (if solicited { 24 } else { 3 }, len, address(envelope))
            }
            Self::ClearToSend { id, attempt } => (4, 0, [id, attempt, 0, 0, 0]),
            Self::Chunk { id, attempt, offset, len, zero_copy } => {
                (5 + u64::from(zero_copy), len, [id, attempt, offset as u64, 0, 0])
            }
            Self::Halt { id } => (7, 0, [id, 0, 0, 0, 0]),
            Self::ReadAck { id, attempt } => (8, 0, [id, attempt, 0, 0, 0]),
            Self::Commit { id, attempt } => (9, 0, [id, attempt, 0, 0, 0]),
            Self::Ack { id } => (10, 0, [id, 0, 0, 0, 0]),
            Self::Withdraw { id } => (11, 0, [id, 0, 0, 0, 0]),
            Self::Credit { amount, allowance } => {
                (12, 0, [amount.into(), allowance.into(), 0, 0, 0])
            }
            Self::Control { group, len } => (13, len, [group, 0, 0, 0, 0]),
            Self::Goodbye => (14, 0, [0; 5]),
            Self::Put { window, offset, len, serial, add } => {
                (15, len, [window, offset as u64, serial, add.signal as u64, add.amount])
            }
            Self::Get { window, offset, len } => (16, len, [window, offset as u64, 0, 0, 0]),
            Self::Reply { window, len } => (17, len, [window, 0, 0, 0, 0]),
            Self::Freed { window, landed } => (18, 0, [window, landed, 0, 0, 0]),
            Self::SignalRaised => (19, 0, [0; 5]),
            Self::CreditRequest { least, most } => (20, 0, [least.into(), most.into(), 0, 0, 0]),
            Self::CreditRecall => (21, 0, [0; 5]),
            Self::CreditReturn { amount } => (22, 0, [amount.into(), 0, 0, 0, 0]),
            Self::Solicit { slot } => (23, 0, address(Envelope { slot, label: Label::default() })),
            Self::Unsolicit { slot } => {
                (25, 0, address(Envelope { slot, label: Label::default() }))
            }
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
            1 | 2 => Self::Eager { envelope, len: size(len, MAX_PAYLOAD)?, zero_copy: kind == 2 },
            3 | 24 | 26 => {
                let (solicited, overtakes) = (kind != 3, kind == 26);
                Self::RequestToSend { envelope, len: size(len, usize::MAX)?, solicited, overtakes }
            }
            4 => Self::ClearToSend { id, attempt },
            5 | 6 => {
                let (offset, len) = (size(c, usize::MAX - MAX_PAYLOAD)?, size(len, MAX_PAYLOAD)?);
                Self::Chunk { id, attempt, offset, len, zero_copy: kind == 6 }
            }
            7 => Self::Halt { id },
            8 => Self::ReadAck { id, attempt },
            9 => Self::Commit { id, attempt },
            10 => Self::Ack { id },
            11 => Self::Withdraw { id },
            12 => Self::Credit { amount: a as u32, allowance: b as u32 },
            13 => Self::Control { group: a, len: size(len, MAX_CONTROL)? },
            14 => Self::Goodbye,
            15 => {
                let (offset, len) = (size(b, usize::MAX)?, size(len, MAX_PAYLOAD)?);
                let add = SignalAdd { signal: size(d, usize::MAX)?, amount: e };
                Self::Put { window: a, offset, len, serial: c, add }
            }
            16 => {
                Self::Get { window: a, offset: size(b, usize::MAX)?, len: size(len, usize::MAX)? }
            }
            17 => Self::Reply { window: a, len: size(len, MAX_PAYLOAD)? },
            18 => Self::Freed { window: a, landed: b },
            19 => Self::SignalRaised,
            20 => Self::CreditRequest { least: a as u32, most: b as u32 },
            21 => Self::CreditRecall,
            22 => Self::CreditReturn { amount: a as u32 },
            23 => Self::Solicit { slot },
            25 => Self::Unsolicit { slot },
            27 => Self::InOrder { id },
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
        let add = SignalAdd { signal: 2, amount: 3 };
        let golden: [(Frame, u64, [u64; 5]); 27] = [
            (Frame::Eager { envelope, len: 8, zero_copy: false }, 0x08_1234_01, address),
            (Frame::Eager { envelope, len: 8, zero_copy: true }, 0x08_1234_02, address),
            (
                Frame::RequestToSend {
                    envelope,
                    solicited: false,
                    overtakes: false,
                    len: 0x1_0000_0001,
                },
                0x01_0000_0001_1234_03,
                address,
            ),
            (Frame::ClearToSend { id: 5, attempt: 2 }, 0x1234_04, [5, 2, 0, 0, 0]),
            (
                Frame::Chunk { id: 5, attempt: 2, offset: 64, len: 9, zero_copy: false },
                0x09_1234_05,
                [5, 2, 64, 0, 0],
            ),
            (
                Frame::Chunk { id: 5, attempt: 2, offset: 64, len: 9, zero_copy: true },
                0x09_1234_06,
                [5, 2, 64, 0, 0],
            ),
            (Frame::Halt { id: 5 }, 0x1234_07, [5, 0, 0, 0, 0]),
            (Frame::ReadAck { id: 5, attempt: 2 }, 0x1234_08, [5, 2, 0, 0, 0]),
            (Frame::Commit { id: 5, attempt: 2 }, 0x1234_09, [5, 2, 0, 0, 0]),
            (Frame::Ack { id: 5 }, 0x1234_0A, [5, 0, 0, 0, 0]),
            (Frame::Withdraw { id: 5 }, 0x1234_0B, [5, 0, 0, 0, 0]),
            (Frame::Credit { amount: 5, allowance: 9 }, 0x1234_0C, [5, 9, 0, 0, 0]),
            (Frame::Control { group: 0xA1, len: 3 }, 0x03_1234_0D, [0xA1, 0, 0, 0, 0]),
            (Frame::Goodbye, 0x1234_0E, [0; 5]),
            (
                Frame::Put { window: 0xC1, offset: 64, len: 9, serial: 5, add },
                0x09_1234_0F,
                [0xC1, 64, 5, 2, 3],
            ),
            (Frame::Get { window: 0xC1, offset: 64, len: 9 }, 0x09_1234_10, [0xC1, 64, 0, 0, 0]),
            (Frame::Reply { window: 0xC1, len: 9 }, 0x09_1234_11, [0xC1, 0, 0, 0, 0]),
            (Frame::Freed { window: 0xC1, landed: 5 }, 0x1234_12, [0xC1, 5, 0, 0, 0]),
            (Frame::SignalRaised, 0x1234_13, [0; 5]),
            (Frame::CreditRequest { least: 5, most: 9 }, 0x1234_14, [5, 9, 0, 0, 0]),
            (Frame::CreditRecall, 0x1234_15, [0; 5]),
            (Frame::CreditReturn { amount: 5 }, 0x123416, [5, 0, 0, 0, 0]),
            (Frame::Solicit { slot: envelope.slot }, 0x1234_17, [0xA1, 41, 0x3_0000_0007, 0, 0]),
            (
                Frame::RequestToSend { envelope, len: 8, solicited: true, overtakes: false },
                0x08_1234_18,
                address,
            ),
            (
                Frame::RequestToSend { envelope, len: 8, solicited: true, overtakes: true },
                0x08_1234_1A,
                address,
            ),
            (Frame::InOrder { id: 5 }, 0x1234_1B, [5, 0, 0, 0, 0]),
            (Frame::Unsolicit { slot: envelope.slot }, 0x1234_19, [0xA1, 41, 0x3_0000_0007, 0, 0]),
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
            Frame::Chunk { id: 0, attempt: 1, offset: 0, len: MAX_PAYLOAD + 1, zero_copy: false };
        assert_eq!(Frame::decode(&frame.encode(0)), Err(Malformed("a frame is too long")));
    }
}
