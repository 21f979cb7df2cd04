//! What an algorithm is: a name, and a function for each collective that it serves.

use std::fmt;

use super::builder::Builder;
use super::pieces::Pieces;
use super::shape::{Collective, Shape};
use super::step::Span;
use super::team::Team;

/// Reduces `own`, the first span, into the second, which may be the same.
pub(super) type Reduction = fn(&mut Builder, Team, Span, Span);

/// Like a [`Reduction`], but any rank may use the second span. The root gets back the span that
/// holds the sum.
pub(super) type RootedReduction = fn(&mut Builder, Team, Span, Span) -> Span;

/// How an algorithm does one segment of one collective. Spans come as source, then destination.
/// Every function returns with nothing in flight, so that another can follow it.
#[derive(Clone, Copy)]
pub(super) enum Method {
    Barrier(fn(&mut Builder, Team)),
    Broadcast(fn(&mut Builder, Team, Span)),
    AllReduce(Reduction),
    Reduce(RootedReduction),
    AllGather(fn(&mut Builder, Team, Span, Pieces)),
    Gather(fn(&mut Builder, Team, Span, Pieces)),
    Scatter(fn(&mut Builder, Team, Pieces, Span)),
    ReduceScatter(fn(&mut Builder, Team, Pieces, Span)),
    AllToAll(fn(&mut Builder, Team, Pieces, Pieces)),
    Scan(Reduction),
    ExclusiveScan(Reduction),
}

impl Method {
    fn collective(self) -> Collective {
        match self {
            Self::Barrier(_) => Collective::Barrier,
            Self::Broadcast(_) => Collective::Broadcast,
            Self::AllReduce(_) => Collective::AllReduce,
            Self::Reduce(_) => Collective::Reduce,
            Self::AllGather(_) => Collective::AllGather,
            Self::Gather(_) => Collective::Gather,
            Self::Scatter(_) => Collective::Scatter,
            Self::ReduceScatter(_) => Collective::ReduceScatter,
            Self::AllToAll(_) => Collective::AllToAll,
            Self::Scan(_) => Collective::Scan,
            Self::ExclusiveScan(_) => Collective::ExclusiveScan,
        }
    }
}

/// Into how many pieces an algorithm splits a segment of a tensor that is one block.
#[derive(Clone, Copy)]
pub(super) enum Split {
    Whole,
    PerRank,
    PerHost,
}

/// What a rank may hold in scratch, which limits the length of a segment.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Holds {
    /// A few messages.
    Own,
    /// Messages that carry the blocks of many ranks. Every rank must then know their sizes.
    Bundles,
    /// In a reduction, every rank's term of what this rank adds up.
    Terms,
    /// Every host's quantised term of all the pieces of this rank's host.
    HostTerms,
    /// A few partial sums. A segment must fit the arena, in blocks that every rank knows.
    Arena,
}

/// An entry of the catalog.
#[derive(Clone, Copy)]
pub(crate) struct Algorithm(pub(super) &'static Definition);

pub(super) struct Definition {
    pub name: &'static str,
    pub methods: &'static [Method],
    pub split: Split,
    pub holds: Holds,
}

impl Algorithm {
    /// What `ALLFOLD_ALGORITHM` calls it.
    pub fn name(self) -> &'static str {
        self.0.name
    }

    /// Whether it can do this call. Every rank gives the same answer.
    pub fn supports(self, shape: &Shape) -> bool {
        self.method(shape.collective).is_some()
            && (!matches!(self.0.holds, Holds::Bundles | Holds::Arena)
                || shape.agreed_blocks().is_some())
    }

    /// Whether its steps use the group's arena.
    pub fn uses_arena(self) -> bool {
        self.0.holds == Holds::Arena
    }

    pub(super) fn method(self, collective: Collective) -> Option<Method> {
        self.0.methods.iter().copied().find(|method| method.collective() == collective)
    }
}

impl PartialEq for Algorithm {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Algorithm {}

impl fmt::Debug for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
