//! How many of a call's segments a rank runs at once.
//!
//! Each rank chooses for itself, from what it has measured. That cannot change a result, because
//! segments share no memory. Nor can it deadlock: every rank starts its segments in order, so all
//! ranks are running the lowest segment that any has yet to finish.

use std::time::Duration;

use super::plan::Plan;
use super::shape::{Collective, Hosts, Shape};
use super::step::{Schedule, Step};
use super::tuning::{FASTEST_LINE, MAX_DEPTH, MOST_IN_FLIGHT, NETWORK};

impl Plan {
    /// The depth that keeps a line full whose round trip takes this long, if scratch allows it.
    /// `schedule` is this rank's for any one segment.
    ///
    /// A zero round trip is unknown: the rank has no link to another host, or none yet. It then
    /// assumes a long one, since too deep a pipeline costs far less than too shallow a one.
    pub fn depth_for(
        &self,
        shape: &Shape,
        hosts: &Hosts,
        schedule: &Schedule,
        round_trip: Duration,
    ) -> usize {
        let in_flight = (round_trip.as_secs_f64() * FASTEST_LINE) as usize;
        let each = match (bytes_in_flight(shape, hosts, schedule), shape.collective) {
            // This rank leads its host in other segments, and no other rank holds it back.
            (0, Collective::Broadcast | Collective::Reduce) => NETWORK.message_bytes,
            (bytes, _) => bytes.max(1),
        };
        let more = match round_trip {
            Duration::ZERO => MAX_DEPTH,
            _ => in_flight.min(MOST_IN_FLIGHT) / each,
        };
        (self.depth + more).min(MAX_DEPTH).min(self.segments)
    }
}

/// The bytes that a segment has on their way to or from other hosts, on average over the rounds in
/// which it has any.
fn bytes_in_flight(shape: &Shape, hosts: &Hosts, schedule: &Schedule) -> usize {
    let is_remote = |peer: usize| hosts.host_of[peer] != hosts.host_of[shape.rank];
    let (mut total, mut rounds) = (0, 0);
    for round in schedule.steps.split(|step| *step == Step::Wait) {
        let (mut sent, mut received) = (0, 0);
        for &step in round {
            match step {
                Step::Send { to, from } | Step::Exchange { peer: to, with: from, .. }
                    if is_remote(to) =>
                {
                    sent += from.len
                }
                Step::Recv { from, into }
                | Step::RecvReduce { from, into, .. }
                | Step::RecvDecode { from, into, .. }
                    if is_remote(from) =>
                {
                    received += into.len
                }
                _ => {}
            }
        }
        total += sent.max(received);
        rounds += usize::from(sent + received > 0);
    }
    total * shape.element_bytes / rounds.max(1)
}
