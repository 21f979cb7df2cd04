//! Star.
//!
//! - Idea: every member talks only to the root. A call is two hops whatever p, so ranks that take
//!   turns on a core each need it only once.
//! - Limits: the root needs a link to every peer, and handles every message.
//! - Cost: 2α + 2(p−1)nβ to all-reduce.

use super::tree::{self, Tree};
use crate::algorithm::method::{Algorithm, Definition, Holds, Method, Split};
use crate::algorithm::step::Span;

pub(crate) const STAR: Algorithm = Algorithm(&Definition {
    name: "star",
    methods: &[
        Method::Barrier(|steps, team| {
            tree::all_reduce::<Star>(steps, team, Span::EMPTY, Span::EMPTY)
        }),
        Method::AllReduce(tree::all_reduce::<Star>),
    ],
    split: Split::Whole,
    holds: Holds::Own,
});

struct Star;

impl Tree for Star {
    fn parent(_: usize, _: usize) -> usize {
        0
    }

    fn children(member: usize, size: usize) -> impl DoubleEndedIterator<Item = usize> {
        1..if member == 0 { size } else { 1 }
    }
}
