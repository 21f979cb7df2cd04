//! The operations that MPI defines.

use std::num::Wrapping;
use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Sub};

use allfold::{DType, ReduceOp, bf16, f16};

use crate::constants::*;
use crate::datatype::{Element, Scalar};
use crate::long_double::{F80, F128};

pub fn name(op: Handle) -> &'static str {
    let names = "MAX MIN SUM PROD LAND BAND LOR BOR LXOR BXOR MINLOC MAXLOC REPLACE NO_OP";
    names.split(' ').nth((op - MAX) as usize).expect("it is predefined")
}

/// allfold's own kernel for `op`, if it has one.
#[inline(always)]
pub fn native(op: Handle, element: Element) -> Option<(ReduceOp, DType)> {
    let (op, scalar) = match (op, element) {
        (SUM, Element::Number(scalar) | Element::Complex(scalar)) => (ReduceOp::Sum, scalar),
        (PROD, Element::Number(scalar)) => (ReduceOp::Product, scalar),
        (MIN, Element::Number(scalar)) => (ReduceOp::Min, scalar),
        (MAX, Element::Number(scalar)) => (ReduceOp::Max, scalar),
        // C's `bool` is 0 or 1.
        (BAND, Element::Number(scalar)) | (LAND, Element::Logical(scalar @ Scalar::U8)) => {
            (ReduceOp::BitAnd, scalar)
        }
        (BOR, Element::Number(scalar)) | (LOR, Element::Logical(scalar @ Scalar::U8)) => {
            (ReduceOp::BitOr, scalar)
        }
        (BXOR, Element::Number(scalar)) | (LXOR, Element::Logical(scalar @ Scalar::U8)) => {
            (ReduceOp::BitXor, scalar)
        }
        _ => return None,
    };
    let dtype = match scalar {
        Scalar::I8 => DType::I8,
        Scalar::I16 => DType::I16,
        Scalar::I32 => DType::I32,
        Scalar::I64 => DType::I64,
        Scalar::U8 => DType::U8,
        Scalar::U16 => DType::U16,
        Scalar::U32 => DType::U32,
        Scalar::U64 => DType::U64,
        Scalar::F16 => DType::F16,
        Scalar::BF16 => DType::BF16,
        Scalar::F32 => DType::F32,
        Scalar::F64 => DType::F64,
        Scalar::I128 | Scalar::F80 | Scalar::F128 => return None,
    };
    let is_bitwise = matches!(op, ReduceOp::BitAnd | ReduceOp::BitOr | ReduceOp::BitXor);
    (!(is_bitwise && dtype.is_float())).then_some((op, dtype))
}

/// Sets the packed elements in `left` to `left ⊕ right`. Returns whether `op` is defined for them.
pub fn combine(op: Handle, element: Element, left: &mut [u8], right: &[u8]) -> bool {
    let operands = Operands { op, left, right };
    match element {
        Element::Logical(_) if !matches!(op, LAND | LOR | LXOR) => false,
        Element::Number(scalar) | Element::Logical(scalar) => match scalar {
            Scalar::I8 => operands.integers(Wrapping(1i8)),
            Scalar::I16 => operands.integers(Wrapping(1i16)),
            Scalar::I32 => operands.integers(Wrapping(1i32)),
            Scalar::I64 => operands.integers(Wrapping(1i64)),
            Scalar::I128 => operands.integers(Wrapping(1i128)),
            Scalar::U8 => operands.integers(Wrapping(1u8)),
            Scalar::U16 => operands.integers(Wrapping(1u16)),
            Scalar::U32 => operands.integers(Wrapping(1u32)),
            Scalar::U64 => operands.integers(Wrapping(1u64)),
            Scalar::F16 => operands.numbers::<f16>(),
            Scalar::BF16 => operands.numbers::<bf16>(),
            Scalar::F32 => operands.numbers::<f32>(),
            Scalar::F64 => operands.numbers::<f64>(),
            Scalar::F80 => operands.numbers::<F80>(),
            Scalar::F128 => operands.numbers::<F128>(),
        },
        Element::Complex(Scalar::F16) => operands.complex::<f16>(),
        Element::Complex(Scalar::F32) => operands.complex::<f32>(),
        Element::Complex(Scalar::F64) => operands.complex::<f64>(),
        Element::Complex(Scalar::F80) => operands.complex::<F80>(),
        Element::Complex(Scalar::F128) => operands.complex::<F128>(),
        Element::Pair(Scalar::I16, Scalar::I32) => operands.pairs::<i16, i32>(),
        Element::Pair(Scalar::I32, Scalar::I32) => operands.pairs::<i32, i32>(),
        Element::Pair(Scalar::I64, Scalar::I32) => operands.pairs::<i64, i32>(),
        Element::Pair(Scalar::F32, Scalar::I32) => operands.pairs::<f32, i32>(),
        Element::Pair(Scalar::F64, Scalar::I32) => operands.pairs::<f64, i32>(),
        Element::Pair(Scalar::F80, Scalar::I32) => operands.pairs::<F80, i32>(),
        Element::Pair(Scalar::F128, Scalar::I32) => operands.pairs::<F128, i32>(),
        Element::Pair(Scalar::F32, Scalar::F32) => operands.pairs::<f32, f32>(),
        Element::Pair(Scalar::F64, Scalar::F64) => operands.pairs::<f64, f64>(),
        Element::Complex(_) | Element::Pair(..) => false,
    }
}

/// A type for which any bits are a value.
trait Number: Copy + PartialOrd + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> {}

impl<T: Copy + PartialOrd + Add<Output = T> + Sub<Output = T> + Mul<Output = T>> Number for T {}

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Pair<V: Copy, I: Copy>(V, I);

struct Operands<'a> {
    op: Handle,
    left: &'a mut [u8],
    right: &'a [u8],
}

/// Whether `value` is less than `other`, or with `is_max` greater. A NaN wins, as in allfold's kernels.
fn wins<T: Number>(value: T, other: T, is_max: bool) -> bool {
    value.partial_cmp(&value).is_none() || if is_max { value > other } else { value < other }
}

impl Operands<'_> {
    fn each<T: Copy>(self, function: impl Fn(T, T) -> T) -> bool {
        let size = size_of::<T>();
        for (left, right) in self.left.chunks_exact_mut(size).zip(self.right.chunks_exact(size)) {
            let (left, right) = (left.as_mut_ptr().cast::<T>(), right.as_ptr().cast::<T>());
            // SAFETY: each has the bytes of a `T`, which is made of numbers with no padding.
            unsafe {
                left.write_unaligned(function(left.read_unaligned(), right.read_unaligned()))
            };
        }
        true
    }

    fn numbers<T: Number>(self) -> bool {
        match self.op {
            SUM => self.each(T::add),
            PROD => self.each(T::mul),
            op @ (MIN | MAX) => self.each(|a: T, b| if wins(b, a, op == MAX) { b } else { a }),
            _ => false,
        }
    }

    fn integers<T>(self, one: T) -> bool
    where
        T: Number + Default + BitAnd<Output = T> + BitOr<Output = T> + BitXor<Output = T>,
    {
        let truth = |value: T| if value == T::default() { value } else { one };
        match self.op {
            BAND => self.each(T::bitand),
            BOR => self.each(T::bitor),
            BXOR => self.each(T::bitxor),
            LAND => self.each(|a, b| truth(a) & truth(b)),
            LOR => self.each(|a, b| truth(a) | truth(b)),
            LXOR => self.each(|a, b| truth(a) ^ truth(b)),
            _ => self.numbers::<T>(),
        }
    }

    fn complex<T: Number>(self) -> bool {
        match self.op {
            SUM => self.each(T::add),
            PROD => self.each(|[a, b]: [T; 2], [c, d]| [a * c - b * d, a * d + b * c]),
            _ => false,
        }
    }

    /// Of equal values, the one with the lower index wins.
    fn pairs<V: Number, I: Number>(self) -> bool {
        let op @ (MINLOC | MAXLOC) = self.op else { return false };
        self.each(|left @ Pair::<V, I>(a, i), right @ Pair(b, j)| {
            match (wins(a, b, op == MAXLOC), wins(b, a, op == MAXLOC)) {
                (true, false) => left,
                (false, true) => right,
                _ if i <= j => left,
                _ => right,
            }
        })
    }
}
