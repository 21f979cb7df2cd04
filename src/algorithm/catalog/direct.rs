//! Direct and pairwise exchange.
//!
//! - Idea: every block goes straight from one tensor to the other, in a message of its own. In
//!   phase k a member sends k ahead and receives from k behind. `direct` starts many phases at once;
//!   `pairwise` takes them one by one, so that no receiver is flooded. An all-reduce is a
//!   reduce-scatter and an all-gather. A broadcast is a scatter to all members but the root and an
//!   all-gather among those, and a reduce is the same backwards.
//! - Source: Thakur, Rabenseifner and Gropp, "Optimization of Collective Communication Operations
//!   in MPICH", 2005.
//! - Limits: needs a link to every peer.
//! - Cost: α + nβ(p−1)/p, and twice that to all-reduce; 2α + nβ to broadcast or reduce, given many
//!   segments. `pairwise` pays α for each peer.

use crate::algorithm::builder::Builder;
use crate::algorithm::method::{Algorithm, Definition, Holds, Method, Split};
use crate::algorithm::pieces::Pieces;
use crate::algorithm::step::Span;
use crate::algorithm::team::Team;
use crate::algorithm::tuning::PEERS_AT_ONCE;

pub(crate) const DIRECT: Algorithm = Algorithm(&Definition {
    name: "direct",
    methods: &[
        Method::AllReduce(all_reduce),
        Method::Broadcast(broadcast),
        Method::Reduce(reduce),
        Method::AllGather(|steps, team, own, all| {
            share_pieces(steps, team, own, |member| all.piece(team.rank(member)))
        }),
        Method::ReduceScatter(|steps, team, own, sum| {
            sum_pieces(steps, team, |member| own.piece(team.rank(member)), sum)
        }),
        Method::Gather(gather),
        Method::Scatter(scatter),
        Method::AllToAll(all_to_all::<PEERS_AT_ONCE>),
    ],
    split: Split::PerRank,
    holds: Holds::Terms,
});

pub(crate) const PAIRWISE: Algorithm = Algorithm(&Definition {
    name: "pairwise",
    methods: &[Method::AllToAll(all_to_all::<1>)],
    split: Split::Whole,
    holds: Holds::Own,
});

pub(super) fn all_reduce(steps: &mut Builder, team: Team, own: Span, sum: Span) {
    let (own, sums) = (Pieces::split(own, team.size), Pieces::split(sum, team.size));
    sum_pieces(steps, team, |member| own.piece(member), sums.piece(team.me));
    share_pieces(steps, team, sums.piece(team.me), |member| sums.piece(member));
}

pub(super) fn broadcast(steps: &mut Builder, team: Team, data: Span) {
    let piece = |follower| Pieces::split(data, team.size - 1).piece(follower);
    if let Some(followers) = team.followers() {
        steps.recv(team.rank(0), piece(followers.me));
        steps.wait();
        share_pieces(steps, followers, piece(followers.me), piece);
    } else {
        phases(steps, team, PEERS_AT_ONCE, |steps, member| {
            steps.send(team.rank(member), piece(member - 1))
        });
    }
    steps.wait();
}

pub(super) fn reduce(steps: &mut Builder, team: Team, own: Span, sum: Span) -> Span {
    let piece = |whole, follower| Pieces::split(whole, team.size - 1).piece(follower);
    if let Some(followers) = team.followers() {
        let mine = piece(sum, followers.me);
        sum_pieces(steps, followers, |follower| piece(own, follower), mine);
        steps.send(team.rank(0), mine);
    } else {
        phases(steps, team, PEERS_AT_ONCE, |steps, member| {
            steps.recv_reduce(team.rank(member), piece(own, member - 1), piece(sum, member - 1))
        });
    }
    steps.wait();
    if team.size == 1 { own } else { sum }
}

/// Sends `own(member)` to each other member, and leaves the sum of this member's piece in `sum`.
/// One term is added as it arrives. The others wait in scratch, so that their order is fixed.
fn sum_pieces(steps: &mut Builder, team: Team, own: impl Fn(usize) -> Span, sum: Span) {
    if team.size == 1 {
        return steps.copy(own(0), sum);
    }
    let arrivals = steps.scratch((team.size - 2) * sum.len);
    let term = |phase: usize| arrivals.slice((phase - 2) * sum.len, sum.len);
    phases(steps, team, PEERS_AT_ONCE, |steps, phase| {
        steps.send(team.ahead(phase), own(team.member_ahead(phase)));
        if phase == 1 {
            steps.recv_reduce(team.behind(phase), own(team.me), sum);
        } else {
            steps.recv(team.behind(phase), term(phase));
        }
    });
    steps.wait();
    (2..team.size).for_each(|phase| steps.reduce(sum, term(phase), sum));
}

/// Fills `piece(member)` with each member's `own`.
pub(super) fn share_pieces(
    steps: &mut Builder,
    team: Team,
    own: Span,
    piece: impl Fn(usize) -> Span,
) {
    phases(steps, team, PEERS_AT_ONCE, |steps, phase| {
        steps.send(team.ahead(phase), own);
        steps.recv(team.behind(phase), piece(team.member_behind(phase)));
    });
    steps.copy(own, piece(team.me));
    steps.wait();
}

pub(super) fn gather(steps: &mut Builder, team: Team, own: Span, all: Pieces) {
    if team.me == 0 {
        phases(steps, team, PEERS_AT_ONCE, |steps, phase| {
            steps.recv(team.ahead(phase), all.piece(team.ahead(phase)));
        });
        steps.copy(own, all.piece(team.my_rank()));
    } else {
        steps.send(team.rank(0), own);
    }
    steps.wait();
}

fn scatter(steps: &mut Builder, team: Team, all: Pieces, own: Span) {
    if team.me == 0 {
        phases(steps, team, PEERS_AT_ONCE, |steps, phase| {
            steps.send(team.ahead(phase), all.piece(team.ahead(phase)));
        });
        steps.copy(all.piece(team.my_rank()), own);
    } else {
        steps.recv(team.rank(0), own);
    }
    steps.wait();
}

fn all_to_all<const AT_ONCE: usize>(
    steps: &mut Builder,
    team: Team,
    input: Pieces,
    output: Pieces,
) {
    phases(steps, team, AT_ONCE, |steps, phase| {
        let (to, from) = (team.ahead(phase), team.behind(phase));
        steps.send(to, input.piece(to));
        steps.recv(from, output.piece(from));
    });
    steps.copy(input.piece(team.my_rank()), output.piece(team.my_rank()));
    steps.wait();
}

/// Starts a phase for each other member, `at_once` between waits. The last stay in flight, so that
/// they overlap the local copy.
pub(super) fn phases(
    steps: &mut Builder,
    team: Team,
    at_once: usize,
    mut start: impl FnMut(&mut Builder, usize),
) {
    for phase in 1..team.size {
        if (phase - 1) % at_once == 0 {
            steps.wait();
        }
        start(steps, phase);
    }
}
