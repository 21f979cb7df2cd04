//! How data is cut: into segments, and within a segment into a piece for each rank.

use std::ops::Range;

use super::shape::Blocks;
use super::step::{Space, Span};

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
    pub fn of(self, space: Space, total: usize) -> Span {
        Span { space, start: self.start(total), len: self.len(total) }
    }
}

/// A span for each member of a team.
#[derive(Debug, Clone, Copy)]
pub(super) struct Pieces<'a> {
    space: Space,
    start: usize,
    count: usize,
    lengths: Lengths<'a>,
    /// The pieces lie end to end, not each within its block.
    packed: bool,
}

#[derive(Debug, Clone, Copy)]
enum Lengths<'a> {
    /// Shares of this many elements.
    Shares(usize),
    /// A segment's slice of each block.
    Slices(&'a Blocks, Share),
}

impl<'a> Pieces<'a> {
    /// `whole` in `count` nearly equal pieces.
    pub fn split(whole: Span, count: usize) -> Self {
        let Span { space, start, len } = whole;
        Self { space, start, count, lengths: Lengths::Shares(len), packed: true }
    }

    /// What `segment` takes of each of a tensor's `count` blocks.
    pub fn slices(space: Space, blocks: &'a Blocks, count: usize, segment: Share) -> Self {
        let lengths = Lengths::Slices(blocks, segment);
        Self { space, start: 0, count, lengths, packed: segment.count == 1 }
    }

    /// Pieces of the same lengths, end to end in `room`.
    pub fn packed_in(self, room: Span) -> Self {
        Self { space: room.space, start: room.start, packed: true, ..self }
    }

    pub fn is_packed(self) -> bool {
        self.packed
    }

    /// Elements in all the pieces.
    pub fn len(self) -> usize {
        self.before(self.count)
    }

    /// Elements in the pieces before `index`.
    fn before(self, index: usize) -> usize {
        match self.lengths {
            Lengths::Shares(total) => Share { index, count: self.count }.start(total),
            Lengths::Slices(Blocks::Even(len), segment) => index * segment.len(*len),
            // Uneven blocks deal their odd elements to the segments in turn, each block going on
            // where the last one stopped. So no sum over the blocks is needed.
            Lengths::Slices(Blocks::Uneven(bounds), segment) => segment.len(bounds[index]),
        }
    }

    pub fn piece(self, index: usize) -> Span {
        match self.lengths {
            Lengths::Slices(blocks, _) if !self.packed => {
                let alone = self.piece_alone(index, self.space);
                Span { start: blocks.block(index).start + alone.start, ..alone }
            }
            _ => self.run(index..index + 1),
        }
    }

    /// Where piece `index` lies if `space` holds its block and no other.
    pub fn piece_alone(self, index: usize, space: Space) -> Span {
        let start = match self.lengths {
            Lengths::Shares(_) => 0,
            Lengths::Slices(Blocks::Even(len), segment) => segment.start(*len),
            Lengths::Slices(Blocks::Uneven(bounds), segment) => {
                segment.start(bounds[index + 1]) - segment.start(bounds[index])
            }
        };
        Span { space, start, len: self.before(index + 1) - self.before(index) }
    }

    /// Neighbouring pieces as one span. They must be packed.
    pub fn run(self, pieces: Range<usize>) -> Span {
        debug_assert!(self.packed);
        let (start, end) = (self.before(pieces.start), self.before(pieces.end));
        Span { space: self.space, start: self.start + start, len: end - start }
    }

    /// Visits each piece with its like in `other`, or all at once if both are packed.
    pub fn pair_with(self, other: Self, mut visit: impl FnMut(Span, Span)) {
        if self.packed && other.packed {
            visit(self.run(0..self.count), other.run(0..self.count));
        } else {
            (0..self.count).for_each(|index| visit(self.piece(index), other.piece(index)));
        }
    }
}
