//! A stage: the two tensors that one schedule works on, and how it combines their elements.

use allfold_transport::engine::Label;

use super::group::Group;
use super::signature::MAX_RECORD_LEN;
use crate::algorithm::{Blocks, Collective, ReduceMode, Shape};
use crate::error::out_of_range;
use crate::reduce::{Custom, Reducer};
use crate::{DType, Precision, Reduction, Tensor, TensorMut};

/// One schedule's run over a pair of tensors.
pub(crate) struct Stage<'a> {
    pub shape: Shape,
    pub dtype: DType,
    /// How many elements of `dtype` the shape counts as one.
    pub record_len: usize,
    pub reducer: Option<Reducer>,
    /// Empty where the shape has none.
    pub input: Tensor<'a>,
    pub output: TensorMut<'a>,
    pub plan_key: Option<PlanKey>,
}

/// All that a uniform call's stage depends on, but for the group and the tensors' addresses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PlanKey {
    pub(super) in_place: bool,
    pub(super) label: Label,
    pub(super) lengths: (usize, usize),
    pub(super) dtypes: (DType, DType),
}

/// A call in which one stage depends on the last: lengths before bytes, or one bucket at a time.
pub(crate) trait Stages: Send {
    /// The next stage, now that the last has finished. An error ends the group.
    fn next(&mut self) -> Result<Option<Stage<'_>>, String>;

    /// The user's reduction function, if the stages have one.
    fn function(&self) -> Option<&Custom> {
        None
    }
}

impl<'a> Stage<'a> {
    /// A stage from `input` to `output`, each with its layout.
    pub fn new(
        group: &Group,
        collective: Collective,
        (input, input_blocks): (Tensor<'a>, Blocks),
        (output, output_blocks): (TensorMut<'a>, Blocks),
    ) -> Result<Self, String> {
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
    pub fn in_place(
        group: &Group,
        collective: Collective,
        data: TensorMut<'a>,
        len: usize,
    ) -> Result<Self, String> {
        let input = (Tensor::from_bytes(&[], data.dtype()), Blocks::Even(len));
        let mut stage = Self::new(group, collective, input, (data, Blocks::Even(len)))?;
        stage.shape.in_place = true;
        Ok(stage)
    }

    pub fn rooted(mut self, root: usize) -> Result<Self, String> {
        check_root(root, self.shape.size)?;
        self.shape.root = root;
        Ok(self)
    }

    /// Makes it a reduction, and decides how its terms travel and are combined.
    pub fn by(mut self, group: &Group, reduction: Reduction) -> Result<Self, String> {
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

    /// Forgets the borrow.
    ///
    /// # Safety
    ///
    /// The stage is not used once the borrow has ended.
    #[inline]
    pub(super) unsafe fn unbound(self) -> Stage<'static> {
        // SAFETY: only a lifetime changes.
        unsafe { std::mem::transmute::<Stage<'_>, Stage<'static>>(self) }
    }
}

#[inline]
pub(crate) fn check_root(root: usize, size: usize) -> Result<(), String> {
    if root < size { Ok(()) } else { Err(out_of_range("root", root, size)) }
}

/// A layout, counted in records of `len` elements.
pub(crate) fn in_records(blocks: &Blocks, len: usize) -> Result<Blocks, String> {
    if !(1..=MAX_RECORD_LEN).contains(&len) {
        return Err(format!("a record must have from 1 to {MAX_RECORD_LEN} elements"));
    }
    blocks.in_units_of(len).map_err(|count| {
        format!("{count} elements are not a whole number of records, which have {len} each")
    })
}
