//! Direct and pairwise exchange.
//!
//! - Idea: every block goes straight from one tensor to the other, in a message of its own. In
//!   phase k of an all-to-all a member sends k ahead and receives from k behind. `direct` starts
//!   many phases at once; `pairwise` takes them one by one, so that no receiver is flooded.
//! - Source: Thakur, Rabenseifner and Gropp, "Optimization of Collective Communication Operations
//!   in MPICH", 2005.
//! - Limits: needs a link to every peer.
//! - Cost: (p−1)(α + nβ/p), where `direct` overlaps the latencies.

use crate::algorithm::builder::Builder;
use crate::algorithm::method::{Algorithm, Definition, Holds, Method, Split};
use crate::algorithm::pieces::Pieces;
use crate::algorithm::step::Span;
use crate::algorithm::team::Team;
use crate::algorithm::tuning::PEERS_AT_ONCE;

pub(crate) const DIRECT: Algorithm = Algorithm(&Definition {
    name: "direct",
    methods: &[
        Method::Gather(gather),
        Method::Scatter(scatter),
        Method::AllToAll(all_to_all::<PEERS_AT_ONCE>),
    ],
    split: Split::Whole,
    holds: Holds::Own,
});

pub(crate) const PAIRWISE: Algorithm = Algorithm(&Definition {
    name: "pairwise",
    methods: &[Method::AllToAll(all_to_all::<1>)],
    split: Split::Whole,
    holds: Holds::Own,
});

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
