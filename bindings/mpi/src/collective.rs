//! One collective, described once for its blocking, non-blocking and persistent forms.
//!
//! Data that is only moved goes as bytes, since MPI lets ranks describe it with different datatypes.

use allfold::{Context, DType, Pending, ReduceOp, Reduction};

use crate::buffer::{Buffer, Bytes};
use crate::error::{LAST_CALL_DTYPE, Result};

/// allfold's method, and its arguments other than the buffers. Counts are in elements of the dtype.
pub enum Kind {
    Barrier,
    Broadcast {
        root: usize,
    },
    Gather {
        root: usize,
    },
    GatherUneven {
        counts: Vec<usize>,
        root: usize,
    },
    Scatter {
        root: usize,
    },
    ScatterUneven {
        counts: Vec<usize>,
        root: usize,
    },
    /// `own` is the offset in bytes of this rank's block.
    AllGather {
        own: usize,
    },
    AllGatherUneven {
        counts: Vec<usize>,
    },
    AllToAll,
    AllToAllUneven {
        sent: Vec<usize>,
        received: Vec<usize>,
    },
    Reduce {
        op: Reduction,
        root: usize,
    },
    AllReduce {
        op: Reduction,
    },
    ReduceScatter {
        op: Reduction,
    },
    ReduceScatterUneven {
        op: Reduction,
        counts: Vec<usize>,
    },
    Scan {
        op: Reduction,
    },
    ExclusiveScan {
        op: Reduction,
    },
}

pub struct Collective {
    kind: Kind,
    dtype: DType,
    /// None if it lies in the output, and allfold's method works in place.
    input: Option<Bytes>,
    output: Bytes,
}

/// Makes the call on a context, where it blocks, or on a scope, where it starts.
macro_rules! call {
    ($on:expr, $kind:expr, $input:expr, $output:expr) => {{
        let (on, output) = ($on, $output);
        match ($kind, $input) {
            (Kind::Barrier, _) => on.barrier(),
            (Kind::Broadcast { root }, _) => on.broadcast(output, *root),
            (Kind::Scan { op }, _) => on.scan(output, op),
            (Kind::ExclusiveScan { op }, _) => on.exclusive_scan(output, op),
            (Kind::AllReduce { op }, None) => on.all_reduce(output, op),
            (Kind::AllReduce { op }, Some(input)) => on.all_reduce_into(input, output, op),
            (Kind::Reduce { op, root }, None) => on.reduce(output, op, *root),
            (Kind::Reduce { op, root }, Some(input)) => on.reduce_into(input, output, op, *root),
            (Kind::AllGather { .. }, None) => on.all_gather_in_place(output),
            (Kind::AllGather { .. }, Some(input)) => on.all_gather(input, output),
            (_, None) => unreachable!("it has no form that works in place"),
            (Kind::AllGatherUneven { counts }, Some(input)) => {
                on.all_gather_uneven(input, output, counts)
            }
            (Kind::Gather { root }, Some(input)) => on.gather(input, output, *root),
            (Kind::GatherUneven { counts, root }, Some(input)) => {
                on.gather_uneven(input, output, counts, *root)
            }
            (Kind::Scatter { root }, Some(input)) => on.scatter(input, output, *root),
            (Kind::ScatterUneven { counts, root }, Some(input)) => {
                on.scatter_uneven(input, counts, output, *root)
            }
            (Kind::AllToAll, Some(input)) => on.all_to_all(input, output),
            (Kind::AllToAllUneven { sent, received }, Some(input)) => {
                on.all_to_all_uneven(input, sent, output, received)
            }
            (Kind::ReduceScatter { op }, Some(input)) => on.reduce_scatter(input, output, op),
            (Kind::ReduceScatterUneven { op, counts }, Some(input)) => {
                on.reduce_scatter_uneven(input, counts, output, op)
            }
        }
    }};
}

impl Collective {
    /// `inputs` may share memory with `outputs`.
    #[inline]
    pub fn new(kind: Kind, dtype: DType, inputs: &[Buffer], outputs: &[Buffer]) -> Result<Self> {
        Self::into_bytes(kind, dtype, inputs, Bytes::new(outputs, dtype)?)
    }

    #[inline]
    pub fn into_bytes(kind: Kind, dtype: DType, inputs: &[Buffer], output: Bytes) -> Result<Self> {
        let input = Bytes::new(inputs, dtype)?;
        if !input.overlaps(&output) {
            return Ok(Self { kind, dtype, input: Some(input), output });
        }
        let offset = input.start().0.wrapping_sub(output.start().0);
        let is_in_place = match kind {
            Kind::AllReduce { .. }
            | Kind::Reduce { .. }
            | Kind::Scan { .. }
            | Kind::ExclusiveScan { .. } => offset == 0,
            Kind::AllGather { own } => offset == own,
            _ => false,
        };
        let input = if is_in_place { None } else { Some(Bytes::copy_of(inputs)?) };
        Ok(Self { kind, dtype, input, output })
    }

    /// The root only reads `data`, and the others only write it.
    #[inline]
    pub fn broadcast(data: Buffer, root: usize, rank: usize) -> Result<Self> {
        let (data, kind) = (Bytes::new(&[data], DType::U8)?, Kind::Broadcast { root });
        if rank == root && data.is_copy() {
            let output = Bytes::scratch(data.len())?;
            return Ok(Self { kind, dtype: DType::U8, input: Some(data), output });
        }
        Ok(Self { kind, dtype: DType::U8, input: None, output: data })
    }

    /// The barrier in `MPI_Comm_free` and `MPI_Finalize`. It matches no other call.
    pub fn last() -> Result<Self> {
        let kind = Kind::AllReduce { op: ReduceOp::Max.into() };
        Ok(Self { kind, dtype: LAST_CALL_DTYPE, input: None, output: Bytes::scratch(1)? })
    }

    #[inline]
    fn prepare(&self) {
        let Some(input) = &self.input else { return };
        input.load();
        if matches!(
            self.kind,
            Kind::Broadcast { .. } | Kind::Scan { .. } | Kind::ExclusiveScan { .. }
        ) {
            self.output.fill_from(input);
        }
    }

    /// # Safety
    ///
    /// `self` outlives the call that gets them.
    #[inline]
    unsafe fn tensors<'a>(&self) -> (Option<allfold::Tensor<'a>>, allfold::TensorMut<'a>) {
        // SAFETY: the caller's promise, and the two share no memory.
        unsafe {
            (
                self.input.as_ref().map(|input| input.tensor(self.dtype)),
                self.output.tensor_mut(self.dtype),
            )
        }
    }

    #[inline]
    pub fn run(&self, context: &Context) -> Result {
        self.prepare();
        // SAFETY: the call ends before this returns.
        let (input, output) = unsafe { self.tensors() };
        call!(context, &self.kind, input, output)?;
        self.finish();
        Ok(())
    }

    /// # Safety
    ///
    /// `self` outlives the result.
    pub unsafe fn start(&self, context: &Context) -> Pending<()> {
        self.prepare();
        // SAFETY: the caller's promise.
        let (input, output) = unsafe { self.tensors() };
        context.start((), |scope, ()| call!(scope, &self.kind, input, output))
    }

    /// Delivers the result of a call that has succeeded.
    #[inline]
    pub fn finish(&self) {
        self.output.store(self.output.len());
    }
}
