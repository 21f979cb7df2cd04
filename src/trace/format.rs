//! The bytes of a trace file. They are stored, so a change needs a new [`VERSION`], and the old one
//! must still be read.

use allfold_transport::wire;
use allfold_transport::wire::{Malformed, Wire};
use sha2::{Digest, Sha256};

/// What the name of a trace file ends with.
pub const EXTENSION: &str = "trace";
pub(super) const MAGIC: &[u8; 12] = b"allfoldtrace";
pub(super) const VERSION: u32 = 1;

/// The process that made the calls.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Process {
    /// Its host's name.
    pub host: String,
    /// Equal for processes on one host.
    pub host_id: String,
    /// Its id there.
    pub pid: u32,
    /// Its job's id.
    pub job: Option<String>,
    /// What its host's clock read at the file's time 0, in nanoseconds since 1970.
    pub epoch: u64,
}

/// A group that the process has joined.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Membership {
    /// The group's id.
    pub group: u64,
    /// The process's rank in it.
    pub rank: usize,
    /// Its number of ranks.
    pub size: usize,
    /// When, in nanoseconds.
    pub joined: u64,
}

/// All that a call has in common with its repeats.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Kind {
    /// Its group's id.
    pub group: u64,
    /// The tag that a collective is numbered under, or a message's own.
    pub tag: u32,
    /// How it relates to other ranks' calls.
    pub role: Role,
    /// The method's name.
    pub name: String,
    /// Its name and arguments.
    pub call: String,
    /// The algorithm of a collective's last stage.
    pub algorithm: Option<String>,
}

/// How a call relates to other ranks' calls.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each variant names its fields")]
pub enum Role {
    /// It has no counterpart that a trace shows.
    Other,
    /// A collective. If it `needs_all`, no rank can finish it before all have entered.
    Collective { needs_all: bool },
    /// It sent a message `to` a rank.
    Send { to: usize },
    /// It took a message `from` a rank.
    Receive { from: usize },
}

/// How a call ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// With no error.
    Succeeded = 0,
    /// With an error.
    Failed = 1,
    /// It had not, when it was written. A later call with the same start replaces it.
    Unfinished = 2,
}

/// One call. Times are nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Call {
    /// The index of its [`Kind`].
    pub kind: u32,
    /// How it ended.
    pub ending: Ending,
    /// A collective's number, or else 0.
    pub sequence: u64,
    /// No two calls of a file have the same.
    pub start: u64,
    /// At least `start`.
    pub end: u64,
}

/// What was recorded since the last block.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Block {
    /// The time at which it was cut.
    pub until: u64,
    /// How many calls before it were dropped, because the disk did not keep up.
    pub dropped: u64,
    pub groups: Vec<Membership>,
    pub kinds: Vec<Kind>,
    pub calls: Calls,
}

/// Calls, each as four numbers of varying length.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Calls(pub Vec<Call>);

wire!(struct Process { host, host_id, pid, job, epoch });
wire!(struct Membership { group, rank, size, joined });
wire!(struct Kind { group, tag, role, name, call, algorithm });
wire!(enum Role { 0 => Other {}, 1 => Collective { needs_all }, 2 => Send { to }, 3 => Receive { from } });
wire!(struct Block { until, dropped, groups, kinds, calls });

impl Wire for Calls {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.len().put(out);
        let (mut sequence, mut end) = (0, 0);
        for call in &self.0 {
            put_number(u64::from(call.kind) << 2 | call.ending as u64, out);
            put_number(zigzag(call.sequence.wrapping_sub(sequence)), out);
            put_number(zigzag(call.start.wrapping_sub(end)), out);
            put_number(call.end - call.start, out);
            (sequence, end) = (call.sequence, call.end);
        }
    }

    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        const BAD: Malformed = Malformed("a call makes no sense");
        let (mut sequence, mut end) = (0_u64, 0_u64);
        let count = usize::take(input)?;
        let take_call = |_| {
            let first = take_number(input)?;
            let endings = [Ending::Succeeded, Ending::Failed, Ending::Unfinished];
            let ending = *endings.get(first as usize & 3).ok_or(BAD)?;
            sequence = sequence.wrapping_add(unzigzag(take_number(input)?));
            let start = end.wrapping_add(unzigzag(take_number(input)?));
            end = start.checked_add(take_number(input)?).ok_or(BAD)?;
            Ok(Call { kind: (first >> 2).try_into().or(Err(BAD))?, ending, sequence, start, end })
        };
        (0..count).map(take_call).collect::<Result<_, _>>().map(Self)
    }
}

/// Maps the differences 0, -1, 1, -2... to 0, 1, 2, 3...
fn zigzag(difference: u64) -> u64 {
    difference << 1 ^ (difference.cast_signed() >> 63).cast_unsigned()
}

fn unzigzag(number: u64) -> u64 {
    number >> 1 ^ (number & 1).wrapping_neg()
}

/// LEB128.
#[inline]
fn put_number(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn take_number(input: &mut &[u8]) -> Result<u64, Malformed> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = u8::take(input)?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(Malformed("a number is too long"))
}

pub(super) fn checksum(payload: &[u8]) -> u64 {
    u64::from_le_bytes(Sha256::digest(payload).as_chunks().0[0])
}

/// Appends a record: the length of `value`'s bytes, their checksum, and the bytes.
pub(super) fn put_record(value: &impl Wire, out: &mut Vec<u8>) {
    let payload = value.encode();
    payload.len().put(out);
    checksum(&payload).put(out);
    out.extend_from_slice(&payload);
}

/// What a file starts with.
pub(super) fn header(process: &Process) -> Vec<u8> {
    let mut bytes = [&MAGIC[..], &VERSION.encode()].concat();
    put_record(process, &mut bytes);
    bytes
}
