//! Star.
//!
//! - Idea: every member talks only to the root. A broadcast is one hop and an all-reduce two,
//!   whatever p. So ranks that share a core each need it only once.
//! - Limits: the root needs a link to every peer, and handles every message.
//! - Cost: α + (p−1)nβ to broadcast or reduce, and twice that to all-reduce.

use super::tree::{self, Tree};
use crate::algorithm::method::{Algorithm, Definition, Holds, Method, Split};
use crate::algorithm::step::Span;

pub(crate) const STAR: Algorithm = Algorithm(&Definition {
    name: "star",
    methods: &[
        Method::Barrier(|steps, team| {
            tree::all_reduce::<Star>(steps, team, Span::EMPTY, Span::EMPTY)
        }),
        Method::Broadcast(tree::broadcast::<Star>),
        Method::Reduce(tree::reduce::<Star>),
        Method::AllReduce(tree::all_reduce::<Star>),
    ],
    split: Split::Whole,
    holds: Holds::Own,
});

pub(super) struct Star;

impl Tree for Star {
    fn parent(_: usize, _: usize) -> usize {
        0
    }

    fn children(member: usize, size: usize) -> impl DoubleEndedIterator<Item = usize> {
        1..if member == 0 { size } else { 1 }
    }
}
