//! How many of a call's segments a rank runs at once.
//!
//! Each rank chooses for itself, from what it has measured. That cannot change a result, because
//! segments share no memory. Nor can it deadlock: every rank starts its segments in order, so all
//! ranks are running the lowest segment that any has yet to finish.

use std::time::Duration;

use super::plan::Plan;
use super::shape::Shape;
use super::step::{Schedule, Step};
use super::tuning::{FASTEST_LINE, MAX_DEPTH, MOST_IN_FLIGHT};

impl Plan {
    /// The depth that keeps a line full whose round trip takes this long, if scratch allows it.
    /// `schedule` is this rank's for any one segment.
    ///
    /// A zero round trip is unknown: the rank has no link to another host, or none yet. It then
    /// assumes a long one, since too deep a pipeline costs far less than too shallow a one.
    pub fn depth_for(&self, shape: &Shape, schedule: &Schedule, round_trip: Duration) -> usize {
        let in_flight = (round_trip.as_secs_f64() * FASTEST_LINE) as usize;
        let more = match round_trip {
            Duration::ZERO => MAX_DEPTH,
            _ => in_flight.min(MOST_IN_FLIGHT) / widest_round(shape, schedule).max(1),
        };
        (self.depth + more).min(MAX_DEPTH).min(self.segments)
    }
}

/// The most bytes that the schedule sends, or receives, between two waits.
fn widest_round(shape: &Shape, schedule: &Schedule) -> usize {
    let rounds = schedule.steps.split(|step| *step == Step::Wait).map(|round| {
        let (mut sent, mut received) = (0, 0);
        for step in round {
            if let Step::Send { from, .. } | Step::Exchange { with: from, .. } = step {
                sent += from.len;
            }
            if let Step::Recv { into, .. }
            | Step::RecvReduce { into, .. }
            | Step::RecvDecode { into, .. } = step
            {
                received += into.len;
            }
        }
        sent.max(received)
    });
    rounds.max().unwrap_or(0) * shape.element_bytes
}
