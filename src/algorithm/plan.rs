//! A call cut into segments, and the schedule of each.

use super::builder::Builder;
use super::catalog::wait_for_leader;
use super::method::{Algorithm, Holds, Method, Split};
use super::narrow::narrow_messages;
use super::pieces::{Pieces, Share};
use super::shape::{Blocks, Collective, Hosts, Shape};
use super::step::{Schedule, Space};
use super::team::Team;
use super::tuning::Tuning;

/// How a call will run. Every rank makes the same plan.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Plan {
    pub algorithm: Algorithm,
    /// At least 1. Segments write disjoint spans of the output.
    pub segments: usize,
    /// How many segments run at once, at least. A rank may choose more: see [`Self::depth_for`].
    pub depth: usize,
}

impl Plan {
    /// Cuts a call that `algorithm` supports so that messages are about `message_bytes` long, and
    /// scratch is bounded.
    pub(super) fn new(algorithm: Algorithm, shape: &Shape, hosts: &Hosts, tuning: &Tuning) -> Self {
        let segments = shape.agreed_blocks().map_or(1, |blocks| {
            let elements = |bytes: usize| (bytes / shape.element_bytes.max(1)).max(1);
            let (message, most) =
                (elements(tuning.message_bytes), elements(tuning.segment_limit()));
            let largest = blocks.largest();
            let segments = if has_a_block_for_each_rank(shape.collective) {
                let all_blocks = blocks.block(shape.size - 1).end;
                let held = match algorithm.0.holds {
                    Holds::Terms if shape.collective == Collective::ReduceScatter => {
                        largest.saturating_mul(shape.size)
                    }
                    Holds::HostTerms => {
                        let most_ranks = hosts.members.iter().map(Vec::len).max().unwrap_or(1);
                        // A quantised term takes about a quarter of the room.
                        all_blocks.max(largest.saturating_mul(hosts.members.len() * most_ranks) / 4)
                    }
                    Holds::Bundles => all_blocks,
                    _ if shape.mode.staged => all_blocks,
                    _ => 0,
                };
                largest.div_ceil(message).max(held.div_ceil(most))
            } else {
                let run = match algorithm.0.split {
                    Split::Whole if algorithm.0.holds == Holds::Terms => {
                        message.min(most / shape.size).max(1)
                    }
                    Split::Whole => message,
                    Split::PerRank => message.saturating_mul(shape.size),
                    // Enough segments to overlap the work within hosts with the network's.
                    Split::PerHost => largest
                        .div_ceil(tuning.depth)
                        .clamp(message, message.saturating_mul(hosts.members.len())),
                };
                largest.div_ceil(run.min(most))
            };
            segments.min(largest).max(1)
        });
        // Within a host, a second segment in flight evicts the first from the cache.
        let is_cache_bound = shape.collective == Collective::AllReduce && hosts.members.len() == 1;
        Self {
            algorithm,
            segments,
            depth: if is_cache_bound { 1 } else { tuning.depth.min(segments) },
        }
    }

    /// Cuts a call so that no rank publishes more than `capacity` bytes between two barriers.
    pub(super) fn in_arena(algorithm: Algorithm, shape: &Shape, capacity: usize) -> Self {
        let elements = capacity / shape.element_bytes.max(1);
        // Some calls publish a piece for each other rank.
        let piece = elements / (shape.size - 1).max(1);
        let run = match (shape.collective, algorithm.0.split) {
            (Collective::ReduceScatter | Collective::AllToAll, _) => piece,
            (Collective::AllReduce, Split::PerRank) => piece * shape.size,
            _ => elements,
        };
        let largest = shape.agreed_blocks().map_or(0, Blocks::largest);
        Self { algorithm, segments: largest.div_ceil(run.max(1)).max(1), depth: 1 }
    }

    /// Replaces `schedule` by this rank's steps in one segment. Allocates only to grow it.
    pub fn build(&self, shape: &Shape, hosts: &Hosts, segment: usize, schedule: &mut Schedule) {
        let &Shape { rank, size, root, .. } = shape;
        let segment = Share { index: segment, count: self.segments };
        let team = Team::everyone(hosts, rank, size, root);
        let source = if shape.in_place { Space::Output } else { Space::Input };
        // A side of the call is either one block or a block for each rank.
        let input = || segment.of(source, shape.input.block(0).len());
        let output = || segment.of(Space::Output, shape.output.block(0).len());
        let inputs = Pieces::slices(source, &shape.input, size, segment);
        let outputs = Pieces::slices(Space::Output, &shape.output, size, segment);

        let mut builder = Builder::new(schedule, shape);
        let steps = &mut builder;
        if segment.index >= self.depth
            && matches!(self.algorithm.0.split, Split::PerHost)
            && matches!(shape.collective, Collective::AllReduce | Collective::ReduceScatter)
        {
            wait_for_leader(steps, team);
        }
        let team = team.in_turn(segment.index);
        match self.algorithm.method(shape.collective).expect("a plan is for its own call") {
            Method::Barrier(run) => run(steps, team),
            Method::Broadcast(run) => run(steps, team, output()),
            Method::AllReduce(run) => {
                steps.reduction(input(), Some(output()), |steps, own, sum| {
                    run(steps, team, own, sum);
                    // Some ranks have had the sum only by a narrowed message.
                    if shape.mode.narrowed {
                        steps.round(sum);
                    }
                });
            }
            Method::Scan(run) => {
                steps.reduction(input(), Some(output()), |steps, own, sum| {
                    run(steps, team, own, sum)
                });
            }
            Method::ExclusiveScan(run) => {
                let output = (rank > 0).then(output);
                steps.reduction(input(), output, |steps, own, sum| run(steps, team, own, sum));
            }
            Method::Reduce(run) => {
                steps.reduction(input(), (rank == root).then(output), |steps, own, sum| {
                    let total = run(steps, team, own, sum);
                    if rank == root {
                        steps.copy(total, sum);
                    }
                });
            }
            Method::AllGather(run) if shape.in_place => {
                run(steps, team, outputs.piece(rank), outputs)
            }
            Method::AllGather(run) => run(steps, team, outputs.piece_alone(rank, source), outputs),
            Method::Gather(run) => run(steps, team, input(), outputs),
            Method::Scatter(run) => run(steps, team, inputs, output()),
            Method::ReduceScatter(run) => {
                let output = inputs.piece_alone(rank, Space::Output);
                steps.scattered_reduction(inputs, output, |steps, own, sum| {
                    run(steps, team, own, sum)
                });
            }
            Method::AllToAll(run) => run(steps, team, inputs, outputs),
        }
        builder.end();
        if shape.mode.narrowed {
            narrow_messages(schedule, |peer| hosts.is_tcp(rank, peer));
        }
    }
}

fn has_a_block_for_each_rank(collective: Collective) -> bool {
    use Collective::{AllGather, AllToAll, Gather, ReduceScatter, Scatter};
    matches!(collective, AllGather | Gather | Scatter | ReduceScatter | AllToAll)
}
