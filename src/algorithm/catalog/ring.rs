//! Ring.
//!
//! - Idea: each piece goes once round the ring to be summed, and once more to be shared. Every
//!   member has one sender, so no link is flooded. The ring visits the ranks host by host, so it
//!   enters and leaves each host once.
//! - Source: Patarasuk and Yuan, "Bandwidth optimal all-reduce algorithms for clusters of
//!   workstations", 2009.
//! - Limits: the rounds grow with p, and the messages shrink with it.
//! - Cost: (p−1)(α + nβ/p) to all-gather or reduce-scatter, and twice that to all-reduce.

use crate::algorithm::builder::Builder;
use crate::algorithm::method::{Algorithm, Definition, Holds, Method, Split};
use crate::algorithm::pieces::Pieces;
use crate::algorithm::step::Span;
use crate::algorithm::team::Team;

pub(crate) const RING: Algorithm = Algorithm(&Definition {
    name: "ring",
    methods: &[
        Method::AllReduce(all_reduce),
        Method::AllGather(all_gather),
        Method::ReduceScatter(reduce_scatter),
    ],
    split: Split::PerRank,
    holds: Holds::Own,
});

pub(super) fn all_reduce(steps: &mut Builder, team: Team, own: Span, sum: Span) {
    let ring = team.by_host();
    let piece = |whole, back| {
        Pieces::split(whole, ring.size).piece((ring.me + ring.size - back) % ring.size)
    };
    sum_round(steps, ring, |back| piece(own, back), |back| piece(sum, back));
    share_round(steps, ring, piece(sum, 0), |back| piece(sum, back));
}

fn reduce_scatter(steps: &mut Builder, team: Team, own: Pieces, sum: Span) {
    let ring = team.by_host();
    let piece = |back| own.piece(ring.behind(back));
    // One partial sum leaves while the next arrives, so two rooms take turns.
    let longest = (2..ring.size).map(|back| piece(back).len).max().unwrap_or(0);
    let rooms = [steps.scratch(longest), steps.scratch(longest)];
    let partial = |back: usize| {
        if back == ring.size { sum } else { rooms[back % 2].slice(0, piece(back).len) }
    };
    sum_round(steps, ring, piece, partial);
}

fn all_gather(steps: &mut Builder, team: Team, own: Span, all: Pieces) {
    let ring = team.by_host();
    share_round(steps, ring, own, |back| all.piece(ring.behind(back)));
}

/// Sums every piece on its way to its member. Pieces are named by how far back in the ring their
/// member is, so this member's sum ends in `partial(ring.size)`.
fn sum_round(
    steps: &mut Builder,
    ring: Team,
    own: impl Fn(usize) -> Span,
    partial: impl Fn(usize) -> Span,
) {
    let mut outgoing = own(1);
    for back in 2..=ring.size {
        let incoming = partial(back);
        steps.send(ring.ahead(1), outgoing);
        steps.recv_reduce(ring.behind(1), own(back), incoming);
        steps.wait();
        outgoing = incoming;
    }
    steps.copy(outgoing, partial(ring.size));
}

/// Fills `piece(back)` with the `own` of the member that far back.
fn share_round(steps: &mut Builder, ring: Team, own: Span, piece: impl Fn(usize) -> Span) {
    let mut outgoing = own;
    for back in 1..ring.size {
        let incoming = piece(back);
        steps.wait();
        steps.send(ring.ahead(1), outgoing);
        steps.recv(ring.behind(1), incoming);
        outgoing = incoming;
    }
    steps.copy(own, piece(0));
    steps.wait();
}
