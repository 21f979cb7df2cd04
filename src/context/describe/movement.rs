//! The collectives that only move elements.

use super::{Checked, absent, call, check_len, cut, even, share, uniform, whole};
use crate::algorithm::{Blocks, Collective};
use crate::execute::{Call, Group, Method, Operands, Signature, Stage};
use crate::{DType, Tensor, TensorMut};

#[inline]
pub(crate) fn barrier(_: &Group) -> Call<'static> {
    barrier_as(Signature::new(Method::Barrier))
}

/// A barrier that is part of another call.
#[inline]
pub(crate) fn barrier_as(signature: Signature) -> Call<'static> {
    uniform(signature, Operands::in_place(absent(DType::U8)), |group, Operands { output, .. }| {
        whole(group, Collective::Barrier, output)
    })
}

#[inline]
pub(crate) fn broadcast<'a>(_: &Group, data: TensorMut<'a>, root: usize) -> Call<'a> {
    let signature = Signature::new(Method::Broadcast).of(data.len(), data.dtype()).rooted(root);
    uniform(
        signature,
        Operands { root, ..Operands::in_place(data) },
        |group, Operands { output, root, .. }| {
            whole(group, Collective::Broadcast, output)?.rooted(root)
        },
    )
}

#[inline]
pub(crate) fn all_gather<'a>(_: &Group, input: Tensor<'a>, output: TensorMut<'a>) -> Call<'a> {
    let signature = Signature::new(Method::AllGather).of(input.len(), input.dtype());
    uniform(signature, Operands::new(input, output), |group, Operands { input, output, .. }| {
        check_len("output", output.len(), input.len().saturating_mul(group.size()))?;
        even(group, Collective::AllGather, input, output, input.len())
    })
}

#[inline]
pub(crate) fn all_gather_in_place<'a>(group: &Group, data: TensorMut<'a>) -> Call<'a> {
    let signature = Signature::new(Method::AllGather).of(data.len() / group.size(), data.dtype());
    uniform(signature, Operands::in_place(data), |group, Operands { output, .. }| {
        let len = share("tensor", output.len(), group)?;
        Stage::in_place(group, Collective::AllGather, output, len)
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

#[inline]
pub(crate) fn gather<'a>(
    group: &Group,
    input: Tensor<'a>,
    output: TensorMut<'a>,
    root: usize,
) -> Call<'a> {
    let signature = Signature::new(Method::Gather).of(input.len(), input.dtype()).rooted(root);
    let output = if group.rank == root { output } else { absent(input.dtype()) };
    uniform(
        signature,
        Operands { root, ..Operands::new(input, output) },
        |group, Operands { input, output, root, .. }| {
            if group.rank == root {
                check_len("output", output.len(), input.len().saturating_mul(group.size()))?;
            }
            even(group, Collective::Gather, input, output, input.len())?.rooted(root)
        },
    )
}

pub(crate) fn gather_uneven<'a>(
    group: &Group,
    input: Tensor<'a>,
    output: TensorMut<'a>,
    counts: &[usize],
    root: usize,
) -> Call<'a> {
    call(Signature::new(Method::GatherUneven).of(0, input.dtype()).rooted(root), || {
        gather_blocks(group, input, output, counts, root)
    })
}

#[inline]
pub(crate) fn scatter<'a>(
    group: &Group,
    input: Tensor<'a>,
    output: TensorMut<'a>,
    root: usize,
) -> Call<'a> {
    let signature = Signature::new(Method::Scatter).of(output.len(), output.dtype()).rooted(root);
    let input = if group.rank == root { input } else { absent(output.dtype()).into() };
    uniform(
        signature,
        Operands { root, ..Operands::new(input, output) },
        |group, Operands { input, output, root, .. }| {
            let len = output.len();
            if group.rank == root {
                check_len("output", len, share("input", input.len(), group)?)?;
            }
            even(group, Collective::Scatter, input, output, len)?.rooted(root)
        },
    )
}

pub(crate) fn scatter_uneven<'a>(
    group: &Group,
    input: Tensor<'a>,
    counts: &[usize],
    output: TensorMut<'a>,
    root: usize,
) -> Call<'a> {
    call(Signature::new(Method::ScatterUneven).of(0, output.dtype()).rooted(root), || {
        scatter_blocks(group, input, counts, output, root)
    })
}

#[inline]
pub(crate) fn all_to_all<'a>(_: &Group, input: Tensor<'a>, output: TensorMut<'a>) -> Call<'a> {
    let signature = Signature::new(Method::AllToAll).of(input.len(), input.dtype());
    uniform(signature, Operands::new(input, output), |group, Operands { input, output, .. }| {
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

/// The stage of an uneven gather. Only the root's `output` and `counts` are used.
pub(super) fn gather_blocks<'a>(
    group: &Group,
    input: Tensor<'a>,
    output: TensorMut<'a>,
    counts: &[usize],
    root: usize,
) -> Checked<Stage<'a>> {
    if group.rank == root {
        return gathering(group, Collective::Gather, input, output, counts)?.rooted(root);
    }
    let output = (absent(input.dtype()), Blocks::uneven(&[]));
    Stage::new(group, Collective::Gather, (input, Blocks::uneven(&[input.len()])), output)?
        .rooted(root)
}

/// The stage of an uneven scatter. Only the root's `input` and `counts` are used.
pub(super) fn scatter_blocks<'a>(
    group: &Group,
    input: Tensor<'a>,
    counts: &[usize],
    output: TensorMut<'a>,
    root: usize,
) -> Checked<Stage<'a>> {
    let input = if group.rank == root {
        let blocks = cut("input", input.len(), counts, group)?;
        check_len("output", output.len(), counts[root])?;
        (input, blocks)
    } else {
        (absent(output.dtype()).into(), Blocks::uneven(&[]))
    };
    let own = Blocks::uneven(&[output.len()]);
    Stage::new(group, Collective::Scatter, input, (output, own))?.rooted(root)
}
