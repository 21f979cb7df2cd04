//! Reduction in the order of ranks.
//!
//! - Idea: each piece goes straight to the member that owns it, which folds the ranks' terms from
//!   first to last and rounds once. So no result depends on how the data was cut or on who folded it.
//! - Limits: needs a link to every peer.
//! - Cost: a ring's bytes. (p−1)(α + nβ/p) to reduce-scatter, with the latencies overlapped, and
//!   twice that to reduce or all-reduce.

use super::direct::{self, phases};
use crate::algorithm::builder::Builder;
use crate::algorithm::method::{Algorithm, Definition, Holds, Method, Split};
use crate::algorithm::pieces::Pieces;
use crate::algorithm::step::Span;
use crate::algorithm::team::Team;
use crate::algorithm::tuning::PEERS_AT_ONCE;

pub(crate) const ORDERED: Algorithm = Algorithm(&Definition {
    name: "ordered",
    methods: &[
        Method::AllReduce(all_reduce),
        Method::Reduce(reduce),
        Method::ReduceScatter(reduce_scatter),
    ],
    split: Split::PerRank,
    holds: Holds::Terms,
});

fn all_reduce(steps: &mut Builder, team: Team, own: Span, sum: Span) {
    let sums = Pieces::split(sum, team.size);
    let mine = sums.piece(team.my_rank());
    reduce_scatter(steps, team, Pieces::split(own, team.size), mine);
    direct::share_pieces(steps, team, mine, |member| sums.piece(team.rank(member)));
}

fn reduce(steps: &mut Builder, team: Team, own: Span, sum: Span) -> Span {
    let sums = Pieces::split(sum, team.size);
    let mine = sums.piece(team.my_rank());
    reduce_scatter(steps, team, Pieces::split(own, team.size), mine);
    direct::gather(steps, team, mine, sums);
    sum
}

fn reduce_scatter(steps: &mut Builder, team: Team, own: Pieces, sum: Span) {
    let (me, len) = (team.my_rank(), sum.len);
    let arrivals = steps.scratch((team.size - 1) * len);
    let term = |rank: usize| {
        if rank == me {
            own.piece(me)
        } else {
            arrivals.slice((rank - usize::from(rank > me)) * len, len)
        }
    };
    phases(steps, team, PEERS_AT_ONCE, |steps, phase| {
        steps.send(team.ahead(phase), own.piece(team.ahead(phase)));
        steps.recv(team.behind(phase), term(team.behind(phase)));
    });
    steps.wait();
    steps.fold(term(0), (1..team.size).map(term), sum);
}
