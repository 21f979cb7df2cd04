//! Recursive doubling.
//!
//! - Idea: in round k, members whose numbers differ in bit k swap their sums. Members past the last
//!   power of two hand their data in first and get the result last. In a scan, each member adds the
//!   sum of the one 2ᵏ behind it.
//! - Source: Thakur, Rabenseifner and Gropp, "Optimization of Collective Communication Operations
//!   in MPICH", 2005; for scans, Hillis and Steele, "Data parallel algorithms", 1986.
//! - Limits: every round carries all the data.
//! - Cost: ⌊log₂ p⌋(α + nβ) to all-reduce, and two rounds more off a power of two;
//!   ⌈log₂ p⌉(α + nβ) to scan, and up to one round more if exclusive.

use crate::algorithm::builder::Builder;
use crate::algorithm::method::{Algorithm, Definition, Holds, Method, Split};
use crate::algorithm::step::Span;
use crate::algorithm::team::Team;

pub(crate) const DOUBLING: Algorithm = Algorithm(&Definition {
    name: "doubling",
    methods: &[
        Method::AllReduce(all_reduce),
        Method::Scan(scan),
        Method::ExclusiveScan(exclusive_scan),
    ],
    split: Split::Whole,
    holds: Holds::Own,
});

pub(super) fn all_reduce(steps: &mut Builder, team: Team, own: Span, sum: Span) {
    let core = 1 << team.size.ilog2();
    if team.me >= core {
        steps.send(team.behind(core), own);
        steps.wait();
        steps.recv(team.behind(core), sum);
        steps.wait();
        return;
    }
    let extra = (team.me + core < team.size).then(|| team.ahead(core));
    let mut partial = own;
    if let Some(extra) = extra {
        steps.recv_reduce(extra, own, sum);
        steps.wait();
        partial = sum;
    }
    let spare = steps.scratch(own.len);
    for bit in team.powers_of_two().filter(|&bit| bit < core) {
        steps.exchange((team.rank(team.me ^ bit), team.me & bit == 0), partial, sum, spare);
        steps.wait();
        partial = sum;
    }
    steps.copy(partial, sum);
    if let Some(extra) = extra {
        steps.send(extra, sum);
        steps.wait();
    }
}

fn scan(steps: &mut Builder, team: Team, own: Span, sum: Span) {
    let spare = steps.scratch(own.len);
    let mut partial = own;
    for distance in team.powers_of_two() {
        let sends = team.me + distance < team.size;
        if sends {
            steps.send(team.ahead(distance), partial);
        }
        if team.me >= distance {
            let next = if sends && partial == sum { spare } else { sum };
            steps.recv_prefix(team.behind(distance), partial, next);
            partial = next;
        }
        steps.wait();
    }
    steps.copy(partial, sum);
}

/// Moves every contribution up one rank, and scans those.
fn exclusive_scan(steps: &mut Builder, team: Team, own: Span, sum: Span) {
    if team.me + 1 < team.size {
        steps.send(team.ahead(1), own);
    }
    if let Some(followers) = team.followers() {
        let moved = if own == sum { steps.scratch(own.len) } else { sum };
        steps.recv(team.behind(1), moved);
        steps.wait();
        scan(steps, followers, moved, sum);
    }
    steps.wait();
}
