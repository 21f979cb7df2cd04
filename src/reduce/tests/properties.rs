//! Random elements, lengths, alignments and floating-point modes.

use std::ptr;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Buffer, MODES, in_mode, instruction_sets, oracle, register};
use crate::reduce::{Kernel, NORMALISE_BOOLS, Reducer, wire};
use crate::{DType, ReduceOp, Reduction};

#[derive(Debug, Clone)]
struct Case {
    /// Each gives a left and a right element of any dtype.
    seeds: Vec<[u64; 2]>,
    misalignment: usize,
    mode: register::Bits,
}

fn cases() -> impl Strategy<Value = Case> {
    (prop::collection::vec(any::<[u64; 2]>(), 0..100), 0..32usize, prop::sample::select(MODES))
        .prop_map(|(seeds, misalignment, mode)| Case { seeds, misalignment, mode })
}

/// Random bits rarely are special, or near enough to each other to round, so this favours both.
pub(super) fn element(dtype: DType, seed: u64) -> u64 {
    let (style, sign) = (seed % 8, oracle::sign_bit(dtype) * (seed >> 3 & 1));
    let noise = oracle::truncate(dtype, seed.rotate_right(8));
    let magnitude = match (style, dtype.is_float()) {
        (0, _) => 0,
        (1, _) => noise % 4,
        (2, false) => oracle::sign_bit(dtype) - 1,
        (2, true) => oracle::largest_and_nan(dtype).0 + noise % 2,
        (3, true) => oracle::largest_and_nan(dtype).1 | (noise % 8),
        (4 | 5, true) => oracle::round(dtype, (seed >> 11) as f64 / (1u64 << 50) as f64),
        _ => noise,
    };
    sign | magnitude
}

impl Case {
    fn side(&self, side: usize, dtype: DType) -> Vec<u64> {
        self.seeds.iter().map(|seeds| element(dtype, seeds[side])).collect()
    }

    /// Checks `kernel` out of place, and in place on each operand that has the result's type.
    fn check(
        &self,
        what: &dyn std::fmt::Debug,
        [into_type, left_type, right_type]: [DType; 3],
        kernel: impl Fn(*mut u8, *const u8, *const u8, usize),
        expect: impl Fn(u64, u64) -> u64,
    ) {
        let (left, right) = (self.side(0, left_type), self.side(1, right_type));
        let expected: Vec<_> = left.iter().zip(&right).map(|(&l, &r)| expect(l, r)).collect();
        for into in 0..3 {
            let mut buffers = [
                Buffer::new(left_type, &left),
                Buffer::misaligned(right_type, &right, self.misalignment),
                Buffer::blank(into_type, left.len()),
            ];
            if buffers[into].dtype != into_type {
                continue;
            }
            let pointers = buffers.each_mut().map(Buffer::pointer);
            in_mode(self.mode, || kernel(pointers[into], pointers[0], pointers[1], left.len()));
            assert_eq!(buffers[into].elements(), expected, "{what:?} into operand {into}");
            assert!(into == 0 || buffers[0].elements() == left, "{what:?} changed its left");
            assert!(into == 1 || buffers[1].elements() == right, "{what:?} changed its right");
        }
    }

    fn check_kernel(&self, kernel: Kernel, types: [DType; 3], expect: impl Fn(u64, u64) -> u64) {
        // SAFETY: `check` lends buffers of these types.
        let kernel = |into, left, right, count| unsafe { kernel(into, left, right, count) };
        self.check(&types, types, kernel, expect);
    }

    fn check_load(&self, reducer: &Reducer, dtype: DType, expect: impl Fn(u64) -> u64) {
        // SAFETY: `check` lends buffers of these types.
        let load = |into, _, from, count| unsafe { reducer.load(into, from, count) };
        self.check(reducer, [reducer.accumulator(), dtype, dtype], load, |_, from| expect(from));
    }
}

/// Every reducer that `reduction` has, with its dtype.
fn reducers(reduction: impl Into<Reduction>, ranks: usize) -> Vec<(DType, Reducer)> {
    let (reduction, mut reducers) = (reduction.into(), Vec::new());
    for cpu in instruction_sets() {
        for &dtype in DType::ALL {
            for widen in [false, true] {
                let reducer = Reducer::on(cpu, dtype, reduction.clone(), ranks, widen);
                reducers.extend(reducer.map(|reducer| (dtype, reducer)));
            }
        }
    }
    assert!(!reducers.is_empty());
    reducers
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn combining_matches_the_oracle(case in cases()) {
        for &op in ReduceOp::ALL {
            for (dtype, reducer) in reducers(op, 2) {
                let wide = reducer.accumulator();
                case.check_kernel(reducer.kernel().unwrap(), [wide; 3], |left, right| {
                    oracle::combine(op, wide, left, wide, right)
                });
                // SAFETY: `check` lends buffers of these types.
                let accumulate = |into, left, right, count| unsafe {
                    reducer.accumulate(into, left, right, count);
                };
                case.check(&reducer, [wide, wide, dtype], accumulate, |left, right| {
                    oracle::combine(op, wide, left, dtype, right)
                });
            }
        }
    }

    #[test]
    fn loading_and_finishing_match_the_oracle(
        case in cases(),
        ranks in prop_oneof![1..10usize, 1..100_000usize],
    ) {
        for op in [ReduceOp::Sum, ReduceOp::Average] {
            for (dtype, reducer) in reducers(op, ranks) {
                let wide = reducer.accumulator();
                case.check_load(&reducer, dtype, |from| oracle::convert(wide, dtype, from));
                // SAFETY: `check` lends buffers of these types.
                let finish = |into, _, from, count| unsafe { reducer.finish(into, from, count) };
                case.check(&reducer, [dtype, wide, wide], finish, |_, from| match op {
                    ReduceOp::Average => oracle::divide(dtype, wide, from, ranks),
                    _ => oracle::convert(dtype, wide, from),
                });
            }
        }
    }

    #[test]
    fn premultiplying_matches_the_oracle(case in cases(), factor in -4.0..4.0) {
        for (dtype, reducer) in reducers(Reduction::premultiplied_sum(factor), 2) {
            let wide = reducer.accumulator();
            case.check_load(&reducer, dtype, |from| oracle::multiply(wide, dtype, from, factor));
        }
    }

    #[test]
    fn the_wire_kernels_match_the_oracle(case in cases()) {
        use DType::{BF16, F32};
        use wire::bf16::{add_widened, narrow, round, widen};
        let kernels = instruction_sets()
            .map(|cpu| [narrow, widen, add_widened, round].map(|of| of(cpu)));
        let codec = wire::BF16;
        let chosen = [codec.encode, codec.decode, codec.decode_and_add, wire::ROUND_TO_BF16];
        let narrowed = |bits| oracle::round_finite(BF16, oracle::value(F32, bits));
        for [narrow, widen, add_widened, round] in kernels.into_iter().chain([chosen]) {
            case.check_kernel(narrow, [BF16, F32, F32], |_, right| narrowed(right));
            case.check_kernel(widen, [F32, F32, BF16], |_, right| oracle::convert(F32, BF16, right));
            case.check_kernel(round, [F32; 3], |_, right| narrowed(right) << 16);
            case.check_kernel(add_widened, [F32, F32, BF16], |left, right| {
                oracle::combine(ReduceOp::Sum, F32, left, BF16, right)
            });
        }
    }

    #[test]
    fn any_byte_but_zero_normalises_to_true(case in cases()) {
        // SAFETY: `check` lends buffers of these types, and the kernel ignores its left.
        let normalise = |into, _, right, count| unsafe {
            NORMALISE_BOOLS(into, ptr::null(), right, count);
        };
        case.check(&"normalise", [DType::Bool; 3], normalise, |_, byte| u64::from(byte != 0));
    }

    #[test]
    fn a_custom_function_gets_its_operands_in_order(mut case in cases(), copies in 1..8usize) {
        case.seeds = (0..copies as u32)
            .flat_map(|copy| case.seeds.iter().map(move |pair| pair.map(|s| s.rotate_left(copy))))
            .collect();
        let difference = Reduction::custom::<u32>(|left, right| {
            left.iter_mut().zip(right).for_each(|(left, right)| *left = left.wrapping_sub(*right));
        });
        let only_left = Reduction::custom::<bool>(|left, right| {
            left.iter_mut().zip(right).for_each(|(left, right)| *left &= !*right);
        });
        for (dtype, reducer) in reducers(difference, 2).into_iter().chain(reducers(only_left, 2)) {
            // SAFETY: `check` lends buffers of these types.
            let combine = |into, left, right, count| unsafe {
                reducer.function().unwrap().bind(into, left, right, count).run().unwrap();
            };
            case.check(&reducer, [dtype; 3], combine, |left, right| match dtype {
                DType::Bool => u64::from(left != 0 && right == 0),
                _ => oracle::truncate(dtype, left.wrapping_sub(right)),
            });
        }
    }
}
