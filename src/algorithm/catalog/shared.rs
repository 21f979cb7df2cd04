//! Collectives in the arena, the memory that all the ranks of one host share.
//!
//! - Idea: a rank publishes its data once, and after a barrier every rank reads what it needs. In
//!   `shared_direct` each rank adds up its own slice of all the inputs, and publishes that. In
//!   `shared_one_shot` each adds up everything. Both add the ranks in pairs, in the same way for
//!   every element, so no result depends on how the data was cut.
//! - Source: Li, Hoefler and Snir, "NUMA-aware shared-memory collective communication for MPI", 2013.
//! - Limits: one host, and one segment at a time.
//! - Cost: α + nβ to broadcast or all-gather, and α + 2nβ to reduce-scatter or all-to-all. An
//!   all-reduce takes 2α + 3nβ, or α + (p+1)nβ in one shot.

use std::ops::Range;

use crate::algorithm::builder::Builder;
use crate::algorithm::method::{Algorithm, Definition, Holds, Method, Split};
use crate::algorithm::pieces::Pieces;
use crate::algorithm::step::{Space, Span};
use crate::algorithm::team::Team;

pub(crate) const SHARED_ONE_SHOT: Algorithm = Algorithm(&Definition {
    name: "shared_one_shot",
    methods: &[Method::Barrier(|steps, _| steps.barrier()), Method::AllReduce(one_shot)],
    split: Split::Whole,
    holds: Holds::Arena,
});

pub(crate) const SHARED_DIRECT: Algorithm = Algorithm(&Definition {
    name: "shared_direct",
    methods: &[
        Method::Broadcast(broadcast),
        Method::AllReduce(all_reduce),
        Method::AllGather(all_gather),
        Method::ReduceScatter(reduce_scatter),
        Method::AllToAll(all_to_all),
    ],
    split: Split::PerRank,
    holds: Holds::Arena,
});

/// The first `len` elements that `rank` has published.
fn published(rank: usize, len: usize) -> Span {
    Span { space: Space::Published(rank as u32), start: 0, len }
}

/// The other ranks, from the next one on, so that not all read the same rank's memory at once.
fn others(team: Team) -> impl Iterator<Item = usize> {
    (1..team.size).map(move |distance| team.ahead(distance))
}

fn broadcast(steps: &mut Builder, team: Team, data: Span) {
    if team.me == 0 {
        steps.publish(data, 0, None);
        steps.barrier();
    } else {
        steps.barrier();
        steps.copy(published(team.rank(0), data.len), data);
    }
}

fn one_shot(steps: &mut Builder, team: Team, own: Span, sum: Span) {
    steps.publish(own, 0, None);
    steps.barrier();
    let term = |rank| if rank == team.my_rank() { own } else { published(rank, own.len) };
    add_up(steps, team.size, term, sum);
}

fn all_reduce(steps: &mut Builder, team: Team, own: Span, sum: Span) {
    let (me, sums) = (team.my_rank(), Pieces::split(sum, team.size));
    reduce_scatter(steps, team, Pieces::split(own, team.size), sums.piece(me));
    all_gather(steps, team, sums.piece(me), sums);
}

/// Fills each rank's piece of `all` with that rank's `own`.
fn all_gather(steps: &mut Builder, team: Team, own: Span, all: Pieces) {
    steps.publish(own, 0, None);
    steps.copy(own, all.piece(team.my_rank()));
    steps.barrier();
    others(team).for_each(|rank| steps.copy(published(rank, all.piece(rank).len), all.piece(rank)));
}

fn reduce_scatter(steps: &mut Builder, team: Team, own: Pieces, sum: Span) {
    let me = team.my_rank();
    let piece_from = exchange(steps, team, own);
    add_up(steps, team.size, |rank| if rank == me { own.piece(me) } else { piece_from(rank) }, sum);
}

fn all_to_all(steps: &mut Builder, team: Team, input: Pieces, output: Pieces) {
    let (me, piece_from) = (team.my_rank(), exchange(steps, team, input));
    others(team).for_each(|rank| steps.copy(piece_from(rank), output.piece(rank)));
    steps.copy(input.piece(me), output.piece(me));
}

/// Publishes a piece for each other rank, the next one's first. Gives where each rank's piece for
/// this one then lies.
fn exchange(steps: &mut Builder, team: Team, own: Pieces) -> impl Fn(usize) -> Span + use<> {
    let (me, size) = (team.my_rank(), team.size);
    let (len, stride) =
        (own.piece(me).len, (0..size).map(|it| own.piece(it).len).max().unwrap_or(0));
    for (place, rank) in others(team).enumerate() {
        steps.publish(own.piece(rank), place * stride, Some(rank));
    }
    steps.barrier();
    move |rank| Span { start: (me + size - rank - 1) % size * stride, ..published(rank, len) }
}

/// Leaves the sum of each rank's `term` in `sum`, which only the last step writes.
fn add_up(steps: &mut Builder, size: usize, term: impl Fn(usize) -> Span, sum: Span) {
    if steps.is_ordered() {
        return steps.fold(term(0), (1..size).map(term), sum);
    }
    let room = steps.scratch(size.ilog2() as usize * sum.len);
    let partial = |level| room.slice(level * sum.len, sum.len);
    let total = add_in_pairs(steps, 0..size, (&term, &partial), 0, Some(sum));
    steps.copy(total, sum);
}

/// Gives the span that holds the sum over `ranks`: the term of a lone rank, or else `into`, or else
/// the partial sum of this `level`. The partial sums of lower levels are in use.
fn add_in_pairs(
    steps: &mut Builder,
    ranks: Range<usize>,
    spans @ (term, partial): (&impl Fn(usize) -> Span, &impl Fn(usize) -> Span),
    level: usize,
    into: Option<Span>,
) -> Span {
    if ranks.len() == 1 {
        return term(ranks.start);
    }
    let middle = ranks.start + ranks.len().div_ceil(2);
    let left = add_in_pairs(steps, ranks.start..middle, spans, level, None);
    let right = add_in_pairs(steps, middle..ranks.end, spans, level + 1, None);
    let into = into.unwrap_or_else(|| partial(level));
    steps.reduce(left, right, into);
    into
}
