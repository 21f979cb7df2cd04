//! The collectives that only move elements.

use super::{Checked, absent, call, check_len, cut, share};
use crate::algorithm::{Blocks, Collective};
use crate::execute::{Call, Group, Method, Signature, Stage};
use crate::{DType, Tensor, TensorMut};

pub(crate) fn barrier(group: &Group) -> Call<'static> {
    call(Signature::new(Method::Barrier), || {
        Stage::in_place(group, Collective::Barrier, absent(DType::U8), 0)
    })
}

#[inline]
pub(crate) fn broadcast<'a>(group: &Group, data: TensorMut<'a>, root: usize) -> Call<'a> {
    let len = data.len();
    let signature = Signature::new(Method::Broadcast).of(len, data.dtype()).rooted(root);
    call(signature, || Stage::in_place(group, Collective::Broadcast, data, len)?.rooted(root))
}

pub(crate) fn all_gather<'a>(group: &Group, input: Tensor<'a>, output: TensorMut<'a>) -> Call<'a> {
    call(Signature::new(Method::AllGather).of(input.len(), input.dtype()), || {
        check_len("output", output.len(), input.len().saturating_mul(group.size()))?;
        even(group, Collective::AllGather, input, output, input.len())
    })
}

pub(crate) fn all_gather_in_place<'a>(group: &Group, data: TensorMut<'a>) -> Call<'a> {
    call(Signature::new(Method::AllGather).of(data.len() / group.size(), data.dtype()), || {
        let len = share("tensor", data.len(), group)?;
        Stage::in_place(group, Collective::AllGather, data, len)
    })
}

pub(crate) fn all_gather_uneven<'a>(
    group: &Group,
    input: Tensor<'a>,
    output: TensorMut<'a>,
    counts: &[usize],
) -> Call<'a> {
    let signature =
        Signature::new(Method::AllGatherUneven).of_parts(counts.iter().copied(), input.dtype());
    call(signature, || gathering(group, Collective::AllGather, input, output, counts))
}

pub(crate) fn gather<'a>(
    group: &Group,
    input: Tensor<'a>,
    output: TensorMut<'a>,
    root: usize,
) -> Call<'a> {
    call(Signature::new(Method::Gather).of(input.len(), input.dtype()).rooted(root), || {
        let output = if group.rank == root {
            check_len("output", output.len(), input.len().saturating_mul(group.size()))?;
            output
        } else {
            absent(input.dtype())
        };
        even(group, Collective::Gather, input, output, input.len())?.rooted(root)
    })
}

pub(crate) fn gather_uneven<'a>(
    group: &Group,
    input: Tensor<'a>,
    output: TensorMut<'a>,
    counts: &[usize],
    root: usize,
) -> Call<'a> {
    call(Signature::new(Method::GatherUneven).of(0, input.dtype()).rooted(root), || {
        if group.rank == root {
            return gathering(group, Collective::Gather, input, output, counts)?.rooted(root);
        }
        let output = (absent(input.dtype()), Blocks::uneven(&[]));
        Stage::new(group, Collective::Gather, (input, Blocks::uneven(&[input.len()])), output)?
            .rooted(root)
    })
}

pub(crate) fn scatter<'a>(
    group: &Group,
    input: Tensor<'a>,
    output: TensorMut<'a>,
    root: usize,
) -> Call<'a> {
    let len = output.len();
    call(Signature::new(Method::Scatter).of(len, output.dtype()).rooted(root), || {
        let input = if group.rank == root {
            check_len("output", len, share("input", input.len(), group)?)?;
            input
        } else {
            absent(output.dtype()).into()
        };
        even(group, Collective::Scatter, input, output, len)?.rooted(root)
    })
}

pub(crate) fn scatter_uneven<'a>(
    group: &Group,
    input: Tensor<'a>,
    counts: &[usize],
    output: TensorMut<'a>,
    root: usize,
) -> Call<'a> {
    call(Signature::new(Method::ScatterUneven).of(0, output.dtype()).rooted(root), || {
        let input = if group.rank == root {
            let blocks = cut("input", input.len(), counts, group)?;
            check_len("output", output.len(), counts[root])?;
            (input, blocks)
        } else {
            (absent(output.dtype()).into(), Blocks::uneven(&[]))
        };
        let own = Blocks::uneven(&[output.len()]);
        Stage::new(group, Collective::Scatter, input, (output, own))?.rooted(root)
    })
}

pub(crate) fn all_to_all<'a>(group: &Group, input: Tensor<'a>, output: TensorMut<'a>) -> Call<'a> {
    call(Signature::new(Method::AllToAll).of(input.len(), input.dtype()), || {
        check_len("output", output.len(), input.len())?;
        even(group, Collective::AllToAll, input, output, share("input", input.len(), group)?)
    })
}

pub(crate) fn all_to_all_uneven<'a>(
    group: &Group,
    input: Tensor<'a>,
    input_counts: &[usize],
    output: TensorMut<'a>,
    output_counts: &[usize],
) -> Call<'a> {
    call(Signature::new(Method::AllToAllUneven).of(0, input.dtype()), || {
        let sent = cut("input", input.len(), input_counts, group)?;
        let received = cut("output", output.len(), output_counts, group)?;
        check_len("output's own block", output_counts[group.rank], input_counts[group.rank])?;
        Stage::new(group, Collective::AllToAll, (input, sent), (output, received))
    })
}

/// A stage whose blocks all have `len` elements.
#[inline]
pub(super) fn even<'a>(
    group: &Group,
    collective: Collective,
    input: Tensor<'a>,
    output: TensorMut<'a>,
    len: usize,
) -> Checked<Stage<'a>> {
    Stage::new(group, collective, (input, Blocks::Even(len)), (output, Blocks::Even(len)))
}

/// A stage in which this rank collects a block of `counts` from each rank.
pub(super) fn gathering<'a>(
    group: &Group,
    collective: Collective,
    input: Tensor<'a>,
    output: TensorMut<'a>,
    counts: &[usize],
) -> Checked<Stage<'a>> {
    let blocks = cut("output", output.len(), counts, group)?;
    check_len("input", input.len(), counts[group.rank])?;
    Stage::new(group, collective, (input, Blocks::uneven(&[input.len()])), (output, blocks))
}
