//! The collectives that combine elements.

use super::{Checked, absent, call, check_len, cut, even, share, uniform, whole};
use crate::algorithm::{Blocks, Collective};
use crate::execute::{Call, Group, Method, Operands, Signature, Stage};
use crate::{ReduceOp, Reduction, Tensor, TensorMut};

#[inline]
pub(crate) fn all_reduce<'a>(_: &Group, data: TensorMut<'a>, op: Reduction) -> Call<'a> {
    let signature = Signature::new(Method::AllReduce).of(data.len(), data.dtype()).by(&op);
    uniform(
        signature,
        Operands { op, ..Operands::in_place(data) },
        |group, Operands { output, op, .. }| {
            whole(group, Collective::AllReduce, output)?.by(group, op)
        },
    )
}

#[inline]
pub(crate) fn all_reduce_into<'a>(
    _: &Group,
    input: Tensor<'a>,
    output: TensorMut<'a>,
    op: Reduction,
) -> Call<'a> {
    let signature = Signature::new(Method::AllReduce).of(input.len(), input.dtype()).by(&op);
    uniform(
        signature,
        Operands { op, ..Operands::new(input, output) },
        |group, Operands { input, output, op, .. }| {
            check_len("output", output.len(), input.len())?;
            even(group, Collective::AllReduce, input, output, input.len())?.by(group, op)
        },
    )
}

#[inline]
pub(crate) fn reduce<'a>(
    group: &Group,
    data: TensorMut<'a>,
    op: Reduction,
    root: usize,
) -> Call<'a> {
    let (len, dtype) = (data.len(), data.dtype());
    if group.rank != root {
        return reduce_into(group, data.into(), absent(dtype), op, root);
    }
    let signature = Signature::new(Method::Reduce).of(len, dtype).by(&op).rooted(root);
    uniform(
        signature,
        Operands { op, root, ..Operands::in_place(data) },
        |group, Operands { output, op, root, .. }| {
            whole(group, Collective::Reduce, output)?.rooted(root)?.by(group, op)
        },
    )
}

#[inline]
pub(crate) fn reduce_into<'a>(
    group: &Group,
    input: Tensor<'a>,
    output: TensorMut<'a>,
    op: Reduction,
    root: usize,
) -> Call<'a> {
    let signature =
        Signature::new(Method::Reduce).of(input.len(), input.dtype()).by(&op).rooted(root);
    let output = if group.rank == root { output } else { absent(input.dtype()) };
    uniform(
        signature,
        Operands { op, root, ..Operands::new(input, output) },
        |group, Operands { input, output, op, root, .. }| {
            if group.rank == root {
                check_len("output", output.len(), input.len())?;
            }
            even(group, Collective::Reduce, input, output, input.len())?.rooted(root)?.by(group, op)
        },
    )
}

#[inline]
pub(crate) fn reduce_scatter<'a>(
    _: &Group,
    input: Tensor<'a>,
    output: TensorMut<'a>,
    op: Reduction,
) -> Call<'a> {
    let signature = Signature::new(Method::ReduceScatter).of(input.len(), input.dtype()).by(&op);
    uniform(
        signature,
        Operands { op, ..Operands::new(input, output) },
        |group, Operands { input, output, op, .. }| {
            let len = share("input", input.len(), group)?;
            check_len("output", output.len(), len)?;
            even(group, Collective::ReduceScatter, input, output, len)?.by(group, op)
        },
    )
}

pub(crate) fn reduce_scatter_uneven<'a>(
    group: &Group,
    input: Tensor<'a>,
    counts: &[usize],
    output: TensorMut<'a>,
    op: Reduction,
) -> Call<'a> {
    let signature = Signature::new(Method::ReduceScatterUneven)
        .of_parts(counts.iter().copied(), input.dtype())
        .by(&op);
    call(signature, || {
        let blocks = cut("input", input.len(), counts, group)?;
        check_len("output", output.len(), counts[group.rank])?;
        let own = Blocks::uneven(&[output.len()]);
        Stage::new(group, Collective::ReduceScatter, (input, blocks), (output, own))?.by(group, op)
    })
}

pub(crate) fn scan<'a>(_: &Group, data: TensorMut<'a>, op: Reduction) -> Call<'a> {
    let signature = Signature::new(Method::Scan).of(data.len(), data.dtype()).by(&op);
    uniform(signature, Operands { op, ..Operands::in_place(data) }, |group, operands| {
        prefix(group, Collective::Scan, operands)
    })
}

pub(crate) fn exclusive_scan<'a>(_: &Group, data: TensorMut<'a>, op: Reduction) -> Call<'a> {
    let signature = Signature::new(Method::ExclusiveScan).of(data.len(), data.dtype()).by(&op);
    uniform(signature, Operands { op, ..Operands::in_place(data) }, |group, operands| {
        prefix(group, Collective::ExclusiveScan, operands)
    })
}

fn prefix<'a>(
    group: &Group,
    collective: Collective,
    Operands { output, op, .. }: Operands<'a>,
) -> Checked<Stage<'a>> {
    if op.code() == Reduction::from(ReduceOp::Average).code() {
        return Err("a scan cannot average: scan a sum, and divide it".into());
    }
    whole(group, collective, output)?.by(group, op)
}
