//! How many of a call's segments a rank runs at once.
//!
//! Each rank chooses for itself, from what it has measured. That cannot change a result, because
//! segments share no memory. Nor can it deadlock: every rank starts its segments in order, so all
//! ranks are running the lowest segment that any has yet to finish.

use std::time::Duration;

use super::plan::Plan;
use super::shape::{Hosts, Shape};
use super::step::{Schedule, Step};
use super::tuning::{FASTEST_LINE, MAX_DEPTH, MOST_IN_FLIGHT};

impl Plan {
    /// The depth that keeps a line full whose round trip takes this long, if scratch allows it.
    /// `schedule` is this rank's for any one segment.
    pub fn depth_for(
        &self,
        shape: &Shape,
        hosts: &Hosts,
        schedule: &Schedule,
        round_trip: Duration,
    ) -> usize {
        let wanted = if hosts.has_two_levels() {
            // Most ranks have no link to another host to measure, yet their segments wait for one.
            MAX_DEPTH
        } else {
            let in_flight = (round_trip.as_secs_f64() * FASTEST_LINE) as usize;
            self.depth + in_flight.min(MOST_IN_FLIGHT) / widest_round(shape, schedule).max(1)
        };
        wanted.min(MAX_DEPTH).min(self.segments)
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
