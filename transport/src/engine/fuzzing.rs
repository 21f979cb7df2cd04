//! Invariants of the protocol's parsers. Each function takes any bytes, and panics if one fails.

use super::frame::{Frame, MAX_PAYLOAD};
use super::signal::Signal;
use crate::wire::Wire;

/// Reads the start of `input` as a frame's header.
pub fn header(input: &[u8]) {
    let Some(Ok((frame, credit))) = input.first_chunk().map(Frame::decode) else { return };
    assert_eq!(Frame::decode(&frame.encode(credit)), Ok((frame, credit)));
    match frame {
        Frame::Message { len, .. }
        | Frame::Signal { len, .. }
        | Frame::Put { len, .. }
        | Frame::Reply { len, .. } => assert!(len <= MAX_PAYLOAD),
        Frame::Chunk { offset, len, .. } => {
            assert!(len <= MAX_PAYLOAD && offset.checked_add(len).is_some());
        }
        _ => {}
    }
}

/// Reads `input` as a signal.
pub fn signal(input: &[u8]) {
    let Ok(signal) = Signal::decode(input) else { return };
    assert!(!signal.is_within(4) || signal.is_within(5));
    assert!(Signal::decode(&input[..input.len() - 1]).is_err());
    assert!(Signal::decode(&[input, &[0]].concat()).is_err());
    assert_eq!(Signal::decode(&signal.encode()), Ok(signal));
}
