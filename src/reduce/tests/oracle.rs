//! What each result should be, worked out slowly in `f64` and `i128`. Elements are bit patterns.

use crate::{DType, ReduceOp, bf16, f16};

pub fn sign_bit(dtype: DType) -> u64 {
    1 << (8 * dtype.size() - 1)
}

pub fn truncate(dtype: DType, bits: u64) -> u64 {
    bits & (u64::MAX >> (64 - 8 * dtype.size()))
}

/// The bits of a float's largest finite value, and of its canonical NaN.
pub fn largest_and_nan(dtype: DType) -> (u64, u64) {
    match dtype {
        DType::F64 => (f64::MAX.to_bits(), 0x7ff8 << 48),
        DType::F32 => (f32::MAX.to_bits().into(), 0x7fc0_0000),
        DType::F16 => (0x7bff, 0x7e00),
        DType::BF16 => (0x7f7f, 0x7fc0),
        DType::F8E4M3 => (0x7e, 0x7f),
        DType::F8E5M2 => (0x7b, 0x7f),
        _ => panic!("{dtype} is not a float"),
    }
}

pub fn value(dtype: DType, bits: u64) -> f64 {
    match dtype {
        DType::F64 => f64::from_bits(bits),
        DType::F32 => f32::from_bits(bits as u32).into(),
        DType::F16 => f16::from_bits(bits as u16).to_f64(),
        DType::BF16 => bf16::from_bits(bits as u16).to_f64(),
        DType::F8E5M2 => f16::from_bits((bits as u16) << 8).to_f64(),
        DType::F8E4M3 if bits >= 0x80 => -value(dtype, bits - 0x80),
        DType::F8E4M3 => match (bits / 8, bits % 8) {
            (15, 7) => f64::NAN,
            (0, fraction) => fraction as f64 / 512.0,
            (exponent, fraction) => ((8 + fraction) << exponent) as f64 / 1024.0,
        },
        _ => panic!("{dtype} is not a float"),
    }
}

/// The float nearest to `exact`.
pub fn round(dtype: DType, exact: f64) -> u64 {
    let (largest, nan) = largest_and_nan(dtype);
    let magnitude = match dtype {
        _ if exact.is_nan() => return nan,
        DType::F64 => return exact.to_bits(),
        DType::F32 => return (exact as f32).to_bits().into(),
        DType::F16 | DType::BF16 => nearest(dtype, exact.abs()),
        _ => nearest(dtype, exact.abs()).min(largest),
    };
    if exact.is_sign_negative() { magnitude + sign_bit(dtype) } else { magnitude }
}

/// As `round`, but a finite value stays finite.
pub fn round_finite(dtype: DType, exact: f64) -> u64 {
    let largest = value(dtype, largest_and_nan(dtype).0);
    round(dtype, if exact.is_finite() { exact.clamp(-largest, largest) } else { exact })
}

/// Searches the encodings, which ascend with their values. One past the largest means overflow.
fn nearest(dtype: DType, magnitude: f64) -> u64 {
    let (mut below, mut above) = (0, largest_and_nan(dtype).0 + 1);
    while above - below > 1 {
        let middle = (below + above) / 2;
        *(if value(dtype, middle) <= magnitude { &mut below } else { &mut above }) = middle;
    }
    let step = match value(dtype, above) - value(dtype, below) {
        step if step.is_finite() => step,
        _ => value(dtype, below) - value(dtype, below - 1),
    };
    let halfway = value(dtype, below) + step / 2.0;
    if magnitude < halfway || (magnitude == halfway && below % 2 == 0) { below } else { above }
}

fn integer(dtype: DType, bits: u64) -> i128 {
    let is_negative = dtype.name().starts_with('i') && bits >= sign_bit(dtype);
    i128::from(bits) - if is_negative { 2 * i128::from(sign_bit(dtype)) } else { 0 }
}

/// `left ⊕ right`, where `left` and the result are `accumulator`s.
pub fn combine(op: ReduceOp, accumulator: DType, left: u64, dtype: DType, right: u64) -> u64 {
    use ReduceOp::*;
    if dtype.is_float() {
        let (left, right) = (value(accumulator, left), value(dtype, right));
        let result = match op {
            _ if left.is_nan() || right.is_nan() => f64::NAN,
            Sum | Average => left + right,
            Product => left * right,
            Min => std::cmp::min_by(left, right, f64::total_cmp),
            Max => std::cmp::max_by(left, right, f64::total_cmp),
            _ => panic!("{op} is not for floats"),
        };
        round(accumulator, result)
    } else if dtype == DType::Bool {
        let trues = [left, right].iter().filter(|&&byte| byte != 0).count();
        u64::from(match op {
            Sum | Max | BitOr => trues > 0,
            Product | Min | BitAnd => trues == 2,
            BitXor => trues == 1,
            Average => panic!("{op} is not for bool"),
        })
    } else {
        let (left, right) = (integer(dtype, left), integer(dtype, right));
        let result = match op {
            Sum | Average => left + right,
            Product => left.wrapping_mul(right),
            Min => left.min(right),
            Max => left.max(right),
            BitAnd => left & right,
            BitOr => left | right,
            BitXor => left ^ right,
        };
        truncate(dtype, result as u64)
    }
}

pub fn convert(into: DType, from: DType, bits: u64) -> u64 {
    match from {
        DType::Bool => u64::from(bits != 0),
        _ if into == from => bits,
        _ => round(into, value(from, bits)),
    }
}

pub fn multiply(accumulator: DType, dtype: DType, bits: u64, factor: f64) -> u64 {
    if accumulator == DType::F64 {
        return round(accumulator, value(dtype, bits) * factor);
    }
    round(accumulator, (value(dtype, bits) as f32 * factor as f32).into())
}

pub fn divide(dtype: DType, accumulator: DType, bits: u64, ranks: usize) -> u64 {
    if !dtype.is_float() {
        return truncate(dtype, (integer(dtype, bits) / ranks as i128) as u64);
    }
    let quotient = value(accumulator, bits) / ranks as f64;
    let quotient = if accumulator == DType::F64 { quotient } else { f64::from(quotient as f32) };
    if dtype == DType::F16 { round_finite(dtype, quotient) } else { round(dtype, quotient) }
}
