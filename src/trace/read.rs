//! Reads a trace file, as far as it is whole.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Read};

use allfold_transport::wire::{Malformed, Wire};

use super::format::{Block, Call, Ending, Kind, MAGIC, Membership, Process, VERSION, checksum};

/// No time or epoch reaches this, so the sum of two fits an `i64`. It is the year 2116.
const MAX_TIME: u64 = 1 << 62;

/// The contents of one file.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Trace {
    /// Who wrote it.
    pub process: Process,
    /// In the order that they were joined.
    pub groups: Vec<Membership>,
    /// Each is different.
    pub kinds: Vec<Kind>,
    /// In the order that they started. Those that are unfinished end with the file.
    pub calls: Vec<Call>,
    /// How many calls are missing, because the disk did not keep up.
    pub dropped: u64,
    /// By kind, how many calls that succeeded came before those that the reader kept.
    pub skipped: Vec<u64>,
    /// Why the rest of the file could not be read, in words that follow its name.
    pub damage: Option<String>,
}

enum Problem {
    Torn,
    Damaged(Malformed),
    System(io::Error),
}

impl Problem {
    fn describe(&self, offset: u64) -> String {
        match self {
            Self::Torn => format!("is cut short after byte {offset}"),
            Self::Damaged(why) => format!("is damaged after byte {offset} ({why})"),
            Self::System(error) => format!("could not be read after byte {offset}: {error}"),
        }
    }
}

/// Reads a file, and keeps its last `max_calls` calls. The error says why it has nothing to give, in
/// words that follow its name.
pub fn read(file: impl Read, max_calls: usize) -> Result<Trace, String> {
    let mut records = Records { file, offset: 0 };
    let start = records.bytes(MAGIC.len() + 4).map_err(|problem| problem.describe(0))?;
    let (magic, version) = start.split_at(start.len().min(MAGIC.len()));
    if !MAGIC.starts_with(magic) {
        return Err("is not a trace of allfold's".to_owned());
    }
    let version = u32::decode(version).map_err(|_| Problem::Torn.describe(start.len() as u64))?;
    if version != VERSION {
        return Err(format!("has format {version}, but this allfold reads format {VERSION}"));
    }
    records.offset = start.len() as u64;
    let process = records.next().and_then(|process| process.ok_or(Problem::Torn));
    let process: Process = process.map_err(|problem| problem.describe(records.offset))?;
    if process.epoch >= MAX_TIME {
        return Err("is from a host whose clock is past the year 2115".to_owned());
    }
    let mut builder =
        Builder { trace: Trace { process, ..Trace::default() }, max_calls, ..Builder::default() };
    loop {
        let offset = records.offset;
        match records.next().and_then(|block| block.map(|block| builder.add(block)).transpose()) {
            Ok(Some(())) => {}
            Ok(None) => return Ok(builder.finish(None)),
            Err(problem) => return Ok(builder.finish(Some(problem.describe(offset)))),
        }
    }
}

struct Records<R> {
    file: R,
    /// The end of the last whole record.
    offset: u64,
}

impl<R: Read> Records<R> {
    /// Up to `len` bytes. It grows as they come, so a false length allocates no more than the file has.
    fn bytes(&mut self, len: usize) -> Result<Vec<u8>, Problem> {
        let mut bytes = Vec::new();
        (&mut self.file).take(len as u64).read_to_end(&mut bytes).map_err(Problem::System)?;
        Ok(bytes)
    }

    fn next<T: Wire>(&mut self) -> Result<Option<T>, Problem> {
        let head = self.bytes(12)?;
        if head.is_empty() {
            return Ok(None);
        }
        let input = &mut &head[..];
        let (Ok(len), Ok(sum)) = (<usize as Wire>::take(input), <u64 as Wire>::take(input)) else {
            return Err(Problem::Torn);
        };
        let payload = self.bytes(len)?;
        if payload.len() < len {
            return Err(Problem::Torn);
        } else if checksum(&payload) != sum {
            return Err(Problem::Damaged(Malformed("a checksum is wrong")));
        }
        let value = T::decode(&payload).map_err(Problem::Damaged)?;
        self.offset += (head.len() + len) as u64;
        Ok(Some(value))
    }
}

#[derive(Default)]
struct Builder {
    trace: Trace,
    kinds: HashMap<Kind, u32>,
    /// In the order of the file.
    calls: VecDeque<Call>,
    max_calls: usize,
    until: u64,
}

impl Builder {
    fn add(
        &mut self,
        Block { until, dropped, groups, kinds, calls }: Block,
    ) -> Result<(), Problem> {
        if until >= MAX_TIME
            || groups.iter().any(|it| it.joined > until || it.rank >= it.size)
            || calls.0.iter().any(|call| call.end > until || call.kind as usize >= kinds.len())
        {
            return Err(Problem::Damaged(Malformed("a block makes no sense")));
        }
        let index = |kind| {
            *self.kinds.entry(kind).or_insert_with_key(|kind| {
                self.trace.kinds.push(kind.clone());
                self.trace.kinds.len() as u32 - 1
            })
        };
        let indices: Vec<_> = kinds.into_iter().map(index).collect();
        let calls = calls.0.iter().map(|&call| Call { kind: indices[call.kind as usize], ..call });
        self.calls.extend(calls);
        self.trace.skipped.resize(self.trace.kinds.len(), 0);
        for call in self.calls.drain(..self.calls.len().saturating_sub(self.max_calls)) {
            self.trace.skipped[call.kind as usize] += u64::from(call.ending == Ending::Succeeded);
        }
        self.trace.groups.extend(groups);
        self.trace.dropped = self.trace.dropped.saturating_add(dropped);
        self.until = self.until.max(until);
        Ok(())
    }

    fn finish(self, damage: Option<String>) -> Trace {
        let Self { mut trace, calls, until, .. } = self;
        trace.calls = calls.into();
        trace.calls.sort_by_key(|call| (call.start, call.ending == Ending::Unfinished));
        trace.calls.dedup_by_key(|call| call.start);
        for call in trace.calls.iter_mut().filter(|call| call.ending == Ending::Unfinished) {
            call.end = until;
        }
        Trace { damage, ..trace }
    }
}
