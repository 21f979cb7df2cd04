//! Which kernel serves which dtype. A kernel is named as
//! `(number computed in, operator, into, left, right)`.

use super::cpu::InstructionSet;
use super::format::{Format, Ignored, Scalar, Truth, UnorderedBf16};
use super::operator::{And, Max, Min, Number, Operator, Or, Product, Quotient, Right};
use super::operator::{StayFinite, Sum, Xor};
use super::{Kernel, ReduceOp};
use crate::{DType, F8E4M3, F8E5M2, bf16, f16};

/// The type that `dtype` is reduced in when it must be rounded only once.
#[inline]
pub(super) fn wider(dtype: DType) -> DType {
    match dtype {
        DType::F32 => DType::F64,
        _ if dtype.is_float() && dtype.size() < size_of::<f32>() => DType::F32,
        _ => dtype,
    }
}

/// Evaluates `$body` with `$T` as a float that has a [`wider`] one, and `$W` as that.
macro_rules! with_wider {
    ($dtype:expr, $T:ident, $W:ident => $body:expr) => {
        with_wider!(@match $dtype, $T, $W, $body;
            F32 f32 f64, F16 f16 f32, BF16 bf16 f32, F8E4M3 F8E4M3 f32, F8E5M2 F8E5M2 f32)
    };
    (@match $dtype:expr, $T:ident, $W:ident, $body:expr; $($variant:ident $type:ident $wide:ident),*) => {
        match $dtype {
            $(DType::$variant => {
                type $T = $type;
                type $W = $wide;
                $body
            })*
            other => unreachable!("{other} has no wider type"),
        }
    };
}

/// `dtype ⊕ dtype`, if `op` means something for it. An average combines as a sum.
pub(super) fn combine(cpu: InstructionSet, dtype: DType, op: ReduceOp) -> Option<Kernel> {
    match dtype {
        DType::F32 => float::<f32, f32, f32>(cpu, op),
        DType::F64 => float::<f64, f64, f64>(cpu, op),
        DType::F16 => float::<f32, f16, f16>(cpu, op),
        DType::BF16 => float::<f32, UnorderedBf16, UnorderedBf16>(cpu, op),
        DType::F8E4M3 => float::<f32, F8E4M3, F8E4M3>(cpu, op),
        DType::F8E5M2 => float::<f32, F8E5M2, F8E5M2>(cpu, op),
        DType::I8 => Some(integer::<i8, u8>(cpu, op)),
        DType::I16 => Some(integer::<i16, u16>(cpu, op)),
        DType::I32 => Some(integer::<i32, u32>(cpu, op)),
        DType::I64 => Some(integer::<i64, u64>(cpu, op)),
        DType::U8 => Some(integer::<u8, u8>(cpu, op)),
        DType::U16 => Some(integer::<u16, u16>(cpu, op)),
        DType::U32 => Some(integer::<u32, u32>(cpu, op)),
        DType::U64 => Some(integer::<u64, u64>(cpu, op)),
        DType::Bool => boolean(cpu, op),
    }
}

/// `wider(dtype) ⊕ dtype`.
pub(super) fn accumulate(cpu: InstructionSet, dtype: DType, op: ReduceOp) -> Option<Kernel> {
    with_wider!(dtype, T, W => float::<W, W, T>(cpu, op))
}

fn float<W: Number, A: Format<W>, T: Format<W>>(cpu: InstructionSet, op: ReduceOp) -> Option<Kernel>
where
    Sum: Operator<W>,
    Product: Operator<W>,
    Min: Operator<W>,
    Max: Operator<W>,
{
    match op {
        ReduceOp::Sum | ReduceOp::Average => Some(cpu.kernel::<(W, Sum, A, A, T)>()),
        ReduceOp::Product => Some(cpu.kernel::<(W, Product, A, A, T)>()),
        ReduceOp::Min => Some(cpu.kernel::<(W, Min, A, A, T)>()),
        ReduceOp::Max => Some(cpu.kernel::<(W, Max, A, A, T)>()),
        ReduceOp::BitAnd | ReduceOp::BitOr | ReduceOp::BitXor => None,
    }
}

/// Only comparisons depend on the sign, so the rest share the kernels of `U`, the unsigned type.
fn integer<T: Number + Format<T>, U: Number + Format<U>>(
    cpu: InstructionSet,
    op: ReduceOp,
) -> Kernel
where
    Min: Operator<T>,
    Max: Operator<T>,
    Sum: Operator<U>,
    Product: Operator<U>,
    And: Operator<U>,
    Or: Operator<U>,
    Xor: Operator<U>,
{
    match op {
        ReduceOp::Min => cpu.kernel::<(T, Min, T, T, T)>(),
        ReduceOp::Max => cpu.kernel::<(T, Max, T, T, T)>(),
        ReduceOp::Sum | ReduceOp::Average => cpu.kernel::<(U, Sum, U, U, U)>(),
        ReduceOp::Product => cpu.kernel::<(U, Product, U, U, U)>(),
        ReduceOp::BitAnd => cpu.kernel::<(U, And, U, U, U)>(),
        ReduceOp::BitOr => cpu.kernel::<(U, Or, U, U, U)>(),
        ReduceOp::BitXor => cpu.kernel::<(U, Xor, U, U, U)>(),
    }
}

fn boolean(cpu: InstructionSet, op: ReduceOp) -> Option<Kernel> {
    type Logical<O> = (u8, O, Truth, Truth, Truth);
    match op {
        ReduceOp::Sum | ReduceOp::Max | ReduceOp::BitOr => Some(cpu.kernel::<Logical<Or>>()),
        ReduceOp::Product | ReduceOp::Min | ReduceOp::BitAnd => Some(cpu.kernel::<Logical<And>>()),
        ReduceOp::BitXor => Some(cpu.kernel::<Logical<Xor>>()),
        ReduceOp::Average => None,
    }
}

pub(super) fn normalise_bools(cpu: InstructionSet) -> Kernel {
    cpu.kernel::<(u8, Right, Truth, Ignored, Truth)>()
}

/// Converts `right` from `dtype` to `wider(dtype)`.
pub(super) fn widen(cpu: InstructionSet, dtype: DType) -> Kernel {
    with_wider!(dtype, T, W => cpu.kernel::<(W, Right, W, Ignored, T)>())
}

/// Converts `right` from `wider(dtype)` to `dtype`.
pub(super) fn narrow(cpu: InstructionSet, dtype: DType) -> Kernel {
    with_wider!(dtype, T, W => cpu.kernel::<(W, Right, T, Ignored, W)>())
}

/// Multiplies the floats of `right` by the `f64` at `left`, into `accumulator`s.
pub(super) fn multiply(cpu: InstructionSet, dtype: DType, accumulator: DType) -> Kernel {
    match dtype {
        _ if accumulator != dtype => {
            with_wider!(dtype, T, W => cpu.kernel::<(W, Product, W, Scalar<f64>, T)>())
        }
        DType::F32 => cpu.kernel::<(f32, Product, f32, Scalar<f64>, f32)>(),
        DType::F64 => cpu.kernel::<(f64, Product, f64, Scalar<f64>, f64)>(),
        _ => with_wider!(dtype, T, W => cpu.kernel::<(W, Product, T, Scalar<f64>, T)>()),
    }
}

/// Divides the `accumulator`s of `right` by the `usize` at `left`, into elements of `dtype`.
pub(super) fn divide(cpu: InstructionSet, dtype: DType, accumulator: DType) -> Kernel {
    type InPlace<W, T> = (W, Quotient, T, Scalar<usize>, T);
    // Over thousands of ranks, rounding can carry a mean of finite values past the largest.
    type F16Mean = StayFinite<Quotient, { f16::MAX.to_f32_const().to_bits() }>;
    match dtype {
        DType::F16 => cpu.kernel::<(f32, F16Mean, f16, Scalar<usize>, f32)>(),
        _ if accumulator != dtype => {
            with_wider!(dtype, T, W => cpu.kernel::<(W, Quotient, T, Scalar<usize>, W)>())
        }
        DType::F32 => cpu.kernel::<InPlace<f32, f32>>(),
        DType::F64 => cpu.kernel::<InPlace<f64, f64>>(),
        DType::BF16 => cpu.kernel::<InPlace<f32, UnorderedBf16>>(),
        DType::I8 => cpu.kernel::<InPlace<f64, i8>>(),
        DType::I16 => cpu.kernel::<InPlace<f64, i16>>(),
        DType::I32 => cpu.kernel::<InPlace<f64, i32>>(),
        DType::I64 => cpu.kernel::<InPlace<i64, i64>>(),
        DType::U8 => cpu.kernel::<InPlace<f64, u8>>(),
        DType::U16 => cpu.kernel::<InPlace<f64, u16>>(),
        DType::U32 => cpu.kernel::<InPlace<f64, u32>>(),
        DType::U64 => cpu.kernel::<InPlace<u64, u64>>(),
        DType::Bool | DType::F8E4M3 | DType::F8E5M2 => {
            unreachable!("{dtype} is never averaged in its own type")
        }
    }
}
