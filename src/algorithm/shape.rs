//! Everything about a call that its schedule may depend on.

use std::ops::Range;
use std::sync::Arc;

/// One rank's view of a call.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Shape {
    pub collective: Collective,
    pub rank: usize,
    pub size: usize,
    /// 0 where the collective has no root.
    pub root: usize,
    /// The input's layout. Rooted and per-rank inputs have a block for each rank, the rest one.
    pub input: Blocks,
    /// The output's layout, likewise.
    pub output: Blocks,
    /// The input lies in `Space::Output`: all of it, or for an all-gather this rank's block.
    pub in_place: bool,
    /// Bytes in an element as it travels. A reduction's record counts as one element.
    pub element_bytes: usize,
    pub mode: ReduceMode,
}

impl Shape {
    /// Whether all blocks are the same size. Every rank gives the same answer.
    pub fn is_even(&self) -> bool {
        matches!((&self.input, &self.output), (Blocks::Even(_), Blocks::Even(_)))
    }

    /// The layout that every rank knows, if there is one: the side with a block for each rank, or
    /// else the one block.
    pub fn agreed_blocks(&self) -> Option<&Blocks> {
        match self.collective {
            Collective::Gather | Collective::Scatter | Collective::AllToAll if !self.is_even() => {
                None
            }
            Collective::Scatter | Collective::ReduceScatter => Some(&self.input),
            _ => Some(&self.output),
        }
    }
}

/// What a call does with the ranks' data.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Collective {
    Barrier,
    /// Always in place.
    Broadcast,
    AllReduce,
    /// Only the root has an output, but `output` gives the count everywhere.
    Reduce,
    AllGather,
    /// Only the root has an output. If even, `output` gives the count everywhere.
    Gather,
    /// Only the root has an input. If even, `input` gives the count everywhere.
    Scatter,
    ReduceScatter,
    AllToAll,
    Scan,
    /// Rank 0's output is left as it was.
    ExclusiveScan,
}

/// How a tensor divides into blocks that lie end to end.
///
/// If a call's blocks are `Uneven` on one rank, they are on all. Every rank knows them for an
/// all-gather and a reduce-scatter. For a gather, scatter or all-to-all a rank knows only those
/// that it sends or receives, and a side that it does not have is `Uneven` with no blocks.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Blocks {
    /// Every block has this many elements.
    Even(usize),
    /// Where each block starts, and then where the last one ends.
    Uneven(Arc<[usize]>),
}

impl Blocks {
    pub fn uneven(counts: &[usize]) -> Self {
        let ends = counts.iter().scan(0, |end, count| {
            *end += count;
            Some(*end)
        });
        Self::Uneven(std::iter::once(0).chain(ends).collect())
    }

    pub fn block(&self, index: usize) -> Range<usize> {
        match self {
            Self::Even(len) => index * len..(index + 1) * len,
            Self::Uneven(bounds) => bounds[index]..bounds[index + 1],
        }
    }

    /// The same layout, counted in runs of `unit` elements. The error is a length that they do not fill.
    pub fn in_units_of(&self, unit: usize) -> Result<Self, usize> {
        let divide = |len: usize| if len.is_multiple_of(unit) { Ok(len / unit) } else { Err(len) };
        match self {
            Self::Even(len) => divide(*len).map(Self::Even),
            Self::Uneven(bounds) => {
                let counts = bounds.windows(2).map(|b| divide(b[1] - b[0]));
                Ok(Self::uneven(&counts.collect::<Result<Vec<_>, _>>()?))
            }
        }
    }

    /// Elements in the largest block.
    pub fn largest(&self) -> usize {
        match self {
            Self::Even(len) => *len,
            Self::Uneven(bounds) => bounds.windows(2).map(|b| b[1] - b[0]).max().unwrap_or(0),
        }
    }
}

/// What a reduction needs besides combining pairs of elements.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct ReduceMode {
    /// The whole reduction runs in `Space::Wide`, between a `Load` and a `Finish`.
    pub staged: bool,
    /// Every result passes through a `Finish`, once.
    pub finished: bool,
    /// Elements cannot be combined as they arrive, so there is no `RecvReduce` or `Exchange`. Ranks
    /// that compute the same result put its operands in the same order.
    pub unfused: bool,
    /// The operands of every result are folded in the order of ranks, in `Space::Wide`. Unless the
    /// call is staged, that fold is also what loads and finishes them.
    pub ordered: bool,
    /// Messages that cross TCP travel as `bf16`. Never with `staged`, `unfused` or `ordered`.
    pub narrowed: bool,
    /// Messages that cross TCP travel as 8-bit blocks. Never with `unfused`, `ordered` or `narrowed`.
    pub quantised: bool,
}

/// Which ranks of a group share a host. Every rank has the same view.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Hosts {
    /// Each rank's index into `members`.
    pub host_of: Vec<usize>,
    /// Each host's ranks, ascending. Hosts are in the order of their lowest rank.
    pub members: Vec<Vec<usize>>,
    /// Whether ranks on one host are set to use shared memory.
    pub shared_memory: bool,
    /// Whether some host has more ranks than cores, so that the work of all ranks counts for more
    /// than the longest path. False until set, which every rank must do alike.
    pub crowded: bool,
    /// All ranks, host by host.
    pub by_host: Vec<usize>,
    /// How many ranks the smallest host has.
    pub fewest_members: usize,
}

impl Hosts {
    /// From each rank's host id.
    pub fn new<T: Eq + std::hash::Hash>(
        ids: impl IntoIterator<Item = T>,
        shared_memory: bool,
    ) -> Self {
        let mut hosts = Self {
            host_of: Vec::new(),
            members: Vec::new(),
            shared_memory,
            crowded: false,
            by_host: Vec::new(),
            fewest_members: 1,
        };
        let mut seen = std::collections::HashMap::new();
        for (rank, id) in ids.into_iter().enumerate() {
            let host = *seen.entry(id).or_insert_with(|| {
                hosts.members.push(Vec::new());
                hosts.members.len() - 1
            });
            hosts.host_of.push(host);
            hosts.members[host].push(rank);
        }
        hosts.by_host = hosts.members.concat();
        hosts.fewest_members = hosts.members.iter().map(Vec::len).min().unwrap_or(1);
        hosts
    }

    /// Whether there are several hosts, and some host has several ranks.
    pub fn has_two_levels(&self) -> bool {
        1 < self.members.len() && self.members.len() < self.host_of.len()
    }

    /// Whether there are several ranks, and all are set to share one memory.
    pub fn allow_arena(&self) -> bool {
        self.host_of.len() > 1 && !self.has_tcp()
    }

    /// Whether two ranks are set to talk over TCP.
    pub fn is_tcp(&self, one: usize, other: usize) -> bool {
        !self.shared_memory || self.host_of[one] != self.host_of[other]
    }

    /// Whether any two are.
    pub fn has_tcp(&self) -> bool {
        self.members.len() > 1 || !self.shared_memory && self.host_of.len() > 1
    }
}
