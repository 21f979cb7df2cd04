//! The 8-bit codec, against its format as read with `f64` arithmetic.

use std::ptr;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::properties::element;
use super::{Buffer, MODES, in_mode, instruction_sets, oracle, register};
use crate::DType::{F32, U8};
use crate::ReduceOp;
use crate::reduce::InstructionSet;
use crate::reduce::wire::{INT8, int8};

/// Blocks of every kind: with special values, of one magnitude, of subnormals, and of zeros.
fn numbers() -> impl Strategy<Value = Vec<u64>> {
    let run = (prop::collection::vec(any::<u64>(), 0..140), 0..4, -149..128).prop_map(
        |(seeds, kind, exponent)| {
            let scaled =
                |seed: u64, by| oracle::round(F32, seed as i64 as f64 * 2f64.powi(by - 63));
            let number = |seed| match kind {
                0 => element(F32, seed),
                1 => scaled(seed, exponent),
                2 => scaled(seed, -140),
                _ => 0,
            };
            seeds.into_iter().map(number).collect::<Vec<_>>()
        },
    );
    prop::collection::vec(run, 0..4).prop_map(|runs| runs.concat())
}

fn encode(cpu: InstructionSet, mode: register::Bits, numbers: &[u64], offset: usize) -> Vec<u64> {
    let mut from = Buffer::misaligned(F32, numbers, offset);
    let mut into = Buffer::blank(U8, INT8.encoded_len(numbers.len()));
    // SAFETY: each buffer holds this many elements in its form.
    in_mode(mode, || unsafe {
        int8::encode(cpu)(into.pointer(), ptr::null(), from.pointer(), numbers.len())
    });
    into.elements()
}

/// The numbers that `encoded` stands for, added in place to `left` if there is one.
fn decode(
    cpu: InstructionSet,
    mode: register::Bits,
    encoded: &[u64],
    left: Option<&[u64]>,
) -> Vec<u64> {
    let count = encoded.len() - 4 * encoded.len().div_ceil(68);
    let mut from = Buffer::misaligned(U8, encoded, 1);
    let (kernel, mut into) = match left {
        Some(left) => (int8::decode_and_add(cpu), Buffer::new(F32, left)),
        None => (int8::decode(cpu), Buffer::blank(F32, count)),
    };
    let target = into.pointer();
    // SAFETY: each buffer holds this many elements in its form.
    in_mode(mode, || unsafe { kernel(target, target, from.pointer(), count) });
    into.elements()
}

fn check_block(numbers: &[u64], encoded: &[u64], decoded: &[u64]) {
    let values = || numbers.iter().map(|&bits| oracle::value(F32, bits));
    let largest = values().filter(|it| it.is_finite()).map(f64::abs).fold(0.0, f64::max);
    let is_finite = values().all(f64::is_finite);
    let header = encoded[..4].iter().rfold(0, |bits, byte| bits << 8 | byte);
    assert_eq!(header, oracle::round(F32, if is_finite { largest } else { -largest }));

    let step = largest / if is_finite { 127.0 } else { 126.0 };
    for ((value, &code), &bits) in values().zip(&encoded[4..]).zip(decoded) {
        let (meant, got) = (f64::from(code as i8) * step, oracle::value(F32, bits));
        if value.is_nan() {
            assert_eq!((code as i8, bits), (-128, 0x7fc0_0000));
        } else if value.is_infinite() || value.abs() == largest || value == 0.0 {
            assert_eq!(got, value);
        } else {
            assert!((meant - value).abs() <= 0.5001 * step, "{meant} for {value}");
            let roundings = meant.abs() / 2f64.powi(22) + 2f64.powi(-150);
            assert!((got - meant).abs() <= roundings, "{got} for {meant}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn each_element_gets_the_nearest_level_on_every_cpu(
        numbers in numbers(),
        offset in 0..32usize,
        mode in prop::sample::select(MODES),
    ) {
        let encoded = encode(InstructionSet::Portable, register::DEFAULT, &numbers, 0);
        let decoded = decode(InstructionSet::Portable, register::DEFAULT, &encoded, None);
        assert_eq!(decoded.len(), numbers.len());
        for ((numbers, encoded), decoded) in
            numbers.chunks(64).zip(encoded.chunks(68)).zip(decoded.chunks(64))
        {
            check_block(numbers, encoded, decoded);
        }
        let left: Vec<_> = numbers.iter().rev().copied().collect();
        let add = |(&left, &right)| oracle::combine(ReduceOp::Sum, F32, left, F32, right);
        let sums: Vec<_> = left.iter().zip(&decoded).map(add).collect();
        for cpu in instruction_sets() {
            assert_eq!(encode(cpu, mode, &numbers, offset), encoded);
            assert_eq!(decode(cpu, mode, &encoded, None), decoded);
            assert_eq!(decode(cpu, mode, &encoded, Some(&left)), sums);
        }
    }

    #[test]
    fn any_bytes_decode_alike_on_every_cpu(bytes in prop::collection::vec(0..256u64, 3 * 68 + 9)) {
        let [portable, best] = instruction_sets().map(|cpu| decode(cpu, register::DEFAULT, &bytes, None));
        assert_eq!(portable, best);
    }
}
