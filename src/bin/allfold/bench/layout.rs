//! What an operation means: the buffers that one rank passes, and what its output must then hold.

use std::ops::Range;

use super::operation::Operation::{self, *};
use super::pattern::Pattern;

/// A run of elements, and where their values come from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Segment {
    pub source: Source,
    /// Their positions in the source's data.
    pub positions: Range<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    Rank(usize),
    /// The reduction of these ranks.
    Fold(Range<usize>),
}

#[derive(Debug, Clone, Copy)]
pub struct Place {
    pub rank: usize,
    pub ranks: usize,
    pub root: usize,
}

impl Place {
    /// In pairs, the first half of the ranks leads the second. So on two hosts every pair spans them.
    pub fn leads(self) -> bool {
        self.rank < self.ranks / 2
    }

    pub fn partner(self) -> usize {
        (self.rank + self.ranks / 2) % self.ranks
    }
}

#[derive(Debug)]
pub struct Layout {
    /// The elements in the largest buffer of any rank.
    pub count: usize,
    /// The elements in this rank's data.
    pub own: usize,
    /// Where in the output this rank's data lies, if the operation has no separate input.
    pub in_place_at: Option<usize>,
    pub output: Vec<Segment>,
    /// The length of each rank's block, as this rank passes it.
    pub counts: Vec<usize>,
}

impl Layout {
    /// `count` is rounded down if the operation must divide it among the ranks.
    pub fn new(operation: Operation, count: usize, place: Place) -> Self {
        let Place { rank, ranks, root } = place;
        let (count, mut counts) = match operation {
            Barrier | Signal => (0, vec![0; ranks]),
            _ if operation.splits_evenly() => (count - count % ranks, vec![count / ranks; ranks]),
            _ => (count, rising(count, ranks)),
        };
        let start = counts[..rank].iter().sum::<usize>();
        let (block, is_root) = (start..start + counts[rank], rank == root);
        let from = |rank, positions| Segment { source: Source::Rank(rank), positions };
        let fold = |ranks, positions| vec![Segment { source: Source::Fold(ranks), positions }];
        let whole_of = |rank| vec![from(rank, 0..count)];
        let gathered = || (0..ranks).map(|rank| from(rank, 0..counts[rank])).collect();
        let on_root = |length| if is_root { length } else { 0 };

        let (own, in_place_at, output) = match operation {
            AllReduce | AllReduceMany => (count, Some(0), fold(0..ranks, 0..count)),
            AllReduceInto => (count, None, fold(0..ranks, 0..count)),
            Reduce if is_root => (count, Some(0), fold(0..ranks, 0..count)),
            Reduce => (count, Some(0), whole_of(rank)),
            ReduceInto => (count, None, fold(0..ranks, 0..on_root(count))),
            ReduceScatter | ReduceScatterUneven => (count, None, fold(0..ranks, block)),
            Scan => (count, Some(0), fold(0..rank + 1, 0..count)),
            ExclusiveScan if rank == 0 => (count, Some(0), whole_of(rank)),
            ExclusiveScan => (count, Some(0), fold(0..rank, 0..count)),
            Broadcast | BroadcastBytes => (on_root(count), Some(0), whole_of(root)),
            AllGather | AllGatherUneven | AllGatherBytes => (block.len(), None, gathered()),
            AllGatherInPlace => (block.len(), Some(start), gathered()),
            Gather | GatherUneven if is_root => (block.len(), None, gathered()),
            Gather | GatherUneven => (block.len(), None, Vec::new()),
            Scatter | ScatterUneven => (on_root(count), None, vec![from(root, block)]),
            AllToAll | AllToAllUneven => {
                // Each rank has the same blocks, rotated. So two ranks send each other equal amounts.
                let between = |one: usize, other: usize| counts[(one + other) % ranks];
                let sent_by = |sender| {
                    let start = (0..rank).map(|receiver| between(sender, receiver)).sum::<usize>();
                    from(sender, start..start + between(sender, rank))
                };
                let output = (0..ranks).map(sent_by).collect();
                counts.rotate_left(rank);
                (count, None, output)
            }
            SendRecv => (count, None, whole_of((rank + ranks - 1) % ranks)),
            Put | Get | PutSignal => (count, None, whole_of(place.partner())),
            Barrier | Signal => (0, None, Vec::new()),
        };
        Self { count, own, in_place_at, output, counts }
    }

    /// Between partners the data moves one way, unless they take turns.
    pub fn in_pairs(operation: Operation, pattern: Pattern, count: usize, place: Place) -> Self {
        let mut layout =
            Self::new(if operation == SendRecv { Put } else { operation }, count, place);
        if pattern != Pattern::PingPong && place.leads() != (operation == Get) {
            layout.output.clear();
        }
        layout
    }

    pub fn input_len(&self) -> usize {
        if self.in_place_at.is_some() { 0 } else { self.own }
    }

    pub fn output_len(&self) -> usize {
        self.output.iter().map(|segment| segment.positions.len()).sum()
    }
}

/// Cuts `count` into `parts` lengths, in the proportions 1 : 2 : 3 and so on.
pub fn rising(count: usize, parts: usize) -> Vec<usize> {
    let triangle = |n: usize| n as u128 * (n as u128 + 1) / 2;
    let boundary = |part| (count as u128 * triangle(part) / triangle(parts)) as usize;
    (0..parts).map(|part| boundary(part + 1) - boundary(part)).collect()
}
