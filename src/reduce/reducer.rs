//! A reduction bound to a dtype and a number of ranks: all the arithmetic of one call.

use std::ptr;

use super::cpu::InstructionSet;
use super::custom::{Custom, copy};
use super::reduction::Kind;
use super::{Kernel, ReduceOp, Reduction, table};
use crate::DType;

/// A result is `finish` of the combination of each rank's `load`. Where the accumulator is the
/// tensor's type, `load` matters only if it is staged, and `finish` only if it is finished.
///
/// The unsafe methods ask what a [`Kernel`] does of their pointers.
#[derive(Debug, Clone)]
pub(crate) struct Reducer {
    cpu: InstructionSet,
    dtype: DType,
    accumulator: DType,
    combiner: Combiner,
    factor: Option<f64>,
    ranks: usize,
}

#[derive(Debug, Clone)]
enum Combiner {
    BuiltIn(ReduceOp, Kernel),
    Custom(Custom),
}

impl Reducer {
    /// With `widen`, floats accumulate in a wider type, unless the function is a user's. The error
    /// is the reason to refuse the call.
    // Inlined so that it is built in place: moving it just after writing it stalls the CPU.
    #[inline(always)]
    pub(crate) fn new(
        dtype: DType,
        reduction: Reduction,
        ranks: usize,
        widen: bool,
    ) -> Result<Self, String> {
        Self::on(InstructionSet::best(), dtype, reduction, ranks, widen)
    }

    #[inline(always)]
    pub(super) fn on(
        cpu: InstructionSet,
        dtype: DType,
        reduction: Reduction,
        ranks: usize,
        widen: bool,
    ) -> Result<Self, String> {
        let code = reduction.code();
        let (op, factor) = match reduction.kind {
            Kind::BuiltIn(op) => (op, None),
            Kind::PremultipliedSum(factor) if dtype.is_float() => (ReduceOp::Sum, Some(factor)),
            Kind::PremultipliedSum(_) => return Err(refusal(code, "floats", dtype)),
            Kind::Custom(custom) if custom.dtype() == dtype => {
                let combiner = Combiner::Custom(custom);
                return Ok(Self { cpu, dtype, accumulator: dtype, combiner, factor: None, ranks });
            }
            Kind::Custom(custom) => return Err(refusal(code, custom.dtype().name(), dtype)),
        };
        let widen = widen || averages_in_f32(dtype, op);
        let accumulator = if widen { table::wider(dtype) } else { dtype };
        let Some(kernel) = table::combine(cpu, accumulator, op) else {
            let takes = if dtype.is_float() { "integers and bool" } else { "numbers" };
            return Err(refusal(code, takes, dtype));
        };
        let combiner = Combiner::BuiltIn(op, kernel);
        Ok(Self { cpu, dtype, accumulator, combiner, factor, ranks })
    }

    /// The type of partial results.
    #[inline]
    pub(crate) fn accumulator(&self) -> DType {
        self.accumulator
    }

    /// Whether the reduction is wrong unless it all runs between `load` and `finish`.
    #[inline]
    pub(crate) fn is_staged(&self) -> bool {
        self.factor.is_some() || self.op().is_some_and(|op| averages_in_f32(self.dtype, op))
    }

    /// Whether `load` applies a factor, which only this rank knows.
    pub(crate) fn has_factor(&self) -> bool {
        self.factor.is_some()
    }

    /// Whether the reduction is wrong without `finish`.
    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        self.factor.is_some() || self.op() == Some(ReduceOp::Average)
    }

    /// Accumulator ⊕ accumulator, unless that is a user's function.
    #[inline]
    pub(crate) fn kernel(&self) -> Option<Kernel> {
        match self.combiner {
            Combiner::BuiltIn(_, kernel) => Some(kernel),
            Combiner::Custom(_) => None,
        }
    }

    #[inline]
    pub(crate) fn function(&self) -> Option<&Custom> {
        if let Combiner::Custom(function) = &self.combiner { Some(function) } else { None }
    }

    /// Accumulator ⊕ accumulator, for a reduction that has a kernel.
    #[inline]
    pub(crate) unsafe fn combine(
        &self,
        into: *mut u8,
        left: *const u8,
        right: *const u8,
        count: usize,
    ) {
        let kernel = self.kernel().expect("a user's function runs as an `Invocation`");
        // SAFETY: the caller's promise.
        unsafe { kernel(into, left, right, count) }
    }

    /// Accumulator ⊕ tensor element. It applies no factor.
    pub(crate) unsafe fn accumulate(
        &self,
        into: *mut u8,
        left: *const u8,
        right: *const u8,
        count: usize,
    ) {
        let widened = self.op().filter(|_| self.accumulator != self.dtype);
        // SAFETY: the caller's promise.
        unsafe {
            match widened.and_then(|op| table::accumulate(self.cpu, self.dtype, op)) {
                Some(kernel) => kernel(into, left, right, count),
                None => self.combine(into, left, right, count),
            }
        }
    }

    /// Turns tensor elements into accumulators, times the factor if there is one.
    pub(crate) unsafe fn load(&self, into: *mut u8, from: *const u8, count: usize) {
        let Self { cpu, dtype, accumulator, .. } = *self;
        // SAFETY: the caller's promise, and `multiply` reads one `f64` on its left.
        unsafe {
            if let Some(factor) = &self.factor {
                let factor = ptr::from_ref(factor).cast();
                table::multiply(cpu, dtype, accumulator)(into, factor, from, count);
            } else if accumulator != dtype {
                table::widen(cpu, dtype)(into, ptr::null(), from, count);
            } else {
                copy(dtype, into, from, count);
            }
        }
    }

    /// Turns accumulators into tensor elements, divided by the ranks for an average.
    pub(crate) unsafe fn finish(&self, into: *mut u8, from: *const u8, count: usize) {
        let Self { cpu, dtype, accumulator, .. } = *self;
        // SAFETY: the caller's promise, and `divide` reads one `usize` on its left.
        unsafe {
            if self.op() == Some(ReduceOp::Average) {
                let ranks = ptr::from_ref(&self.ranks).cast();
                table::divide(cpu, dtype, accumulator)(into, ranks, from, count);
            } else if accumulator != dtype {
                table::narrow(cpu, dtype)(into, ptr::null(), from, count);
            } else {
                copy(dtype, into, from, count);
            }
        }
    }

    #[inline]
    fn op(&self) -> Option<ReduceOp> {
        match self.combiner {
            Combiner::BuiltIn(op, _) => Some(op),
            Combiner::Custom(_) => None,
        }
    }
}

/// In these types a sum overflows long before its average would.
#[inline]
fn averages_in_f32(dtype: DType, op: ReduceOp) -> bool {
    op == ReduceOp::Average && matches!(dtype, DType::F16 | DType::F8E4M3 | DType::F8E5M2)
}

#[cold]
fn refusal(reduction: u8, takes: &str, dtype: DType) -> String {
    format!("the reduction ({}) takes {takes}, not {dtype}", Reduction::name_of(reduction))
}
