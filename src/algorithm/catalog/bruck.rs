//! Bruck's all-to-all.
//!
//! - Idea: a block that must travel d members ahead makes one hop of 2ᵏ for each set bit of d, in a
//!   bundle with all the others that make that hop. Between hops it rests in the output, in the
//!   place of the block that will arrive from d members behind.
//! - Source: Bruck, Ho, Kipnis, Upfal and Weathersby, "Efficient algorithms for all-to-all
//!   communications in multiport message-passing systems", 1997.
//! - Limits: even blocks only, each copied twice a hop.
//! - Cost: ⌈log₂ p⌉(α + nβ/2).

use crate::algorithm::builder::Builder;
use crate::algorithm::method::{Algorithm, Definition, Holds, Method, Split};
use crate::algorithm::pieces::Pieces;
use crate::algorithm::team::Team;

pub(crate) const BRUCK: Algorithm = Algorithm(&Definition {
    name: "bruck",
    methods: &[Method::AllToAll(all_to_all)],
    split: Split::Whole,
    holds: Holds::Bundles,
});

fn all_to_all(steps: &mut Builder, team: Team, input: Pieces, output: Pieces) {
    let len = input.piece(0).len;
    let (outgoing, incoming) =
        (steps.scratch(team.size / 2 * len), steps.scratch(team.size / 2 * len));
    steps.copy(input.piece(team.my_rank()), output.piece(team.my_rank()));
    for hop in team.powers_of_two() {
        let journeys = (hop..team.size).filter(|distance| distance & hop != 0).enumerate();
        let mut bundle = 0;
        for (place, distance) in journeys.clone() {
            let is_first_hop = distance % hop == 0;
            let block = if is_first_hop {
                input.piece(team.ahead(distance))
            } else {
                output.piece(team.behind(distance))
            };
            steps.copy(block, outgoing.slice(place * len, len));
            bundle += len;
        }
        steps.send(team.ahead(hop), outgoing.slice(0, bundle));
        steps.recv(team.behind(hop), incoming.slice(0, bundle));
        steps.wait();
        for (place, distance) in journeys {
            steps.copy(incoming.slice(place * len, len), output.piece(team.behind(distance)));
        }
    }
}
