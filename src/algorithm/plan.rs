//! A call cut into passes, and the schedule of each.

use super::builder::Builder;
use super::method::{Algorithm, Method, Split};
use super::narrow::narrow_messages;
use super::parts::{Parts, Share};
use super::shape::{Collective, Hosts, Shape};
use super::step::{Schedule, Space};
use super::team::Team;
use super::tuning::Tuning;

/// How a call will run. Every rank makes the same plan.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Plan {
    pub algorithm: Algorithm,
    /// At least 1. Passes write disjoint parts of the output.
    pub passes: usize,
    /// How many passes run at once: pass `k` starts when pass `k - window` has finished.
    pub window: usize,
}

impl Plan {
    /// Cuts a call that `algorithm` supports so that messages are about a segment long, and scratch
    /// is bounded.
    pub(super) fn new(algorithm: Algorithm, shape: &Shape, hosts: &Hosts, tuning: &Tuning) -> Self {
        let passes = shape.agreed_blocks().map_or(1, |blocks| {
            let elements = |bytes: usize| (bytes / shape.element_bytes.max(1)).max(1);
            let (segment, most) = (elements(tuning.segment), elements(tuning.pass_limit()));
            let largest = blocks.largest();
            let passes = if has_a_block_for_each_rank(shape.collective) {
                let holds_all = algorithm.0.bundles || shape.mode.staged;
                let held = match (shape.mode.ordered, holds_all) {
                    // The owner of the largest block holds every rank's term of it.
                    (true, _) => largest.saturating_mul(shape.size),
                    (false, true) => blocks.block(shape.size - 1).end,
                    (false, false) => 0,
                };
                largest.div_ceil(segment).max(held.div_ceil(most))
            } else {
                let run = match algorithm.0.split {
                    Split::Whole => segment,
                    Split::PerRank => segment.saturating_mul(shape.size),
                    // A full window, so that the work within hosts hides behind the network's.
                    Split::PerHost => largest
                        .div_ceil(tuning.window)
                        .clamp(segment, segment.saturating_mul(hosts.members.len())),
                };
                largest.div_ceil(run.min(most))
            };
            passes.min(largest).max(1)
        });
        // Within a host an all-reduce is bound by memory, and a second pass only cools the first.
        let is_cache_bound = shape.collective == Collective::AllReduce && hosts.members.len() == 1;
        Self {
            algorithm,
            passes,
            window: if is_cache_bound { 1 } else { tuning.window.min(passes) },
        }
    }

    /// Replaces `schedule` by this rank's steps in pass `pass`. Allocates only to grow it.
    pub fn build(&self, shape: &Shape, hosts: &Hosts, pass: usize, schedule: &mut Schedule) {
        let &Shape { rank, size, root, .. } = shape;
        let pass = Share { index: pass, count: self.passes };
        let team = Team::everyone(hosts, rank, size, root);
        let source = if shape.in_place { Space::Output } else { Space::Input };
        // A side of the call is either one block or a block for each rank.
        let input = || pass.of(source, shape.input.block(0).len());
        let output = || pass.of(Space::Output, shape.output.block(0).len());
        let inputs = Parts::slices(source, &shape.input, size, pass);
        let outputs = Parts::slices(Space::Output, &shape.output, size, pass);

        let is_narrowed = shape.mode.narrowed && hosts.has_tcp();
        let mut builder = Builder::new(schedule, shape);
        let steps = &mut builder;
        match self.algorithm.method(shape.collective).expect("a plan is for its own call") {
            Method::Barrier(run) => run(steps, team),
            Method::Broadcast(run) => run(steps, team, output()),
            Method::AllReduce(run) => {
                steps.reduction(input(), Some(output()), |steps, own, sum| {
                    run(steps, team, own, sum);
                    // Some ranks have had the sum only by a narrowed message.
                    if is_narrowed {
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
                run(steps, team, outputs.part(rank), outputs)
            }
            Method::AllGather(run) => run(steps, team, outputs.part_alone(rank, source), outputs),
            Method::Gather(run) => run(steps, team, input(), outputs),
            Method::Scatter(run) => run(steps, team, inputs, output()),
            Method::ReduceScatter(run) => {
                let output = inputs.part_alone(rank, Space::Output);
                steps.scattered_reduction(inputs, output, |steps, own, sum| {
                    run(steps, team, own, sum)
                });
            }
            Method::AllToAll(run) => run(steps, team, inputs, outputs),
        }
        builder.end();
        if is_narrowed {
            narrow_messages(schedule, |peer| hosts.is_tcp(rank, peer));
        }
    }
}

fn has_a_block_for_each_rank(collective: Collective) -> bool {
    use Collective::{AllGather, AllToAll, Gather, ReduceScatter, Scatter};
    matches!(collective, AllGather | Gather | Scatter | ReduceScatter | AllToAll)
}
