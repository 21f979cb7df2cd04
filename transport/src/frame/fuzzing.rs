//! Invariants of the protocol's parsers. Each function takes any bytes, and panics if one fails.

use super::control::Control;
use super::header::{Frame, MAX_PAYLOAD};
use crate::wire::Wire;

/// Reads the start of `input` as a frame's header.
pub fn header(input: &[u8]) {
    let Some(Ok((frame, credit))) = input.first_chunk().map(Frame::decode) else { return };
    assert_eq!(Frame::decode(&frame.encode(credit)), Ok((frame, credit)));
    match frame {
        Frame::Eager { len, .. }
        | Frame::Control { len, .. }
        | Frame::Put { len, .. }
        | Frame::Reply { len, .. } => assert!(len <= MAX_PAYLOAD),
        Frame::Chunk { offset, len, .. } => {
            assert!(len <= MAX_PAYLOAD && offset.checked_add(len).is_some());
        }
        _ => {}
    }
}

/// Reads `input` as a control message.
pub fn control(input: &[u8]) {
    let Ok(control) = Control::decode(input) else { return };
    assert!(!control.is_within(4) || control.is_within(5));
    assert!(Control::decode(&input[..input.len() - 1]).is_err());
    assert!(Control::decode(&[input, &[0]].concat()).is_err());
    assert_eq!(Control::decode(&control.encode()), Ok(control));
}
