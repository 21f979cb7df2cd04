//! Where each write lies in a ring, and the credit that lets a writer use the ring again.
//!
//! Both ends work out where a write starts from the lengths of those before it. The reader returns
//! credit as a number of writes that it has consumed. That frees their bytes, and their receives.

use std::collections::VecDeque;
use std::ops::Range;

use crate::wire::Malformed;

/// The bytes of one direction's ring.
pub const RING_LEN: usize = 256 << 10;
/// The most writes of data that may be without credit.
const MAX_WRITES: usize = 120;
/// Credit goes back in a write of its own once this share of the bytes or the writes is owed.
const SHARES: usize = 4;
/// The depth of the queues. Besides the data, one write of credit can be on its way for each share.
pub const DEPTH: usize = MAX_WRITES + 2 * SHARES;
/// The longest write. Several fit the ring, so that copying, sending and reading overlap.
const LONGEST_WRITE: usize = RING_LEN / SHARES;
/// A write of up to this length is never split.
const UNSPLIT: usize = 8 << 10;
/// Each write starts on a cache line, so the device never writes to a line that is being read.
const LINE: usize = 64;

/// How far the next write starts from one of `len` bytes at `offset`.
#[inline]
fn span(offset: usize, len: usize) -> usize {
    let (padded, to_the_end) = (len.next_multiple_of(LINE), RING_LEN - offset);
    if to_the_end - padded < UNSPLIT { to_the_end } else { padded }
}

pub struct Writer {
    /// Where the next write starts.
    offset: usize,
    /// The span of each write that is without credit, and their sum.
    spans: VecDeque<usize>,
    used: usize,
}

impl Writer {
    pub fn new() -> Self {
        Self { offset: 0, spans: VecDeque::with_capacity(MAX_WRITES), used: 0 }
    }

    /// Where the next write may lie, if there is credit for one.
    #[inline]
    pub fn room(&self) -> Option<Range<usize>> {
        let free = RING_LEN.saturating_sub(self.used);
        let len = free.min(RING_LEN - self.offset).min(LONGEST_WRITE);
        (len >= UNSPLIT && self.spans.len() < MAX_WRITES).then_some(self.offset..self.offset + len)
    }

    /// The first `len` bytes of the room have been written.
    #[inline]
    pub fn advance(&mut self, len: usize) {
        let span = span(self.offset, len);
        self.spans.push_back(span);
        (self.offset, self.used) = ((self.offset + span) % RING_LEN, self.used + span);
    }

    #[inline]
    pub fn handle_credit(&mut self, writes: u32) -> Result<(), Malformed> {
        for _ in 0..writes {
            self.used -= self.spans.pop_front().ok_or(Malformed("it returned unspent credit"))?;
        }
        Ok(())
    }
}

pub struct Reader {
    /// Where the oldest write that is not wholly consumed starts, and how much of it is.
    offset: usize,
    consumed: usize,
    /// The lengths of the writes from that one on.
    lengths: VecDeque<usize>,
    /// Where the next write will start.
    next: usize,
    /// The consumed writes whose credit has not been returned, and the sum of their spans.
    owed_writes: usize,
    owed_bytes: usize,
}

impl Reader {
    pub fn new() -> Self {
        let lengths = VecDeque::with_capacity(MAX_WRITES);
        Self { offset: 0, consumed: 0, lengths, next: 0, owed_writes: 0, owed_bytes: 0 }
    }

    #[inline]
    pub fn handle_arrival(&mut self, len: usize) -> Result<(), Malformed> {
        if len == 0 {
            return Ok(());
        } else if len > RING_LEN - self.next || self.lengths.len() + self.owed_writes == MAX_WRITES
        {
            return Err(Malformed("it wrote past its credit"));
        }
        self.lengths.push_back(len);
        self.next = (self.next + span(self.next, len)) % RING_LEN;
        Ok(())
    }

    /// The rest of the oldest write.
    #[inline]
    pub fn unread(&self) -> Option<Range<usize>> {
        self.lengths.front().map(|len| self.offset + self.consumed..self.offset + len)
    }

    #[inline]
    pub fn consume(&mut self, len: usize) {
        self.consumed += len;
        if self.lengths.front() == Some(&self.consumed) {
            let span = span(self.offset, std::mem::take(&mut self.consumed));
            self.lengths.pop_front();
            self.offset = (self.offset + span) % RING_LEN;
            (self.owed_writes, self.owed_bytes) = (self.owed_writes + 1, self.owed_bytes + span);
        }
    }

    /// Whether so much is owed that it should not wait for a write of data.
    #[inline]
    pub fn is_credit_due(&self) -> bool {
        self.owed_writes >= MAX_WRITES / SHARES || self.owed_bytes >= RING_LEN / SHARES
    }

    #[inline]
    pub fn take_credit(&mut self) -> u32 {
        self.owed_bytes = 0;
        std::mem::take(&mut self.owed_writes) as u32
    }
}
