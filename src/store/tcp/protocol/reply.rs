//! What a server sends.

use bytes::Bytes;

use super::Dialect;
use super::codec::{Parsed, Reader, Unparsed, Writer};
use crate::Error;

/// One field of a reply. It has no tag: the request says which comes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reply {
    Flag(u8),
    Nonce(u32),
    Number(i64),
    Value(Bytes),
}

impl Reply {
    pub fn encode(&self, output: &mut Vec<u8>) {
        let writer = Writer(output);
        match self {
            Self::Flag(flag) => writer.raw([*flag]),
            Self::Nonce(nonce) => writer.raw(nonce.to_le_bytes()),
            Self::Number(number) => writer.raw(number.to_le_bytes()),
            Self::Value(value) => writer.string(value),
        };
    }
}

/// What a client can expect next.
pub trait Shape: Sized + Send + 'static {
    fn read(reader: &mut Reader) -> Result<Self, Unparsed>;
}

impl Shape for () {
    fn read(_: &mut Reader) -> Result<Self, Unparsed> {
        Ok(())
    }
}

impl Shape for u8 {
    fn read(reader: &mut Reader) -> Result<Self, Unparsed> {
        reader.u8()
    }
}

impl Shape for u32 {
    fn read(reader: &mut Reader) -> Result<Self, Unparsed> {
        reader.u32()
    }
}

impl Shape for i64 {
    fn read(reader: &mut Reader) -> Result<Self, Unparsed> {
        reader.i64()
    }
}

impl Shape for Bytes {
    fn read(reader: &mut Reader) -> Result<Self, Unparsed> {
        reader.value().map(Bytes::copy_from_slice)
    }
}

/// Why allfold's server did not carry out a request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    Because(String),
    OverLimit { what: String, size: u64, limit: u64 },
}

impl Refusal {
    pub fn of(error: Error) -> Self {
        match error {
            Error::Limit { what, size, limit } => Self::OverLimit { what, size, limit },
            Error::Store { reason, .. } => Self::Because(reason),
            other => Self::Because(other.to_string()),
        }
    }

    pub fn into_error(self, store: &str) -> Error {
        match self {
            Self::Because(reason) => Error::store(store, reason),
            Self::OverLimit { what, size, limit } => Error::Limit { what, size, limit },
        }
    }
}

/// Writes what comes first in a reply in allfold's dialect. Nothing follows a refusal.
pub fn encode_status(refusal: Option<&Refusal>, output: &mut Vec<u8>) {
    let w = Writer(output);
    match refusal {
        None => w.raw([0]),
        Some(Refusal::Because(reason)) => w.raw([1]).string(reason.as_bytes()),
        Some(Refusal::OverLimit { what, size, limit }) => {
            w.raw([2]).string(what.as_bytes()).raw(size.to_le_bytes()).raw(limit.to_le_bytes())
        }
    };
}

/// The reply that `input` starts with.
pub fn parse_reply<T: Shape>(dialect: Dialect, input: &[u8]) -> Parsed<Result<T, Refusal>> {
    Reader::parse(input, |r| {
        let status = if dialect == Dialect::Allfold { r.u8()? } else { 0 };
        Ok(match status {
            0 => Ok(T::read(r)?),
            1 => Err(Refusal::Because(r.text()?)),
            2 => Err(Refusal::OverLimit { what: r.text()?, size: r.u64()?, limit: r.u64()? }),
            _ => return Err(Unparsed::Invalid("a reply has an unknown status")),
        })
    })
}
