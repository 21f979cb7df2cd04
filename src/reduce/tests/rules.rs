//! What is accepted, how it is staged and named, and results that the manual promises.

use std::ptr;

use crate::reduce::{Panicked, Reducer};
use crate::{DType, Element, F8E4M3, F8E5M2, ReduceOp, Reduction, f16};

/// Reduces one element from each rank, in rank order.
fn reduce<T: Element>(op: ReduceOp, elements: &[T]) -> T {
    let reducer = Reducer::new(T::DTYPE, op.into(), elements.len(), false).unwrap();
    let (mut partial, mut result) = (0u64, T::default());
    let partial = (&raw mut partial).cast();
    // SAFETY: each pointer is to one element, and a `u64` holds any accumulator.
    unsafe {
        reducer.load(partial, elements.as_ptr().cast(), 1);
        for element in &elements[1..] {
            reducer.accumulate(partial, partial, ptr::from_ref(element).cast(), 1);
        }
        reducer.finish((&raw mut result).cast(), partial, 1);
    }
    result
}

#[test]
fn a_small_float_average_of_finite_values_is_finite() {
    let large = f16::from_f32(40_000.0);
    assert_eq!(reduce(ReduceOp::Average, &[large; 2]), large);
    assert_eq!(reduce(ReduceOp::Average, &vec![f16::MAX; 65_536]), f16::MAX);
    assert_eq!(reduce(ReduceOp::Average, &[f16::INFINITY, large]), f16::INFINITY);
    assert_eq!(reduce(ReduceOp::Average, &[F8E4M3::from_f32(384.0); 3]).to_f32(), 384.0);
}

#[test]
fn an_integer_average_is_the_wrapped_sum_divided_toward_zero() {
    assert_eq!(reduce(ReduceOp::Average, &[-3i32, -4]), -3);
    assert_eq!(reduce(ReduceOp::Average, &[100i8, 100]), -28);
    assert_eq!(reduce(ReduceOp::Average, &[1u8; 256 + 255]), 0);
    assert_eq!(reduce(ReduceOp::Average, &[u64::MAX, 0]), u64::MAX / 2);
}

#[test]
fn sums_of_8_bit_floats_saturate() {
    assert_eq!(reduce(ReduceOp::Sum, &[F8E4M3::from_f32(-384.0); 2]).to_f32(), -448.0);
    let infinity = F8E5M2::from_bits(0x7c);
    assert_eq!(reduce(ReduceOp::Sum, &[infinity; 2]).to_f32(), 57_344.0);
}

#[test]
fn only_senseless_reductions_are_refused() {
    let refusal = |dtype, reduction: Reduction| Reducer::new(dtype, reduction, 2, false).err();
    for &dtype in DType::ALL {
        for &op in ReduceOp::ALL {
            let senseless = (dtype.is_float() && op.name().starts_with('b'))
                || (dtype, op) == (DType::Bool, ReduceOp::Average);
            let reason = refusal(dtype, op.into());
            assert_eq!(reason.is_some(), senseless, "{dtype} {op}");
            assert!(reason.is_none_or(|why| why.contains(op.name()) && why.contains(dtype.name())));
        }
        assert_eq!(refusal(dtype, Reduction::premultiplied_sum(2.0)).is_none(), dtype.is_float());
    }
    let reason = refusal(DType::F32, Reduction::custom::<i32>(|_, _| ()));
    assert_eq!(reason.unwrap(), "the reduction (custom function) takes i32, not f32");
}

#[test]
fn staging_follows_the_dtype_and_the_reduction() {
    use DType::*;
    let (sum, average) = (Reduction::from(ReduceOp::Sum), Reduction::from(ReduceOp::Average));
    let (scaled, custom) = (Reduction::premultiplied_sum(0.5), Reduction::custom::<f32>(|_, _| ()));
    for (dtype, reduction, widen, expected) in [
        (F16, &sum, false, (F16, false, false)),
        (BF16, &sum, true, (F32, false, false)),
        (F32, &sum, true, (F64, false, false)),
        (I8, &sum, true, (I8, false, false)),
        (F16, &average, false, (F32, true, true)),
        (F8E5M2, &average, false, (F32, true, true)),
        (BF16, &average, false, (BF16, false, true)),
        (F16, &scaled, false, (F16, true, true)),
        (F32, &custom, true, (F32, false, false)),
    ] {
        let reducer = Reducer::new(dtype, reduction.into(), 2, widen).unwrap();
        let staging = (reducer.accumulator(), reducer.is_staged(), reducer.is_finished());
        assert_eq!(staging, expected, "{reducer:?}");
    }
}

#[test]
fn a_panic_in_a_custom_function_is_caught() {
    let reduction = Reduction::custom::<u8>(|_, _| panic!("on purpose"));
    let reducer = Reducer::new(DType::U8, reduction, 2, false).unwrap();
    assert!(reducer.kernel().is_none());
    // SAFETY: each pointer is to one element.
    assert_eq!(unsafe { reducer.function().unwrap().bind(&mut 0, &1, &2, 1).run() }, Err(Panicked));
}

#[test]
fn codes_are_stable_and_have_names() {
    let names = ["sum", "prod", "min", "max", "avg", "band", "bor", "bxor"];
    for (name, code) in names.into_iter().zip(1..) {
        assert_eq!(Reduction::from(name.parse::<ReduceOp>().unwrap()).code(), code);
        assert_eq!(Reduction::name_of(code), name);
    }
    assert_eq!(Reduction::name_of(Reduction::premultiplied_sum(1.0).code()), "premultiplied sum");
    assert_eq!(Reduction::name_of(Reduction::custom::<u8>(|_, _| ()).code()), "custom function");
    assert_eq!(Reduction::name_of(0), "unknown reduction");
}

#[test]
fn reductions_parse_as_people_type_them() {
    for text in ["AVG", " mean ", "Average", "ReduceOp.AVG"] {
        assert_eq!(text.parse(), Ok(ReduceOp::Average));
    }
    assert_eq!("bit_xor".parse(), Ok(ReduceOp::BitXor));
    let error = "median".parse::<ReduceOp>().unwrap_err().to_string();
    assert!(error.contains("\"median\"") && error.contains("sum, prod, min"), "{error}");
}
