//! Checks a call's arguments, and describes it for the executor.

mod bytes;
mod many;
mod movement;
mod objects;
mod reductions;

pub(crate) use self::bytes::{all_gather_bytes, broadcast_bytes};
pub(crate) use self::many::all_reduce_many;
pub(crate) use self::movement::*;
pub(crate) use self::objects::move_objects;
pub use self::objects::{Objects, Route};
pub(crate) use self::reductions::*;
use crate::algorithm::{Blocks, Collective};
use crate::execute::{
    Call, Describe, Group, Operands, Placement, Signature, Stage, UniformCall, Work,
};
use crate::{DType, ReduceOp, Tensor, TensorMut};

/// A value, or the reason to refuse the call.
type Checked<T = ()> = Result<T, String>;

/// A call whose arguments `describe` checks when it must.
#[inline(always)]
fn uniform<'a>(signature: Signature, operands: Operands<'a>, describe: Describe) -> Call<'a> {
    Call::Uniform(UniformCall { signature, operands, describe })
}

fn call<'a>(signature: Signature, stage: impl FnOnce() -> Checked<Stage<'a>>) -> Call<'a> {
    Call::Collective(signature, Box::new(stage().map(Work::One)))
}

impl<'a> Operands<'a> {
    #[inline(always)]
    fn new(input: Tensor<'a>, output: TensorMut<'a>) -> Self {
        Self { input, output, op: ReduceOp::Sum.into(), root: 0, placement: Placement::OutOfPlace }
    }

    #[inline(always)]
    fn in_place(data: TensorMut<'a>) -> Self {
        Self { placement: Placement::InPlace, ..Self::new(absent(data.dtype()).into(), data) }
    }
}

/// A stage whose blocks all have `len` elements.
fn even<'a>(
    group: &Group,
    collective: Collective,
    input: Tensor<'a>,
    output: TensorMut<'a>,
    len: usize,
) -> Checked<Stage<'a>> {
    Stage::new(group, collective, (input, Blocks::Even(len)), (output, Blocks::Even(len)))
}

/// A stage that works on all of `data`, in place.
fn whole<'a>(group: &Group, collective: Collective, data: TensorMut<'a>) -> Checked<Stage<'a>> {
    let len = data.len();
    Stage::in_place(group, collective, data, len)
}

/// Stands for the side of a call that this rank does not have.
#[inline]
fn absent(dtype: DType) -> TensorMut<'static> {
    TensorMut::from_bytes(&mut [], dtype)
}

#[inline]
fn check_len(side: &str, len: usize, expected: usize) -> Checked {
    if len == expected {
        Ok(())
    } else {
        Err(format!("the {side} has {len} elements, but should have {expected}"))
    }
}

/// The length of each rank's block in a side of `len` elements.
#[inline]
fn share(side: &str, len: usize, group: &Group) -> Checked<usize> {
    let size = group.size();
    if len.is_multiple_of(size) {
        Ok(len / size)
    } else {
        Err(format!("the {side} has {len} elements, which do not divide among {size} ranks"))
    }
}

/// The layout of a side of `len` elements that is cut by `counts`.
fn cut(side: &str, len: usize, counts: &[usize], group: &Group) -> Checked<Blocks> {
    if counts.len() != group.size() {
        return Err(format!(
            "there are {} counts for the {side}, but {} ranks",
            counts.len(),
            group.size()
        ));
    }
    let total: u128 = counts.iter().map(|&count| count as u128).sum();
    if total != len as u128 {
        return Err(format!("the {side} has {len} elements, but its counts add up to {total}"));
    }
    Ok(Blocks::uneven(counts))
}
