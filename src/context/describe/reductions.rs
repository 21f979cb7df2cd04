//! The collectives that combine elements.

use super::{Checked, absent, call, check_len, cut, share};
use crate::algorithm::{Blocks, Collective};
use crate::execute::{Call, Group, Method, Signature, Stage};
use crate::{ReduceOp, Reduction, Tensor, TensorMut};

#[inline]
pub(crate) fn all_reduce<'a>(group: &Group, data: TensorMut<'a>, op: Reduction) -> Call<'a> {
    let len = data.len();
    let signature = Signature::new(Method::AllReduce).of(len, data.dtype()).by(&op);
    call(signature, || Stage::in_place(group, Collective::AllReduce, data, len)?.by(op))
}

pub(crate) fn all_reduce_into<'a>(
    group: &Group,
    input: Tensor<'a>,
    output: TensorMut<'a>,
    op: Reduction,
) -> Call<'a> {
    let signature = Signature::new(Method::AllReduce).of(input.len(), input.dtype()).by(&op);
    call(signature, || {
        check_len("output", output.len(), input.len())?;
        apart(group, Collective::AllReduce, input, output)?.by(op)
    })
}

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
    call(signature, || Stage::in_place(group, Collective::Reduce, data, len)?.rooted(root)?.by(op))
}

pub(crate) fn reduce_into<'a>(
    group: &Group,
    input: Tensor<'a>,
    output: TensorMut<'a>,
    op: Reduction,
    root: usize,
) -> Call<'a> {
    let signature =
        Signature::new(Method::Reduce).of(input.len(), input.dtype()).by(&op).rooted(root);
    call(signature, || {
        let output = if group.rank == root {
            check_len("output", output.len(), input.len())?;
            output
        } else {
            absent(input.dtype())
        };
        apart(group, Collective::Reduce, input, output)?.rooted(root)?.by(op)
    })
}

pub(crate) fn reduce_scatter<'a>(
    group: &Group,
    input: Tensor<'a>,
    output: TensorMut<'a>,
    op: Reduction,
) -> Call<'a> {
    let signature = Signature::new(Method::ReduceScatter).of(input.len(), input.dtype()).by(&op);
    call(signature, || {
        let len = share("input", input.len(), group)?;
        check_len("output", output.len(), len)?;
        Stage::new(
            group,
            Collective::ReduceScatter,
            (input, Blocks::Even(len)),
            (output, Blocks::Even(len)),
        )?
        .by(op)
    })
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
        Stage::new(group, Collective::ReduceScatter, (input, blocks), (output, own))?.by(op)
    })
}

pub(crate) fn scan<'a>(group: &Group, data: TensorMut<'a>, op: Reduction) -> Call<'a> {
    prefix(group, Method::Scan, Collective::Scan, data, op)
}

pub(crate) fn exclusive_scan<'a>(group: &Group, data: TensorMut<'a>, op: Reduction) -> Call<'a> {
    prefix(group, Method::ExclusiveScan, Collective::ExclusiveScan, data, op)
}

fn prefix<'a>(
    group: &Group,
    method: Method,
    collective: Collective,
    data: TensorMut<'a>,
    op: Reduction,
) -> Call<'a> {
    let len = data.len();
    call(Signature::new(method).of(len, data.dtype()).by(&op), || {
        if op.code() == Reduction::from(ReduceOp::Average).code() {
            return Err("a scan cannot average: scan a sum, and divide it".into());
        }
        Stage::in_place(group, collective, data, len)?.by(op)
    })
}

/// A stage from one whole tensor to another.
fn apart<'a>(
    group: &Group,
    collective: Collective,
    input: Tensor<'a>,
    output: TensorMut<'a>,
) -> Checked<Stage<'a>> {
    Stage::new(
        group,
        collective,
        (input, Blocks::Even(input.len())),
        (output, Blocks::Even(input.len())),
    )
}
