//! What a client sends.

use super::codec::{Parsed, Reader, Unparsed, Writer};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Request<'a> {
    Validate { magic: u32 },
    Set { key: &'a [u8], value: &'a [u8] },
    CompareSet { key: &'a [u8], expected: &'a [u8], desired: &'a [u8] },
    Get { key: &'a [u8] },
    Add { key: &'a [u8], amount: i64 },
    Check { keys: Vec<&'a [u8]> },
    Wait { keys: Vec<&'a [u8]> },
    CountKeys,
    Delete { key: &'a [u8] },
    Append { key: &'a [u8], value: &'a [u8] },
    MultiGet { keys: Vec<&'a [u8]> },
    MultiSet { pairs: Vec<(&'a [u8], &'a [u8])> },
    CancelWait,
    Ping { nonce: u32 },
    QueuePush { key: &'a [u8], value: &'a [u8] },
    QueuePop { key: &'a [u8] },
    QueueLength { key: &'a [u8] },
    ListKeys,
    Barrier { key: &'a [u8], size: i64 },
}

impl<'a> Request<'a> {
    /// The request that `input` starts with.
    pub fn parse(input: &'a [u8]) -> Parsed<Self> {
        Reader::parse(input, |r| {
            Ok(match r.u8()? {
                0 => Self::Validate { magic: r.u32()? },
                1 => Self::Set { key: r.key()?, value: r.value()? },
                2 => Self::CompareSet { key: r.key()?, expected: r.value()?, desired: r.value()? },
                3 => Self::Get { key: r.key()? },
                4 => Self::Add { key: r.key()?, amount: r.i64()? },
                5 => Self::Check { keys: r.list(Reader::key)? },
                6 => Self::Wait { keys: r.list(Reader::key)? },
                7 => Self::CountKeys,
                8 => Self::Delete { key: r.key()? },
                9 => Self::Append { key: r.key()?, value: r.value()? },
                10 => Self::MultiGet { keys: r.list(Reader::key)? },
                11 => Self::MultiSet { pairs: r.list(|r| Ok((r.key()?, r.value()?)))? },
                12 => Self::CancelWait,
                13 => Self::Ping { nonce: r.u32()? },
                14 => Self::QueuePush { key: r.key()?, value: r.value()? },
                15 => Self::QueuePop { key: r.key()? },
                16 => Self::QueueLength { key: r.key()? },
                17 => Self::ListKeys,
                18 => Self::Barrier { key: r.key()?, size: r.i64()? },
                _ => return Err(Unparsed::Invalid("a request has an unknown opcode")),
            })
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let w = Writer(&mut bytes);
        match self {
            Self::Validate { magic } => w.raw([0]).raw(magic.to_le_bytes()),
            Self::Set { key, value } => w.raw([1]).string(key).string(value),
            Self::CompareSet { key, expected, desired } => {
                w.raw([2]).string(key).string(expected).string(desired)
            }
            Self::Get { key } => w.raw([3]).string(key),
            Self::Add { key, amount } => w.raw([4]).string(key).raw(amount.to_le_bytes()),
            Self::Check { keys } => w.raw([5]).strings(keys),
            Self::Wait { keys } => w.raw([6]).strings(keys),
            Self::CountKeys => w.raw([7]),
            Self::Delete { key } => w.raw([8]).string(key),
            Self::Append { key, value } => w.raw([9]).string(key).string(value),
            Self::MultiGet { keys } => w.raw([10]).strings(keys),
            Self::MultiSet { pairs } => {
                pairs.iter().fold(w.raw([11]).length(pairs.len()), |w, (key, value)| {
                    w.string(key).string(value)
                })
            }
            Self::CancelWait => w.raw([12]),
            Self::Ping { nonce } => w.raw([13]).raw(nonce.to_le_bytes()),
            Self::QueuePush { key, value } => w.raw([14]).string(key).string(value),
            Self::QueuePop { key } => w.raw([15]).string(key),
            Self::QueueLength { key } => w.raw([16]).string(key),
            Self::ListKeys => w.raw([17]),
            Self::Barrier { key, size } => w.raw([18]).string(key).raw(size.to_le_bytes()),
        };
        bytes
    }
}
