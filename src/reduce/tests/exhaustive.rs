//! The small floats, value by value.

use super::{Buffer, instruction_sets, oracle};
use crate::reduce::Reducer;
use crate::{DType, ReduceOp};

const ARITHMETIC: [ReduceOp; 5] =
    [ReduceOp::Sum, ReduceOp::Product, ReduceOp::Min, ReduceOp::Max, ReduceOp::Average];

/// Checks the whole reduction of two ranks' elements against the exact result, rounded once.
fn check_two_ranks(dtype: DType, left: &[u64], right: &[u64]) {
    let count = left.len();
    for op in ARITHMETIC {
        let expect = |(&left, &right)| match op {
            ReduceOp::Average => {
                let sum = oracle::value(dtype, left) + oracle::value(dtype, right);
                let overflows = dtype == DType::BF16
                    && oracle::value(dtype, oracle::round(dtype, sum)).is_infinite();
                oracle::round(dtype, if overflows { sum } else { sum / 2.0 })
            }
            _ => oracle::combine(op, dtype, left, dtype, right),
        };
        let expected: Vec<_> = left.iter().zip(right).map(expect).collect();
        for cpu in instruction_sets() {
            let reducer = Reducer::on(cpu, dtype, op.into(), 2, false).unwrap();
            let mut tensors = [left, right].map(|elements| Buffer::new(dtype, elements));
            let mut partial = Buffer::blank(reducer.accumulator(), count);
            let ([left, right], partial) =
                (tensors.each_mut().map(Buffer::pointer), partial.pointer());
            // SAFETY: each buffer has `count` elements of the type that it is used as.
            unsafe {
                reducer.load(partial, left, count);
                reducer.accumulate(partial, partial, right, count);
                reducer.finish(left, partial, count);
            }
            let wrong = tensors[0].elements().iter().zip(&expected).position(|(a, b)| a != b);
            assert_eq!(wrong, None, "{dtype} {op} on {cpu:?}");
        }
    }
}

#[test]
fn every_pair_of_8_bit_floats_is_correctly_rounded() {
    let (left, right): (Vec<_>, Vec<_>) = (0..1 << 16).map(|pair| (pair >> 8, pair & 0xff)).unzip();
    check_two_ranks(DType::F8E4M3, &left, &right);
    check_two_ranks(DType::F8E5M2, &left, &right);
}

#[test]
fn every_16_bit_float_is_correctly_rounded_with_near_and_far_partners() {
    let left: Vec<u64> = (0..1 << 16).collect();
    for dtype in [DType::F16, DType::BF16] {
        for (stride, offset) in [(1, 1), (1, 0x8103), (40_503, 7)] {
            let right: Vec<_> = left.iter().map(|bits| (bits * stride + offset) & 0xffff).collect();
            check_two_ranks(dtype, &left, &right);
        }
    }
}

#[test]
fn narrowing_is_right_at_and_beside_every_halfway_point() {
    for dtype in [DType::F16, DType::BF16, DType::F8E4M3, DType::F8E5M2] {
        let value = |bits| oracle::value(dtype, bits);
        let wide: Vec<u64> = (1..=oracle::largest_and_nan(dtype).0)
            .flat_map(|bits| {
                [-0.5, 0.5].map(|by| value(bits) + by * (value(bits) - value(bits - 1)))
            })
            .map(|halfway| oracle::round(DType::F32, halfway))
            .flat_map(|bits| [bits - 1, bits, bits + 1, bits | 1 << 31])
            .collect();
        let expected: Vec<_> =
            wide.iter().map(|&bits| oracle::convert(dtype, DType::F32, bits)).collect();
        for cpu in instruction_sets() {
            let reducer = Reducer::on(cpu, dtype, ReduceOp::Sum.into(), 2, true).unwrap();
            let mut from = Buffer::new(DType::F32, &wide);
            let mut into = Buffer::blank(dtype, wide.len());
            // SAFETY: both buffers have that many elements.
            unsafe { reducer.finish(into.pointer(), from.pointer(), wide.len()) };
            assert!(into.elements() == expected, "{dtype} on {cpu:?}");
        }
    }
}
