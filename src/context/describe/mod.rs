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
use crate::algorithm::{Blocks, Collective, ReduceMode, Shape};
use crate::error::out_of_range;
use crate::execute::{
    Call, Describe, Group, MAX_RECORD_LEN, Operands, Placement, Signature, Stage, UniformCall, Work,
};
use crate::reduce::Reducer;
use crate::{DType, Precision, ReduceOp, Reduction, Tensor, TensorMut};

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

impl<'a> Stage<'a> {
    /// A stage from `input` to `output`, each with its layout.
    fn new(
        group: &Group,
        collective: Collective,
        (input, input_blocks): (Tensor<'a>, Blocks),
        (output, output_blocks): (TensorMut<'a>, Blocks),
    ) -> Checked<Self> {
        input.check()?;
        output.check()?;
        let dtype = output.dtype();
        if input.dtype() != dtype {
            return Err(format!("the input is {}, but the output is {dtype}", input.dtype()));
        }
        let shape = Shape {
            collective,
            rank: group.rank,
            size: group.size(),
            root: 0,
            input: input_blocks,
            output: output_blocks,
            in_place: false,
            element_bytes: dtype.size(),
            mode: ReduceMode::default(),
        };
        Ok(Self { shape, dtype, record_len: 1, reducer: None, input, output, plan_key: None })
    }

    /// A stage whose input lies in its output, in blocks of `len`.
    fn in_place(
        group: &Group,
        collective: Collective,
        data: TensorMut<'a>,
        len: usize,
    ) -> Checked<Self> {
        let input = (absent(data.dtype()).into(), Blocks::Even(len));
        let mut stage = Self::new(group, collective, input, (data, Blocks::Even(len)))?;
        stage.shape.in_place = true;
        Ok(stage)
    }

    fn rooted(mut self, root: usize) -> Checked<Self> {
        check_root(root, self.shape.size)?;
        self.shape.root = root;
        Ok(self)
    }

    fn by(mut self, group: &Group, reduction: Reduction) -> Checked<Self> {
        let is_scan = matches!(self.shape.collective, Collective::Scan | Collective::ExclusiveScan);
        let precision = if is_scan { Precision::Fast } else { reduction.precision };
        // A scan's operands are always in the order of their ranks.
        let ordered = precision == Precision::Reproducible
            && reduction.depends_on_order(self.dtype)
            || !is_scan && !reduction.commutes();
        self.record_len = reduction.record_len();
        if self.record_len != 1 {
            // Each record is one element of the shape, so that no schedule can cut it.
            self.shape.input = in_records(&self.shape.input, self.record_len)?;
            self.shape.output = in_records(&self.shape.output, self.record_len)?;
        }
        let encodes = reduction.is_plain_sum() && group.hosts.has_tcp();
        let narrowed = precision == Precision::Bf16Wire && encodes && self.dtype == DType::F32;
        let quantised = precision == Precision::Int8Wire
            && encodes
            && matches!(self.dtype, DType::F32 | DType::BF16);
        // Quantised terms are added in `f32`.
        let widened = quantised && self.dtype == DType::BF16;
        let reducer = Reducer::new(self.dtype, reduction, self.shape.size, ordered || widened)?;
        // An ordered fold widens the terms where they arrive, unless they carry their rank's factor.
        let staged = if ordered { reducer.has_factor() } else { widened || reducer.is_staged() };
        let (finished, unfused) = (reducer.is_finished(), reducer.kernel().is_none());
        self.shape.mode = ReduceMode { staged, finished, unfused, ordered, narrowed, quantised };
        let travels_as = if staged { reducer.accumulator() } else { self.dtype };
        self.shape.element_bytes = travels_as.size() * self.record_len;
        self.reducer = Some(reducer);
        if self.dtype == DType::Bool && self.is_own_result() {
            self.output.reborrow().into_bytes().iter_mut().for_each(|byte| *byte = (*byte).min(1));
        }
        Ok(self)
    }

    /// Whether this rank's elements are its result where they lie, so that no kernel will see them.
    fn is_own_result(&self) -> bool {
        let Shape { collective, rank, size, in_place, .. } = self.shape;
        match collective {
            Collective::Scan => rank == 0,
            Collective::ExclusiveScan => false,
            _ => in_place && size == 1,
        }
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
fn check_root(root: usize, size: usize) -> Checked {
    if root < size { Ok(()) } else { Err(out_of_range("root", root, size)) }
}

#[inline]
fn check_len(side: &str, len: usize, expected: usize) -> Checked {
    if len == expected {
        Ok(())
    } else {
        Err(format!("the {side} has {len} elements, but should have {expected}"))
    }
}

/// A layout, counted in records of `len` elements.
fn in_records(blocks: &Blocks, len: usize) -> Checked<Blocks> {
    if !(1..=MAX_RECORD_LEN).contains(&len) {
        return Err(format!("a record must have from 1 to {MAX_RECORD_LEN} elements"));
    }
    blocks.in_units_of(len).map_err(|count| {
        format!("{count} elements are not a whole number of records, which have {len} each")
    })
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
