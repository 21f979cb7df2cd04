//! Times an operation on copies of a case's buffers in GPU memory.

use std::time::{Duration, Instant};

use allfold::nccl::{Communicator, DeviceBuffer, Gpu, Group, Stream};
use allfold::{Context, Options, ReduceOp};

use super::arguments::Arguments;
use super::case::Case;
use super::operation::Operation::{self, *};
use super::operator::Operator;
use crate::Result;

pub struct Cuda {
    communicator: Communicator,
    call: Call,
}

type Call = fn(&Communicator, &Operands) -> allfold::Result<()>;

struct Operands {
    input: DeviceBuffer,
    output: DeviceBuffer,
    op: ReduceOp,
    root: usize,
}

/// A host's ranks take its GPUs in turn.
pub fn open_gpu(context: &Context) -> allfold::Result<Gpu> {
    Gpu::open(&Options::from_env()?, context.local_rank() % Gpu::count()?)
}

impl Cuda {
    pub fn open(context: &Context, arguments: &Arguments) -> Result<Self> {
        let operation = arguments.operation;
        let call = call_of(operation).ok_or_else(|| format!("--device cuda has no {operation}"))?;
        let gpu = open_gpu(context)?;
        let communicator = Communicator::new(context, &gpu)?.with_stream(&Stream::new(&gpu)?);
        Ok(Self { communicator, call })
    }

    pub fn gpu(&self) -> &Gpu {
        self.communicator.gpu()
    }

    /// The time runs from the first enqueue until the stream is empty.
    pub fn repeat(
        &self,
        case: &mut Case,
        operator: Option<Operator>,
        calls: u64,
    ) -> allfold::Result<Duration> {
        let operands = Operands {
            input: DeviceBuffer::from_host(self.gpu(), case.input.tensor())?,
            output: DeviceBuffer::from_host(self.gpu(), case.output.tensor())?,
            op: if let Some(Operator::BuiltIn(op)) = operator { op } else { ReduceOp::Sum },
            root: case.place.root,
        };
        // The copies take some ranks longer than others.
        case.context.barrier()?;
        let start = Instant::now();
        (0..calls).try_for_each(|_| (self.call)(&self.communicator, &operands))?;
        self.communicator.synchronize()?;
        let elapsed = start.elapsed();
        operands.input.copy_to_host(case.input.tensor_mut())?;
        operands.output.copy_to_host(case.output.tensor_mut())?;
        Ok(elapsed)
    }
}

fn call_of(operation: Operation) -> Option<Call> {
    Some(match operation {
        AllReduce => |on, it| on.all_reduce(&it.output, it.op),
        AllReduceInto => |on, it| on.all_reduce_into(&it.input, &it.output, it.op),
        Reduce => |on, it| on.reduce(&it.output, it.op, it.root),
        ReduceInto => |on, it| on.reduce_into(&it.input, &it.output, it.op, it.root),
        ReduceScatter => |on, it| on.reduce_scatter(&it.input, &it.output, it.op),
        Broadcast => |on, it| on.broadcast(&it.output, it.root),
        AllGather => |on, it| on.all_gather(&it.input, &it.output),
        AllGatherInPlace => |on, it| on.all_gather_in_place(&it.output),
        Gather => |on, it| on.gather(&it.input, &it.output, it.root),
        Scatter => |on, it| on.scatter(&it.input, &it.output, it.root),
        AllToAll => |on, it| on.all_to_all(&it.input, &it.output),
        SendRecv => |on, it| {
            let (rank, ranks, mut group) = (on.rank(), on.size(), Group::new());
            group.send(on, &it.input, (rank + 1) % ranks)?;
            group.recv(on, &it.output, (rank + ranks - 1) % ranks)?;
            group.enqueue()
        },
        _ => return None,
    })
}
