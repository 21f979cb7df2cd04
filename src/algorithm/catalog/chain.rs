//! Chain.
//!
//! - Idea: each member hands a segment to the next, so every link carries the data once and all
//!   links work at the same time.
//! - Source: the linear pipeline, as in Chan, Heimlich, Purkayastha and van de Geijn, "Collective
//!   communication: theory, practice, and experience", 2007.
//! - Limits: pays only with many more segments than ranks.
//! - Cost: (p−1)(α + sβ) + nβ.

use super::tree::{self, Tree};
use crate::algorithm::builder::Builder;
use crate::algorithm::method::{Algorithm, Definition, Holds, Method, Split};
use crate::algorithm::step::Span;
use crate::algorithm::team::Team;

pub(crate) const CHAIN: Algorithm = Algorithm(&Definition {
    name: "chain",
    methods: &[
        Method::Broadcast(tree::broadcast::<Chain>),
        Method::Reduce(tree::reduce::<Chain>),
        Method::Scan(scan),
        Method::ExclusiveScan(exclusive_scan),
    ],
    split: Split::Whole,
    holds: Holds::Own,
});

pub(super) struct Chain;

impl Tree for Chain {
    fn parent(member: usize, _: usize) -> usize {
        member - 1
    }

    fn children(member: usize, size: usize) -> impl DoubleEndedIterator<Item = usize> {
        member + 1..size.min(member + 2)
    }
}

fn scan(steps: &mut Builder, team: Team, own: Span, sum: Span) {
    let mut prefix = own;
    if team.me > 0 {
        steps.recv_prefix(team.behind(1), own, sum);
        steps.wait();
        prefix = sum;
    }
    if team.me + 1 < team.size {
        steps.send(team.ahead(1), prefix);
    }
    steps.copy(prefix, sum);
    steps.wait();
}

fn exclusive_scan(steps: &mut Builder, team: Team, own: Span, sum: Span) {
    match (team.me > 0, team.me + 1 < team.size) {
        (false, false) => {}
        (false, true) => steps.send(team.ahead(1), own),
        (true, false) => steps.recv(team.behind(1), sum),
        (true, true) => {
            let onward = steps.scratch(own.len);
            // In place, the message is about to overwrite this rank's contribution.
            let kept = if own == sum { onward } else { own };
            steps.copy(own, kept);
            steps.recv(team.behind(1), sum);
            steps.wait();
            steps.reduce(sum, kept, onward);
            steps.send(team.ahead(1), onward);
        }
    }
    steps.wait();
}
