//! One direction of a shared-memory link: one writer, one reader, no lock and no system call.
//!
//! The reader polls the next *cell*, a cache line with a stamp and a few bytes, so that a small
//! write reaches it in one transfer between cores. A cell may also announce a *piece* of the bulk
//! ring, which comes after its own bytes. Pieces start on a cache line and never wrap.
//!
//! The reader reports its position only now and then, and the writer looks at it only when the
//! ring seems full. An end that means to sleep raises a flag and looks again, while the other end
//! publishes and then looks at the flag. Both fence in between, so one of them sees the other.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::memory::{AtomicU32, AtomicU64, Bulk, Inline, fence};
use super::stores::Stores;

const LINE: usize = 64;
const INLINE: usize = LINE - size_of::<u64>();

/// The most bulk bytes that one cell announces, so that the reader starts before the writer ends.
const PIECE: usize = 16 << 10;

/// The shared parts. All zeros is an empty ring, and both lengths are powers of two.
#[derive(Clone, Copy)]
pub struct Ring<'a> {
    pub control: &'a Control,
    pub cells: &'a [Cell],
    pub bulk: &'a Bulk,
}

#[derive(Default)]
#[repr(C)]
pub struct Control {
    /// The reader's [`Position`], as it last reported it.
    consumed: Apart<AtomicU64>,
    flags: Apart<Flags>,
}

impl Ring<'_> {
    #[inline]
    fn piece(self) -> usize {
        PIECE.min(self.bulk.len() / 2)
    }

    #[inline]
    pub fn notify_reader(self, wake: impl FnOnce()) {
        notify(&self.control.flags.0.reader_sleeps, wake);
    }

    #[inline]
    pub fn notify_writer(self, wake: impl FnOnce()) {
        notify(&self.control.flags.0.writer_sleeps, wake);
    }

    /// Has the writer wake the reader when it writes. False if the reader `is_ready` already.
    pub fn arm_reader(self, is_ready: impl FnMut() -> bool) -> bool {
        arm(&self.control.flags.0.reader_sleeps, is_ready)
    }

    /// Has the reader wake the writer when it makes room. False if the writer `is_ready` already.
    pub fn arm_writer(self, is_ready: impl FnMut() -> bool) -> bool {
        arm(&self.control.flags.0.writer_sleeps, is_ready)
    }
}

/// Keeps a value off its neighbours' cache lines, which some processors fetch in pairs.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Apart<T>(T);

/// Read all the time, and seldom written.
#[derive(Default)]
#[repr(C)]
pub struct Flags {
    reader_sleeps: AtomicU32,
    writer_sleeps: AtomicU32,
}

#[repr(C, align(64))]
pub struct Cell {
    /// From the top: the cell's number plus one (32 bits), the piece's length (24), and its own (8).
    pub(super) stamp: AtomicU64,
    pub(super) inline: Inline<INLINE>,
}

/// How many cells and bulk bytes have passed. Both counts wrap.
#[derive(Default, Clone, Copy)]
struct Position {
    cells: u32,
    bulk: u32,
}

impl Position {
    #[inline]
    fn cell(self, ring: Ring<'_>) -> &Cell {
        &ring.cells[self.cells as usize & (ring.cells.len() - 1)]
    }

    #[inline]
    fn offset(self, ring: Ring) -> usize {
        self.bulk as usize & (ring.bulk.len() - 1)
    }

    #[inline]
    fn advance(&mut self, piece: usize) {
        self.cells = self.cells.wrapping_add(1);
        self.bulk = self.bulk.wrapping_add(piece.next_multiple_of(LINE) as u32);
    }

    /// The cells and the bulk bytes between `earlier` and here.
    #[inline]
    fn since(self, earlier: Self) -> (usize, usize) {
        (
            self.cells.wrapping_sub(earlier.cells) as usize,
            self.bulk.wrapping_sub(earlier.bulk) as usize,
        )
    }
}

/// Calls `wake` if the other end sleeps, or is about to without seeing what was just published.
#[inline]
fn notify(sleeps: &AtomicU32, wake: impl FnOnce()) {
    fence(SeqCst);
    if sleeps.load(Relaxed) != 0 && sleeps.swap(0, Relaxed) != 0 {
        wake();
    }
}

/// Asks for a wake-up, and returns true, unless `is_ready`.
fn arm(sleeps: &AtomicU32, mut is_ready: impl FnMut() -> bool) -> bool {
    if is_ready() {
        return false;
    }
    sleeps.swap(1, Relaxed);
    fence(SeqCst);
    !is_ready()
}

/// The writing end. A ring has one, which is always given that ring.
#[derive(Default)]
pub struct Writer {
    written: Position,
    consumed: Position,
    stores: Stores,
}

impl Writer {
    /// Takes a prefix of `head` followed by `body`, and returns its length.
    #[inline]
    pub fn write(&mut self, ring: Ring, head: &[u8], body: &[u8], wake: impl Fn()) -> usize {
        if head.len() <= INLINE {
            return self.write_cells(ring, head, body, &wake);
        }
        let taken = self.write_cells(ring, &[], head, &wake);
        if taken < head.len() { taken } else { taken + self.write_cells(ring, &[], body, &wake) }
    }

    /// `head` must fit in a cell.
    #[inline]
    fn write_cells(
        &mut self,
        ring: Ring,
        mut head: &[u8],
        mut body: &[u8],
        wake: &impl Fn(),
    ) -> usize {
        let mut taken = 0;
        while head.len() + body.len() > 0 {
            let room = self.room(ring);
            if room == 0 {
                break;
            }
            let (cell, offset) = (self.written.cell(ring), self.written.offset(ring));
            let (inline, piece) = match head.len() + body.len() {
                all @ ..=INLINE => (all, 0),
                _ => (
                    head.len(),
                    body.len().min(room).min(ring.piece()).min(ring.bulk.len() - offset),
                ),
            };
            let (now, later) = body.split_at(inline - head.len() + piece);
            // SAFETY: the lengths were just cut to fit, and the reader is past this cell and
            // `room` bytes.
            unsafe {
                // The cell comes last: each poll by the reader takes its line away from us.
                if piece > 0 {
                    if offset == 0 {
                        self.stores.try_both(ring.bulk.write(0, room));
                    }
                    self.stores.write(ring.bulk.write(offset, piece), now);
                } else {
                    cell.inline.write(head.len(), now.len()).copy_from_slice(now);
                }
                cell.inline.write(0, head.len()).copy_from_slice(head);
            }
            self.written.advance(piece);
            cell.stamp
                .store(u64::from(self.written.cells) << 32 | (piece << 8 | inline) as u64, Release);
            ring.notify_reader(wake);
            taken += inline + piece;
            (head, body) = (&[], later);
        }
        taken
    }

    /// Free bulk bytes, in whole lines, or zero if no cell is free.
    #[inline]
    fn room(&mut self, ring: Ring) -> usize {
        let known = |writer: &Self| match writer.written.since(writer.consumed) {
            (cells, bulk) if cells < ring.cells.len() => {
                ring.bulk.len().saturating_sub(bulk) / LINE * LINE
            }
            _ => 0,
        };
        if known(self) < ring.piece() {
            let report = ring.control.consumed.0.load(Acquire);
            self.consumed = Position { cells: (report >> 32) as u32, bulk: report as u32 };
        }
        known(self)
    }

    pub fn has_room(&mut self, ring: Ring) -> bool {
        self.room(ring) > 0
    }
}

/// The reading end. A ring has one, which is always given that ring.
#[derive(Default)]
pub struct Reader {
    position: Position,
    reported: Position,
    /// The checked lengths of the cell at `position`, or zeros if it has not been seen yet.
    inline: usize,
    piece: usize,
    /// How much of the two has been consumed.
    done: usize,
}

impl Reader {
    /// The next bytes, where they lie.
    #[inline]
    pub fn peek<'a>(&'a mut self, ring: Ring<'a>) -> io::Result<&'a [u8]> {
        if self.inline + self.piece == 0 {
            let Some(lengths) = self.next_lengths(ring) else { return Ok(&[]) };
            let (inline, piece) = (lengths & 0xff, lengths >> 8);
            if lengths == 0
                || inline > INLINE
                || piece > ring.bulk.len() - self.position.offset(ring)
            {
                let why = "a cell in shared memory has an impossible length";
                return Err(io::Error::new(io::ErrorKind::InvalidData, why));
            }
            (self.inline, self.piece) = (inline, piece);
        }
        // SAFETY: the lengths were checked, `done` is below their sum, and the writer keeps off
        // until `consume`, which ends the borrow.
        Ok(unsafe {
            match self.done.checked_sub(self.inline) {
                None => self.position.cell(ring).inline.read(self.done, self.inline - self.done),
                Some(done) => ring.bulk.read(self.position.offset(ring) + done, self.piece - done),
            }
        })
    }

    #[inline]
    fn next_lengths(&self, ring: Ring) -> Option<usize> {
        let stamp = self.position.cell(ring).stamp.load(Acquire);
        ((stamp >> 32) as u32 == self.position.cells.wrapping_add(1))
            .then_some(stamp as u32 as usize)
    }

    /// Drops the first `len` bytes of the last [`peek`](Self::peek).
    #[inline]
    pub fn consume(&mut self, ring: Ring, len: usize, wake: impl FnOnce()) {
        self.done += len;
        if len == 0 || self.done < self.inline + self.piece {
            return;
        }
        self.position.advance(self.piece);
        (self.inline, self.piece, self.done) = (0, 0, 0);
        // Emptying a full ring passes one of these marks, so the writer is never left waiting.
        let (cells, bulk) = self.position.since(self.reported);
        if cells >= ring.cells.len() / 2 || bulk >= ring.piece() {
            self.reported = self.position;
            let report = u64::from(self.position.cells) << 32 | u64::from(self.position.bulk);
            ring.control.consumed.0.store(report, Release);
            ring.notify_writer(wake);
        }
    }

    #[inline]
    pub fn has_bytes(&self, ring: Ring) -> bool {
        self.next_lengths(ring).is_some()
    }
}
