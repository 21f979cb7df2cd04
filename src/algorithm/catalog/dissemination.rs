//! Dissemination barrier.
//!
//! - Idea: in round k every member signals the one 2ᵏ ahead, and waits for the one 2ᵏ behind.
//! - Source: Hensgen, Finkel and Manber, "Two algorithms for barrier synchronization", 1988.
//! - Limits: sends p⌈log₂ p⌉ messages, where a tree sends 2(p−1).
//! - Cost: ⌈log₂ p⌉α.

use crate::algorithm::builder::Builder;
use crate::algorithm::method::{Algorithm, Definition, Holds, Method, Split};
use crate::algorithm::step::Span;
use crate::algorithm::team::Team;

pub(crate) const DISSEMINATION: Algorithm = Algorithm(&Definition {
    name: "dissemination",
    methods: &[Method::Barrier(barrier)],
    split: Split::Whole,
    holds: Holds::Own,
});

fn barrier(steps: &mut Builder, team: Team) {
    for distance in team.powers_of_two() {
        steps.send(team.ahead(distance), Span::EMPTY);
        steps.recv(team.behind(distance), Span::EMPTY);
        steps.wait();
    }
}
