//! Where things lie in one rank's part of an arena.
//!
//! ```text
//! flag | header, bytes of the even rounds | header, bytes of the odd rounds
//! ```
//!
//! A rank can leave the barrier of one round only after all have finished reading in the round
//! before. So two buffers are enough, and nobody acknowledges anything.
//!
//! Two ranks trade their buffers instead: each writes where it has just read. Those cache lines
//! are its own already, so it need not take them back from another core.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::frame::Label;

/// Some processors fetch cache lines in pairs.
const APART: usize = 128;
/// Parts share no page, so that each lies in its writer's NUMA node.
const PAGE: usize = 4096;

/// The most that a rank publishes in a round. More would evict its own data from the cache.
pub const MAX_CAPACITY: usize = 256 << 10;

/// An all-to-all among `size` ranks must fit an element of any type for each.
pub fn least_capacity(size: usize) -> usize {
    (size * size_of::<u64>()).next_power_of_two().max(1 << 10)
}

/// What a rank brings to a barrier.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Arrival {
    pub sequence: u64,
    pub label: Label,
    /// A digest of the calls that it has made through links since its last barrier.
    pub history: u32,
}

/// Says that a rank has reached a round's barrier, and in which call. It is half a cache line, so
/// that the bytes of a small call arrive with it.
#[repr(C)]
pub struct Header {
    /// The round's number, and above it the history.
    stamp: AtomicU64,
    sequence: AtomicU64,
    label: [AtomicU64; 2],
}

impl Header {
    #[inline]
    pub fn write(&self, round: u32, Arrival { sequence, label, history }: Arrival) {
        self.sequence.store(sequence, Relaxed);
        self.label[0].store(label.0, Relaxed);
        self.label[1].store(label.1, Relaxed);
        self.stamp.store(u64::from(history) << 32 | u64::from(round), Release);
    }

    /// `None` unless the header is of this round.
    #[inline]
    pub fn read(&self, round: u32) -> Option<Arrival> {
        let stamp = self.stamp.load(Acquire);
        (stamp as u32 == round).then(|| Arrival {
            sequence: self.sequence.load(Relaxed),
            label: Label(self.label[0].load(Relaxed), self.label[1].load(Relaxed)),
            history: (stamp >> 32) as u32,
        })
    }
}

/// The offsets in an arena.
#[derive(Debug, Clone, Copy)]
pub struct Layout {
    capacity: usize,
    len: usize,
    is_pair: bool,
}

impl Layout {
    /// For `size` ranks whose buffers each hold `capacity` bytes, a multiple of 128.
    pub fn new(capacity: usize, size: usize) -> Self {
        let buffers = if size == 2 { 1 } else { 2 };
        let len = (APART + buffers * (APART + capacity)).next_multiple_of(PAGE);
        Self { capacity, len, is_pair: size == 2 }
    }

    #[inline]
    pub fn capacity(self) -> usize {
        self.capacity
    }

    /// The bytes of one part.
    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    /// The flag that a rank raises before it sleeps.
    #[inline]
    pub fn flag(self, rank: usize) -> usize {
        rank * self.len
    }

    #[inline]
    pub fn header(self, rank: usize, round: u32) -> usize {
        let parity = (round % 2) as usize;
        let (part, place) = if self.is_pair { (rank ^ parity, 0) } else { (rank, parity) };
        part * self.len + APART + place * (self.capacity + APART)
    }

    #[inline]
    pub fn buffer(self, rank: usize, round: u32) -> usize {
        self.header(rank, round) + size_of::<Header>()
    }
}
