//! Names, codes and conversions. The kernels' tests check every small float's rounding.

use super::*;
use crate::with_dtype;

#[test]
fn codes_names_and_sizes_are_stable() {
    let expected = "1:f32:4 2:f64:8 3:f16:2 4:bf16:2 5:i8:1 6:i16:2 7:i32:4 8:i64:8 9:u8:1 \
                    10:u16:2 11:u32:4 12:u64:8 13:bool:1 14:f8e4m3:1 15:f8e5m2:1";
    let describe = |dtype: &DType| format!("{}:{dtype}:{}", dtype.code(), dtype.size());
    assert_eq!(DType::ALL.iter().map(describe).collect::<Vec<_>>().join(" "), expected);
    assert_eq!(DType::from_code(0), None);
}

#[test]
fn every_dtype_comes_back_from_its_code_its_type_and_its_spellings() {
    for &dtype in DType::ALL {
        assert_eq!(DType::from_code(dtype.code()), Some(dtype));
        assert_eq!(with_dtype!(dtype, T => T::DTYPE), dtype);
        for spelling in dtype.spellings() {
            assert_eq!(spelling.parse(), Ok(dtype));
        }
    }
}

#[test]
fn dtypes_parse_as_people_type_them() {
    for (text, dtype) in [
        (" FP32\n", DType::F32),
        ("Half", DType::F16),
        ("torch.bfloat16", DType::BF16),
        ("torch.float8_e4m3fn", DType::F8E4M3),
        ("fp8-e5m2", DType::F8E5M2),
    ] {
        assert_eq!(text.parse(), Ok(dtype));
    }
    for text in ["", "fp8", "float8_e4m3fnuz", "complex64"] {
        let error = text.parse::<DType>().unwrap_err().to_string();
        assert!(error.contains(&format!("{text:?}")) && error.contains("f32, f64, f16"), "{error}");
    }
}

#[test]
fn conversions_round_truncate_or_test_for_zero() {
    for &dtype in DType::ALL {
        let expected = match dtype {
            DType::Bool => 1.0,
            _ if dtype.is_float() => 2.5,
            _ => 2.0,
        };
        assert_eq!(with_dtype!(dtype, T => <T as Element>::from_f64(2.5).to_f64()), expected);
    }
    assert_eq!(u8::from_f64(300.0), 255);
}

#[test]
fn fp8_values_compare_as_numbers() {
    assert_eq!(F8E4M3::from_f32(-0.0), F8E4M3::default());
    assert!(F8E4M3::from_f32(-2.0) < F8E4M3::from_f32(-1.0));
    assert_ne!(F8E5M2::from_f32(f32::NAN), F8E5M2::from_f32(f32::NAN));
    assert_eq!(F8E5M2::from_bits(0xfc).to_f32(), f32::NEG_INFINITY);
}
