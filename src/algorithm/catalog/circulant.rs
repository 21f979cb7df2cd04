//! Reduce-scatter and all-gather on a circulant graph.
//!
//! - Idea: a member holds sums for a run of pieces that starts at its own. Each round it sends the
//!   far end of the run to the member where that end starts, until only its own piece is left.
//!   All-gather is the same backwards, and all-reduce is one after the other. Distances are powers
//!   of two, so the links are those of the barrier and the trees.
//! - Source: Träff, "Optimal, Non-pipelined Reduce-scatter and Allreduce Algorithms", 2024.
//! - Limits: a run that wraps past the last piece is two messages. Slices of blocks do not lie end
//!   to end, so with several segments all-gather and reduce-scatter copy them through scratch.
//! - Cost: ⌈log₂ p⌉α + nβ(p−1)/p for any p, and twice that to all-reduce.

use std::ops::Range;

use crate::algorithm::builder::Builder;
use crate::algorithm::method::{Algorithm, Definition, Holds, Method, Split};
use crate::algorithm::pieces::Pieces;
use crate::algorithm::step::Span;
use crate::algorithm::team::Team;

pub(crate) const CIRCULANT: Algorithm = Algorithm(&Definition {
    name: "circulant",
    methods: &[
        Method::AllReduce(all_reduce),
        Method::AllGather(all_gather),
        Method::ReduceScatter(reduce_scatter),
    ],
    split: Split::PerRank,
    holds: Holds::Bundles,
});

pub(super) fn all_reduce(steps: &mut Builder, team: Team, own: Span, sum: Span) {
    let sums = Pieces::split(sum, team.size);
    let mine = sums.piece(team.me);
    halve(steps, team, Pieces::split(own, team.size), sums, mine);
    double(steps, team, mine, sums);
}

fn reduce_scatter(steps: &mut Builder, team: Team, mut own: Pieces, sum: Span) {
    let partials = own.packed_in(steps.scratch(own.len()));
    if !own.is_packed() {
        own.pair_with(partials, |from, into| steps.copy(from, into));
        own = partials;
    }
    halve(steps, team, own, partials, sum);
}

fn all_gather(steps: &mut Builder, team: Team, own: Span, all: Pieces) {
    if all.is_packed() {
        double(steps, team, own, all);
    } else {
        let packed = all.packed_in(steps.scratch(all.len()));
        double(steps, team, own, packed);
        packed.pair_with(all, |from, into| steps.copy(from, into));
    }
}

/// Leaves the sum of this member's piece in `sum`, working in `partials`.
fn halve(steps: &mut Builder, team: Team, own: Pieces, partials: Pieces, sum: Span) {
    if team.size == 1 {
        steps.copy(own.piece(0), sum);
    }
    let mut held = own;
    for distance in team.powers_of_two().rev() {
        let count = distance.min(team.size - distance);
        for run in runs(team, distance, count) {
            steps.send(team.ahead(distance), held.run(run));
        }
        for run in runs(team, 0, count) {
            let into = if distance == 1 { sum } else { partials.run(run.clone()) };
            steps.recv_reduce(team.behind(distance), held.run(run), into);
        }
        // Off a power of two, the first round leaves some pieces alone.
        for run in runs(team, count, distance - count) {
            steps.copy(held.run(run.clone()), partials.run(run));
        }
        steps.wait();
        held = partials;
    }
}

/// Fills `all` with every member's `own`.
fn double(steps: &mut Builder, team: Team, own: Span, all: Pieces) {
    if team.size > 1 {
        steps.send(team.behind(1), own);
        steps.recv(team.ahead(1), all.piece((team.me + 1) % team.size));
    }
    steps.copy(own, all.piece(team.me));
    steps.wait();
    for distance in team.powers_of_two().skip(1) {
        let count = distance.min(team.size - distance);
        for run in runs(team, 0, count) {
            steps.send(team.behind(distance), all.run(run));
        }
        for run in runs(team, distance, count) {
            steps.recv(team.ahead(distance), all.run(run));
        }
        steps.wait();
    }
}

/// The `count` pieces that start `offset` after this member's: two runs if they wrap.
fn runs(team: Team, offset: usize, count: usize) -> impl Iterator<Item = Range<usize>> {
    let first = (team.me + offset) % team.size;
    let end = first + count;
    [first..end.min(team.size), 0..end.saturating_sub(team.size)]
        .into_iter()
        .filter(|run| !run.is_empty())
}
