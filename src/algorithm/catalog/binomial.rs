//! Binomial tree.
//!
//! - Idea: a member's parent is its number without the lowest set bit, so the members that hold
//!   the data double every round, and a subtree is a run of numbers. All-reduce and barrier go up
//!   the tree and down again, in 2(p−1) messages: the fewest, which suits ranks that share cores.
//! - Source: Thakur, Rabenseifner and Gropp, "Optimization of Collective Communication Operations
//!   in MPICH", 2005.
//! - Limits: gather and scatter need even blocks, and pass them through scratch.
//! - Cost: ⌈log₂ p⌉(α + nβ) to broadcast or reduce, twice that to all-reduce, and
//!   ⌈log₂ p⌉α + nβ to gather or scatter n bytes in all.

use super::tree::{self, Tree, bits_below, lowest_bit};
use crate::algorithm::builder::Builder;
use crate::algorithm::method::{Algorithm, Definition, Holds, Method, Split};
use crate::algorithm::pieces::Pieces;
use crate::algorithm::step::Span;
use crate::algorithm::team::Team;

pub(crate) const BINOMIAL: Algorithm = Algorithm(&Definition {
    name: "binomial",
    methods: &[
        Method::Barrier(|steps, team| {
            tree::all_reduce::<Binomial>(steps, team, Span::EMPTY, Span::EMPTY)
        }),
        Method::Broadcast(tree::broadcast::<Binomial>),
        Method::Reduce(tree::reduce::<Binomial>),
        Method::AllReduce(tree::all_reduce::<Binomial>),
        Method::Gather(gather),
        Method::Scatter(scatter),
    ],
    split: Split::Whole,
    holds: Holds::Bundles,
});

pub(super) struct Binomial;

impl Tree for Binomial {
    fn parent(member: usize, size: usize) -> usize {
        member - lowest_bit(member, size)
    }

    fn children(member: usize, size: usize) -> impl DoubleEndedIterator<Item = usize> {
        let candidates = bits_below(lowest_bit(member, size)).map(move |bit| member + bit);
        candidates.filter(move |&child| child < size)
    }
}

/// The blocks of this member's subtree, in the team's order.
struct Bundle<'a> {
    team: Team<'a>,
    room: Span,
    block_len: usize,
}

impl<'a> Bundle<'a> {
    /// A leaf's bundle is its `own` block, where that lies.
    fn new(steps: &mut Builder, team: Team<'a>, own: Span) -> Self {
        let blocks = subtree_size(team.me, team.size);
        let room = if blocks == 1 { own } else { steps.scratch(blocks * own.len) };
        Self { team, room, block_len: own.len }
    }

    fn blocks(&self, first: usize, count: usize) -> Span {
        self.room.slice((first - self.team.me) * self.block_len, count * self.block_len)
    }

    fn block(&self, member: usize) -> Span {
        self.blocks(member, 1)
    }

    fn subtree(&self, member: usize) -> Span {
        self.blocks(member, subtree_size(member, self.team.size))
    }
}

fn subtree_size(member: usize, size: usize) -> usize {
    lowest_bit(member, size).min(size - member)
}

fn gather(steps: &mut Builder, team: Team, own: Span, all: Pieces) {
    let bundle = Bundle::new(steps, team, own);
    for child in Binomial::children(team.me, team.size) {
        steps.recv(team.rank(child), bundle.subtree(child));
    }
    steps.copy(own, bundle.block(team.me));
    steps.wait();
    if team.me == 0 {
        for member in 0..team.size {
            steps.copy(bundle.block(member), all.piece(team.rank(member)));
        }
    } else {
        steps.send(team.rank(Binomial::parent(team.me, team.size)), bundle.room);
        steps.wait();
    }
}

fn scatter(steps: &mut Builder, team: Team, all: Pieces, own: Span) {
    let bundle = Bundle::new(steps, team, own);
    if team.me == 0 {
        for member in 0..team.size {
            steps.copy(all.piece(team.rank(member)), bundle.block(member));
        }
    } else {
        steps.recv(team.rank(Binomial::parent(team.me, team.size)), bundle.room);
        steps.wait();
    }
    for child in Binomial::children(team.me, team.size) {
        steps.send(team.rank(child), bundle.subtree(child));
    }
    steps.copy(bundle.block(team.me), own);
    steps.wait();
}
