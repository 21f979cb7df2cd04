//! One operation at one size: its buffers, and the call that is timed.

use std::time::{Duration, Instant};

use allfold::{Context, DType, ReduceOp, Reduction, TensorMut};

use super::arguments::Arguments;
use super::buffer::{self, Buffer};
use super::layout::{Layout, Place, rising};
use super::operation::Operation::{self, *};
use super::operator::Operator;
use super::pair::Pair;

const TAG: u32 = 0;

pub struct Case<'a> {
    pub context: &'a Context,
    pub operation: Operation,
    pub place: Place,
    pub layout: Layout,
    pub input: Box<dyn Buffer>,
    pub output: Box<dyn Buffer>,
    /// Only on the CPU.
    pub pair: Option<Pair<'a>>,
    /// How far a pair's signal was from what the last batch should have added to it.
    pub miscount: u64,
    reduction: Reduction,
    tensors: usize,
}

impl<'a> Case<'a> {
    /// The input is ones. The output is zeros, which stay zeros however often they are reduced in place.
    pub fn new(
        context: &'a Context,
        arguments: &Arguments,
        (dtype, operator): (DType, Option<Operator>),
        bytes: usize,
    ) -> crate::Result<Self> {
        let place = Place { rank: context.rank(), ranks: context.size(), root: arguments.root };
        let (operation, count) = (arguments.operation, bytes / dtype.size());
        let layout = match arguments.pattern() {
            Some(pattern) => Layout::in_pairs(operation, pattern, count, place),
            None => Layout::new(operation, count, place),
        };
        let pair = |pattern| Pair::new(context, (operation, pattern), dtype, &layout, place);
        Ok(Self {
            context,
            operation,
            place,
            input: buffer::filled(dtype, layout.input_len(), 1.0)?,
            output: buffer::filled(dtype, layout.output_len(), 0.0)?,
            pair: arguments.pattern().filter(|_| !arguments.is_on_gpu()).map(pair).transpose()?,
            miscount: 0,
            layout,
            reduction: operator.map_or(ReduceOp::Sum.into(), |it| it.reduction(dtype, place.rank)),
            tensors: arguments.tensors as usize,
        })
    }

    /// Makes the call so many times, and says how long that took.
    pub fn repeat(&mut self, calls: u64) -> allfold::Result<Duration> {
        if let Some(pair) = &mut self.pair {
            let (time, miscount) = pair.repeat(self.input.tensor(), &mut *self.output, calls)?;
            self.miscount = miscount;
            return Ok(time);
        }
        let Self { context, place: Place { rank, ranks, root }, reduction: ref op, .. } = *self;
        let counts = &self.layout.counts[..];
        let (input, mut tensor) = (self.input.tensor(), self.output.tensor_mut());
        // Each operation gets a loop of its own, with nothing in it but the call.
        macro_rules! time {
            ($($output:ident =>)? $call:block) => {{
                let start = Instant::now();
                for _ in 0..calls {
                    $(let $output = tensor.reborrow();)?
                    $call?;
                }
                start.elapsed()
            }};
        }
        Ok(match self.operation {
            AllReduce => time!(data => { context.all_reduce(data, op) }),
            AllReduceInto => time!(output => { context.all_reduce_into(input, output, op) }),
            AllReduceMany => {
                let mut pieces = self.output.pieces(&rising(self.layout.count, self.tensors));
                time!({ context.all_reduce_many(pieces.iter_mut().map(TensorMut::reborrow), op) })
            }
            Reduce => time!(data => { context.reduce(data, op, root) }),
            ReduceInto => time!(output => { context.reduce_into(input, output, op, root) }),
            ReduceScatter => time!(output => { context.reduce_scatter(input, output, op) }),
            ReduceScatterUneven => {
                time!(output => { context.reduce_scatter_uneven(input, counts, output, op) })
            }
            Scan => time!(data => { context.scan(data, op) }),
            ExclusiveScan => time!(data => { context.exclusive_scan(data, op) }),
            Broadcast => time!(data => { context.broadcast(data, root) }),
            BroadcastBytes => {
                let bytes = self.output.bytes();
                time!({ context.broadcast_bytes(bytes, root) })
            }
            AllGather => time!(output => { context.all_gather(input, output) }),
            AllGatherInPlace => time!(data => { context.all_gather_in_place(data) }),
            AllGatherUneven => {
                time!(output => { context.all_gather_uneven(input, output, counts) })
            }
            AllGatherBytes => {
                let (bytes, mut strings) = (self.input.bytes(), Vec::new());
                let time = time!({ context.all_gather_bytes(bytes, &mut strings) });
                // One of the wrong length is left out, so that the check finds it missing.
                let whole = strings.iter().zip(counts).filter(|(it, count)| it.len() == **count);
                let joined = self.output.bytes();
                joined.clear();
                whole.for_each(|(string, _)| joined.extend_from_slice(string));
                time
            }
            Gather => time!(output => { context.gather(input, output, root) }),
            GatherUneven => time!(output => { context.gather_uneven(input, output, counts, root) }),
            Scatter => time!(output => { context.scatter(input, output, root) }),
            ScatterUneven => {
                time!(output => { context.scatter_uneven(input, counts, output, root) })
            }
            AllToAll => time!(output => { context.all_to_all(input, output) }),
            AllToAllUneven => {
                time!(output => { context.all_to_all_uneven(input, counts, output, counts) })
            }
            Barrier => time!({ context.barrier() }),
            Put | Get | Signal | PutSignal => unreachable!("{} has a pair", self.operation),
            SendRecv => {
                let (next, previous) = ((rank + 1) % ranks, (rank + ranks - 1) % ranks);
                time!(output => {
                    context.scope(|scope| {
                        let received = scope.recv(output, previous, TAG);
                        scope.send(input, next, TAG).wait().and_then(|()| received.wait())
                    })
                })
            }
        })
    }
}
