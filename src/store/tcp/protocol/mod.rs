//! PyTorch's store protocol, as pure functions on bytes.
//!
//! A request is an opcode and its arguments. Integers are little-endian, and a byte string is a
//! `u64` length and its bytes. A connection opens with [`Request::Validate`] and a ping.
//!
//! PyTorch's protocol has no secret and no way to report an error. allfold's client therefore
//! pings with [`HELLO`]. PyTorch's server echoes it, while allfold's answers [`WELCOME`]. The
//! two then prove their secret, and from then on a status comes before every reply.

mod codec;
mod reply;
mod request;
#[cfg(test)]
mod tests;

pub(super) use codec::{Parsed, Unparsed};
pub(super) use reply::{Refusal, Reply, Shape, encode_status, parse_reply};
pub(super) use request::Request;

use crate::store::rules::MAX_KEY;

/// What [`Request::Validate`] carries.
pub(super) const MAGIC: u32 = 0x3C85_F7CE;

/// PyTorch's client pings with its process id, which is never this large.
pub(super) const HELLO: u32 = u32::from_be_bytes(*b"\xAFhi1");
pub(super) const WELCOME: u32 = u32::from_be_bytes(*b"\xAFok1");
/// What a server that is out of descriptors answers instead. A value follows, with its words.
pub(super) const FULL: u32 = u32::from_be_bytes(*b"\xAFno1");
/// What a proof of the secret is good for.
pub(super) const PURPOSE: &str = "allfold store";

/// PyTorch's client puts this before every key.
pub(super) const KEY_PREFIX: &str = "/";
pub(super) const MAX_WIRE_KEY: usize = KEY_PREFIX.len() + MAX_KEY;
pub(super) const MAX_KEYS: usize = 128 << 10;
pub(super) const MAX_MESSAGE: usize = 64 << 20;

/// The one-byte reply to a check whose keys all exist, and to a wait that is over.
pub(super) const READY: u8 = 0;
/// The one-byte reply to any other check, and to the cancelling of a wait.
pub(super) const NOT_READY: u8 = 1;

/// Whose software is at the other end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    PyTorch,
    Allfold,
}
