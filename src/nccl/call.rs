//! A call whose arguments have been checked, and how NCCL makes it.

use std::ffi::c_int;

use super::ffi::nccl::{DataType, Nccl, Progress, RedOp};
use super::ffi::{Handle, call};
use super::member::Member;
use super::refusal::Checked;
use super::{DeviceTensor, reduction};
use crate::error::out_of_range;
use crate::{Operation, ReduceOp, Result};

/// Whatever only moves travels as bytes, so it takes dtypes that NCCL lacks.
const BYTE: DataType = DataType::Uint8;

#[derive(Debug, Clone, Copy)]
pub(super) struct Call<'a> {
    kind: Kind,
    input: DeviceTensor<'a>,
    output: DeviceTensor<'a>,
}

#[derive(Debug, Clone, Copy)]
enum Kind {
    AllReduce((DataType, RedOp)),
    Reduce((DataType, RedOp), c_int),
    ReduceScatter((DataType, RedOp)),
    Broadcast(c_int),
    AllGather,
    Gather(c_int),
    Scatter(c_int),
    AllToAll,
    Send(c_int),
    Recv(c_int),
}

/// Checks the calls of one rank on one pair of tensors. An in-place call gives its tensor twice.
pub(super) struct Sides<'m, 'a> {
    pub member: &'m Member,
    pub input: DeviceTensor<'a>,
    pub output: DeviceTensor<'a>,
}

impl<'a> Sides<'_, 'a> {
    #[inline]
    pub fn all_reduce(self, op: ReduceOp) -> Checked<Call<'a>> {
        self.call(Kind::AllReduce(self.reduction(op)?), 1, 1)
    }

    pub fn reduce(mut self, op: ReduceOp, root: usize) -> Checked<Call<'a>> {
        if self.member.rank != root {
            self.output = self.input;
        }
        self.call(Kind::Reduce(self.reduction(op)?, self.rank("root", root)?), 1, 1)
    }

    pub fn reduce_scatter(self, op: ReduceOp) -> Checked<Call<'a>> {
        self.call(Kind::ReduceScatter(self.reduction(op)?), self.member.size, 1)
    }

    pub fn broadcast(self, root: usize) -> Checked<Call<'a>> {
        self.call(Kind::Broadcast(self.rank("root", root)?), 1, 1)
    }

    pub fn all_gather(self) -> Checked<Call<'a>> {
        self.call(Kind::AllGather, 1, self.member.size)
    }

    pub fn all_gather_in_place(mut self) -> Checked<Call<'a>> {
        self.check_blocks("tensor", self.output, self.member.size)?;
        self.input = self.output.block(self.member.rank, self.member.size);
        self.all_gather()
    }

    pub fn gather(mut self, root: usize) -> Checked<Call<'a>> {
        let kind = Kind::Gather(self.rank("root", root)?);
        if self.member.rank == root {
            return self.call(kind, 1, self.member.size);
        }
        self.output = self.input;
        self.call(kind, 1, 1)
    }

    pub fn scatter(mut self, root: usize) -> Checked<Call<'a>> {
        let kind = Kind::Scatter(self.rank("root", root)?);
        if self.member.rank == root {
            return self.call(kind, self.member.size, 1);
        }
        self.input = self.output;
        self.call(kind, 1, 1)
    }

    pub fn all_to_all(self) -> Checked<Call<'a>> {
        self.call(Kind::AllToAll, self.member.size, self.member.size)
    }

    pub fn send(self, to: usize) -> Checked<Call<'a>> {
        self.call(Kind::Send(self.rank("rank", to)?), 1, 1)
    }

    pub fn recv(self, from: usize) -> Checked<Call<'a>> {
        self.call(Kind::Recv(self.rank("rank", from)?), 1, 1)
    }

    #[inline]
    fn reduction(&self, op: ReduceOp) -> Checked<(DataType, RedOp)> {
        let gpu = &self.member.gpu;
        let (of, op) =
            reduction::translate(self.input.dtype(), op, gpu.nccl_version(), gpu.generation())?;
        // One rank's average is its sum, and NCCL has no kernel for the former on 8-bit floats.
        Ok((of, if op == RedOp::Avg && self.member.size == 1 { RedOp::Sum } else { op }))
    }

    fn rank(&self, role: &str, rank: usize) -> Checked<c_int> {
        match self.member.size {
            size if rank < size => Ok(rank as c_int),
            size => Err(out_of_range(role, rank, size)),
        }
    }

    /// The call whose input and output hold these numbers of blocks, all of one length.
    #[inline]
    fn call(&self, kind: Kind, inputs: usize, outputs: usize) -> Checked<Call<'a>> {
        let Self { input, output, .. } = *self;
        self.check_blocks("input", input, inputs)?;
        output.check_on(self.member.gpu.ordinal())?;
        let (dtype, expected) = (input.dtype(), (input.len() / inputs).saturating_mul(outputs));
        if output.dtype() != dtype {
            Err(format!("the input is {dtype}, but the output is {}", output.dtype()))
        } else if output.len() != expected {
            Err(format!("the output has {} elements, but should have {expected}", output.len()))
        } else if input.overlaps(&output) && !self.is_in_place(inputs, outputs) {
            Err("the input and the output overlap, and are not in place".into())
        } else {
            Ok(Call { kind, input, output })
        }
    }

    /// As NCCL defines it: one side is this rank's block of the other.
    #[inline]
    fn is_in_place(&self, inputs: usize, outputs: usize) -> bool {
        let own = |side: DeviceTensor<'_>, blocks| match blocks {
            1 => side.as_raw(),
            _ => side.block(self.member.rank, blocks).as_raw(),
        };
        (inputs == 1 || outputs == 1) && own(self.input, inputs) == own(self.output, outputs)
    }

    #[inline]
    fn check_blocks(&self, side: &str, tensor: DeviceTensor<'_>, blocks: usize) -> Checked {
        tensor.check_on(self.member.gpu.ordinal())?;
        match tensor.len() {
            len if len.is_multiple_of(blocks) => Ok(()),
            len => Err(format!("the {side}'s {len} elements do not divide among {blocks} ranks")),
        }
    }
}

impl Call<'_> {
    /// The other end of a message. A collective has none.
    #[inline]
    pub fn peer(&self) -> Option<usize> {
        match self.kind {
            Kind::Send(peer) | Kind::Recv(peer) => Some(peer as usize),
            _ => None,
        }
    }

    /// # Safety
    ///
    /// `comm` is `member`'s, and is locked. `stream` exists.
    #[inline]
    pub unsafe fn issue(
        &self,
        operation: Operation,
        member: &Member,
        comm: Handle,
        stream: Handle,
    ) -> Result<Progress> {
        let (nccl, size, Self { kind, input, output }) = (member.gpu.nccl(), member.size, *self);
        let (from, to, len, bytes) =
            (input.as_raw(), output.as_raw(), input.len(), input.byte_len());
        // SAFETY: the caller's promise, and the tensors', whose lengths were checked for this call.
        unsafe {
            let send = |data: DeviceTensor<'_>, peer| {
                call!(
                    nccl,
                    operation,
                    ncclSend(data.as_raw(), data.byte_len(), BYTE, peer, comm, stream)
                )
            };
            let recv = |data: DeviceTensor<'_>, peer| {
                call!(
                    nccl,
                    operation,
                    ncclRecv(data.as_raw(), data.byte_len(), BYTE, peer, comm, stream)
                )
            };
            let send_blocks = || {
                (0..size)
                    .try_for_each(|rank| send(input.block(rank, size), rank as c_int).map(drop))
            };
            let recv_blocks = || {
                (0..size)
                    .try_for_each(|rank| recv(output.block(rank, size), rank as c_int).map(drop))
            };
            let is_here = |root| root as usize == member.rank;
            match kind {
                Kind::AllReduce((of, op)) => {
                    call!(nccl, operation, ncclAllReduce(from, to, len, of, op, comm, stream))
                }
                Kind::Reduce((of, op), root) => {
                    call!(nccl, operation, ncclReduce(from, to, len, of, op, root, comm, stream))
                }
                Kind::ReduceScatter((of, op)) => {
                    call!(
                        nccl,
                        operation,
                        ncclReduceScatter(from, to, len / size, of, op, comm, stream)
                    )
                }
                Kind::Broadcast(root) => {
                    call!(nccl, operation, ncclBroadcast(from, to, bytes, BYTE, root, comm, stream))
                }
                Kind::AllGather => {
                    call!(nccl, operation, ncclAllGather(from, to, bytes, BYTE, comm, stream))
                }
                Kind::Gather(root) if is_here(root) => {
                    grouped(nccl, operation, || send(input, root).and_then(|_| recv_blocks()))
                }
                Kind::Scatter(root) if is_here(root) => {
                    grouped(nccl, operation, || recv(output, root).and_then(|_| send_blocks()))
                }
                Kind::AllToAll => {
                    grouped(nccl, operation, || send_blocks().and_then(|()| recv_blocks()))
                }
                Kind::Send(peer) | Kind::Gather(peer) => send(input, peer),
                Kind::Recv(peer) | Kind::Scatter(peer) => recv(output, peer),
            }
        }
    }
}

/// Makes `calls` within one of NCCL's groups, which is closed even if they fail.
pub(super) fn grouped(
    nccl: &Nccl,
    operation: Operation,
    calls: impl FnOnce() -> Result<()>,
) -> Result<Progress> {
    // SAFETY: it only counts, for this thread.
    unsafe { call!(nccl, operation, ncclGroupStart()) }?;
    let made = calls();
    // SAFETY: what the calls were given is still borrowed by our caller.
    made.and(unsafe { call!(nccl, operation, ncclGroupEnd()) })
}
