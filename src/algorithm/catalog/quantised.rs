//! Sums whose terms travel as 8-bit blocks.
//!
//! - Idea: each piece goes straight to the member that owns it, which decodes and adds the terms.
//!   The owner encodes the sum once, and every member decodes those same bytes, the owner too. So a
//!   value is quantised at most twice, whatever p. In the `host_` form, the ranks of a host first
//!   add their terms unquantised, and only their leader uses the network.
//! - Limits: needs a link to every other member.
//! - Cost: that of `direct`, on about a quarter of the bytes.

use super::binomial::Binomial;
use super::direct::{phases, share_pieces};
use super::{tree, two_level};
use crate::algorithm::builder::Builder;
use crate::algorithm::method::{Algorithm, Definition, Holds, Method, Split};
use crate::algorithm::pieces::Pieces;
use crate::algorithm::step::Span;
use crate::algorithm::team::Team;
use crate::algorithm::tuning::PEERS_AT_ONCE;

pub(crate) const QUANTISED: Algorithm = Algorithm(&Definition {
    name: "quantised",
    methods: &[
        Method::AllReduce(all_reduce),
        Method::Reduce(reduce),
        Method::ReduceScatter(|steps, team, own, sum| {
            sum_pieces(steps, team, |member| own.piece(team.rank(member)), sum)
        }),
    ],
    split: Split::PerRank,
    holds: Holds::Terms,
});

pub(crate) const HOST_QUANTISED: Algorithm = Algorithm(&Definition {
    name: "host_quantised",
    methods: &[
        Method::AllReduce(|steps, team, own, sum| {
            two_level::all_reduce(steps, team, own, sum, all_reduce)
        }),
        Method::Reduce(|steps, team, own, sum| two_level::reduce(steps, team, own, sum, reduce)),
        Method::ReduceScatter(reduce_scatter_by_host),
    ],
    split: Split::PerHost,
    holds: Holds::HostTerms,
});

fn all_reduce(steps: &mut Builder, team: Team, own: Span, sum: Span) {
    let (own, sums) = (Pieces::split(own, team.size), Pieces::split(sum, team.size));
    sum_pieces(steps, team, |member| own.piece(member), sums.piece(team.me));

    let encoded = steps.wire(team.size, sums.piece(0).len);
    let room = |member| encoded(member).slice(0, sums.piece(member).len);
    steps.encode(sums.piece(team.me), room(team.me));
    share_pieces(steps, team, room(team.me), room);
    (0..team.size).for_each(|member| steps.decode(room(member), None, sums.piece(member)));
}

fn reduce(steps: &mut Builder, team: Team, own: Span, sum: Span) -> Span {
    let (own, sums) = (Pieces::split(own, team.size), Pieces::split(sum, team.size));
    sum_pieces(steps, team, |member| own.piece(member), sums.piece(team.me));

    let encoded = steps.wire(team.size, sums.piece(0).len);
    let room = |member| encoded(member).slice(0, sums.piece(member).len);
    if team.me == 0 {
        phases(steps, team, PEERS_AT_ONCE, |steps, member| {
            steps.recv(team.rank(member), room(member))
        });
        steps.wait();
        (1..team.size).for_each(|member| steps.decode(room(member), None, sums.piece(member)));
    } else {
        steps.encode(sums.piece(team.me), room(team.me));
        steps.send(team.rank(0), room(team.me));
        steps.wait();
    }
    sum
}

/// Each leader gets the sums of all its host's pieces, and hands them out.
fn reduce_scatter_by_host(steps: &mut Builder, team: Team, own: Pieces, sum: Span) {
    let packed = steps.scratch(own.len());
    let (mut of_host, mut end) = (Vec::new(), 0);
    for ranks in &team.hosts().members {
        let start = end;
        for piece in ranks.iter().map(|&rank| own.piece(rank)) {
            steps.copy(piece, packed.slice(end, piece.len));
            end += piece.len;
        }
        of_host.push(packed.slice(start, end - start));
    }
    // The leader's piece must come first.
    let team = team.in_turn(0);
    let local = team.local();
    tree::reduce::<Binomial>(steps, local, packed, packed);
    if let Some(leaders) = team.leaders() {
        let sums = of_host[leaders.me];
        sum_pieces(steps, leaders, |host| of_host[host], sums);
        let mut start = sum.len;
        phases(steps, local, PEERS_AT_ONCE, |steps, member| {
            let len = own.piece(local.rank(member)).len;
            steps.send(local.rank(member), sums.slice(start, len));
            start += len;
        });
        steps.copy(sums.slice(0, sum.len), sum);
    } else {
        steps.recv(local.rank(0), sum);
    }
    steps.wait();
}

/// Sends `own(member)` to each other member, and leaves the sum of this member's piece in `sum`.
fn sum_pieces(steps: &mut Builder, team: Team, own: impl Fn(usize) -> Span, sum: Span) {
    let terms = steps.wire(team.size - 1, sum.len);
    phases(steps, team, PEERS_AT_ONCE, |steps, phase| {
        let piece = own(team.member_ahead(phase));
        let encoded = steps.wire(1, piece.len)(0);
        steps.encode(piece, encoded);
        steps.send(team.ahead(phase), encoded);
        steps.recv(team.behind(phase), terms(phase - 1));
    });
    steps.wait();
    let mut partial = own(team.me);
    for term in (0..team.size - 1).map(terms) {
        steps.decode(term, Some(partial), sum);
        partial = sum;
    }
    steps.copy(partial, sum);
    steps.free_wire();
}
