//! The memory of one link: a ring and an offer for each direction.

use std::io;

use super::memory::Bulk;
use super::offer::Offer;
use super::ring::{Cell, Control, Ring};
use crate::sys::{Invitation, SharedMemory, ShmHandle};
use crate::wire;

/// A rank's share of the memory of its links, if it has one to every rank on its host.
const BUDGET: usize = 2 << 20;
/// The bytes of a bulk ring, from the most to the least.
const BULK_SIZES: [usize; 7] =
    [256 << 10, 128 << 10, 64 << 10, 32 << 10, 16 << 10, 8 << 10, 4 << 10];

/// What the callee needs to open a link's memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RingsHandle {
    memory: ShmHandle,
    bulk: usize,
}

wire!(struct RingsHandle { memory, bulk });

/// What comes first in each direction's half. Its cells and its bulk ring follow.
#[repr(C)]
struct Head {
    control: Control,
    offer: Offer,
}

/// One end's view of the memory.
pub struct Rings {
    memory: SharedMemory,
    bulk: usize,
    /// The offsets of the two halves.
    outgoing: usize,
    incoming: usize,
}

#[inline]
fn cells(bulk: usize) -> usize {
    (bulk >> 10).max(32)
}

fn half_len(bulk: usize) -> usize {
    size_of::<Head>() + cells(bulk) * size_of::<Cell>() + bulk
}

/// The largest bulk ring that a host with so many ranks can afford between every two of them.
pub(super) fn affordable_bulk(ranks: usize) -> usize {
    let fits = |&bulk: &usize| {
        (2 * half_len(bulk)).next_multiple_of(4096) / 2 * ranks.saturating_sub(1) <= BUDGET
    };
    BULK_SIZES.into_iter().find(fits).unwrap_or(BULK_SIZES[BULK_SIZES.len() - 1])
}

impl Rings {
    /// Makes the memory for two of a host's `ranks`.
    pub fn create(ranks: usize) -> io::Result<(Self, RingsHandle, Invitation)> {
        let bulk = affordable_bulk(ranks);
        let (memory, invitation) = SharedMemory::create(2 * half_len(bulk))?;
        let rings = Self { memory, bulk, outgoing: 0, incoming: half_len(bulk) };
        Ok((rings, RingsHandle { memory: invitation.handle(), bulk }, invitation))
    }

    pub fn open(&RingsHandle { ref memory, bulk }: &RingsHandle) -> io::Result<Self> {
        if !BULK_SIZES.contains(&bulk) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "no ring has that size"));
        }
        let memory = SharedMemory::open(memory, 2 * half_len(bulk))?;
        Ok(Self { memory, bulk, outgoing: half_len(bulk), incoming: 0 })
    }

    #[inline]
    fn half(&self, offset: usize) -> (Ring<'_>, &Offer) {
        // SAFETY: these lie end to end and aligned within the memory. Any bytes are one of them,
        // and every part of them may change behind a shared reference.
        unsafe {
            let head = self.memory.start().add(offset).cast::<Head>();
            let first_cell = head.add(1).cast::<Cell>().as_ptr();
            let cells = std::slice::from_raw_parts(first_cell, cells(self.bulk));
            let bulk = Bulk::at(first_cell.add(cells.len()).cast(), self.bulk);
            (Ring { control: &head.as_ref().control, cells, bulk }, &head.as_ref().offer)
        }
    }

    #[inline]
    pub(super) fn outgoing(&self) -> (Ring<'_>, &Offer) {
        self.half(self.outgoing)
    }

    #[inline]
    pub(super) fn incoming(&self) -> (Ring<'_>, &Offer) {
        self.half(self.incoming)
    }
}
