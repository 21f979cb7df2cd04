//! How data is cut: into passes, and within a pass into a part for each rank.

use std::ops::Range;

use super::shape::Blocks;
use super::step::{Region, Space};

/// One of `count` shares, whose lengths differ by one element at most.
#[derive(Debug, Clone, Copy)]
pub(super) struct Share {
    pub index: usize,
    pub count: usize,
}

impl Share {
    /// Where this share of `total` elements starts.
    fn start(self, total: usize) -> usize {
        total / self.count * self.index + (total % self.count).min(self.index)
    }

    fn len(self, total: usize) -> usize {
        total / self.count + usize::from(self.index < total % self.count)
    }

    /// This share of the first `total` elements of `space`.
    pub fn of(self, space: Space, total: usize) -> Region {
        Region { space, start: self.start(total), len: self.len(total) }
    }
}

/// A region for each member of a team.
#[derive(Debug, Clone, Copy)]
pub(super) struct Parts<'a> {
    space: Space,
    start: usize,
    count: usize,
    lengths: Lengths<'a>,
    /// The parts lie end to end, not each within its block.
    packed: bool,
}

#[derive(Debug, Clone, Copy)]
enum Lengths<'a> {
    /// Shares of this many elements.
    Shares(usize),
    /// A pass's slice of each block.
    Slices(&'a Blocks, Share),
}

impl<'a> Parts<'a> {
    /// `whole` in `count` nearly equal parts.
    pub fn split(whole: Region, count: usize) -> Self {
        let Region { space, start, len } = whole;
        Self { space, start, count, lengths: Lengths::Shares(len), packed: true }
    }

    /// What `pass` takes of each of a tensor's `count` blocks.
    pub fn slices(space: Space, blocks: &'a Blocks, count: usize, pass: Share) -> Self {
        let lengths = Lengths::Slices(blocks, pass);
        Self { space, start: 0, count, lengths, packed: pass.count == 1 }
    }

    /// Parts of the same lengths, end to end in `room`.
    pub fn packed_in(self, room: Region) -> Self {
        Self { space: room.space, start: room.start, packed: true, ..self }
    }

    pub fn is_packed(self) -> bool {
        self.packed
    }

    /// Elements in all the parts.
    pub fn len(self) -> usize {
        self.before(self.count)
    }

    /// Elements in the parts before `index`.
    fn before(self, index: usize) -> usize {
        match self.lengths {
            Lengths::Shares(total) => Share { index, count: self.count }.start(total),
            Lengths::Slices(Blocks::Even(len), pass) => index * pass.len(*len),
            // Uneven blocks deal their odd elements to the passes in turn, each block going on
            // where the last one stopped. So no sum over the blocks is needed.
            Lengths::Slices(Blocks::Uneven(bounds), pass) => pass.len(bounds[index]),
        }
    }

    pub fn part(self, index: usize) -> Region {
        match self.lengths {
            Lengths::Slices(blocks, _) if !self.packed => {
                let alone = self.part_alone(index, self.space);
                Region { start: blocks.block(index).start + alone.start, ..alone }
            }
            _ => self.run(index..index + 1),
        }
    }

    /// Where part `index` lies if `space` holds its block and no other.
    pub fn part_alone(self, index: usize, space: Space) -> Region {
        let start = match self.lengths {
            Lengths::Shares(_) => 0,
            Lengths::Slices(Blocks::Even(len), pass) => pass.start(*len),
            Lengths::Slices(Blocks::Uneven(bounds), pass) => {
                pass.start(bounds[index + 1]) - pass.start(bounds[index])
            }
        };
        Region { space, start, len: self.before(index + 1) - self.before(index) }
    }

    /// Neighbouring parts as one region. They must be packed.
    pub fn run(self, parts: Range<usize>) -> Region {
        debug_assert!(self.packed);
        let (start, end) = (self.before(parts.start), self.before(parts.end));
        Region { space: self.space, start: self.start + start, len: end - start }
    }

    /// Visits each part with its like in `other`, or all at once if both are packed.
    pub fn pair_with(self, other: Self, mut visit: impl FnMut(Region, Region)) {
        if self.packed && other.packed {
            visit(self.run(0..self.count), other.run(0..self.count));
        } else {
            (0..self.count).for_each(|index| visit(self.part(index), other.part(index)));
        }
    }
}
