//! One-shot all-reduce.
//!
//! - Idea: every member sends all its data to every other, and adds the terms in the order of
//!   members. A call is one crossing of the network, whatever p.
//! - Limits: needs a link to every peer, and sends p/2 times the bytes of `direct`.
//! - Cost: α + (p−1)nβ.

use super::direct::phases;
use crate::algorithm::builder::Builder;
use crate::algorithm::method::{Algorithm, Definition, Holds, Method, Split};
use crate::algorithm::step::Span;
use crate::algorithm::team::Team;
use crate::algorithm::tuning::PEERS_AT_ONCE;

pub(crate) const ONE_SHOT: Algorithm = Algorithm(&Definition {
    name: "one_shot",
    methods: &[
        Method::Barrier(|steps, team| all_reduce(steps, team, Span::EMPTY, Span::EMPTY)),
        Method::AllReduce(all_reduce),
    ],
    split: Split::Whole,
    holds: Holds::Terms,
});

pub(super) fn all_reduce(steps: &mut Builder, team: Team, own: Span, sum: Span) {
    let own = steps.as_peers_get_it(own, sum);
    let arrivals = steps.scratch((team.size - 1) * own.len);
    let room = |index| arrivals.slice(index * own.len, own.len);
    let term = |member: usize| {
        if member == team.me { own } else { room(member - usize::from(member > team.me)) }
    };
    phases(steps, team, PEERS_AT_ONCE, |steps, phase| {
        steps.send(team.ahead(phase), own);
        steps.recv(team.behind(phase), term(team.member_behind(phase)));
    });
    steps.wait();
    let mut partial = term(0);
    for member in 1..team.size {
        // `sum` may hold this member's term until the last addition.
        let into = if member + 1 == team.size { sum } else { room(0) };
        steps.reduce(partial, term(member), into);
        partial = into;
    }
    steps.copy(partial, sum);
}
