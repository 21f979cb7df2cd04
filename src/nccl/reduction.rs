//! Our dtypes and reductions in NCCL's terms.

use std::ffi::c_int;

use super::Version;
use super::ffi::nccl::{DataType, RedOp};
use super::refusal::Checked;
use crate::{DType, ReduceOp};

/// How NCCL `version`, on a GPU of this `generation`, reduces `dtype` by `op`.
#[inline]
pub(super) fn translate(
    dtype: DType,
    op: ReduceOp,
    version: Version,
    generation: c_int,
) -> Checked<(DataType, RedOp)> {
    let since = |first: Version, of: DataType| {
        if version < first {
            return Err(format!("reducing {dtype} needs NCCL {first}, and this is {version}"));
        }
        Ok(of)
    };
    let of = match dtype {
        DType::F32 => DataType::Float32,
        DType::F64 => DataType::Float64,
        DType::F16 => DataType::Float16,
        DType::BF16 => DataType::Bfloat16,
        DType::I8 => DataType::Int8,
        DType::I32 => DataType::Int32,
        DType::I64 => DataType::Int64,
        DType::U8 | DType::Bool => DataType::Uint8,
        DType::U32 => DataType::Uint32,
        DType::U64 => DataType::Uint64,
        DType::I16 | DType::U16 => return Err(format!("NCCL cannot reduce {dtype}")),
        DType::F8E4M3 | DType::F8E5M2 if generation < 9 => {
            return Err(format!("reducing {dtype} needs a GPU of compute capability 9.0"));
        }
        DType::F8E4M3 => since(Version::new(2, 24, 0), DataType::Float8e4m3)?,
        DType::F8E5M2 => since(Version::new(2, 24, 0), DataType::Float8e5m2)?,
    };
    let how = match (op, dtype == DType::Bool) {
        (ReduceOp::Max, _) | (ReduceOp::Sum | ReduceOp::BitOr, true) => RedOp::Max,
        (ReduceOp::Min, _) | (ReduceOp::Product | ReduceOp::BitAnd, true) => RedOp::Min,
        (ReduceOp::Sum, false) => RedOp::Sum,
        (ReduceOp::Product, false) => RedOp::Prod,
        (ReduceOp::Average, false) => RedOp::Avg,
        (ReduceOp::Average | ReduceOp::BitAnd | ReduceOp::BitOr | ReduceOp::BitXor, _) => {
            return Err(format!("NCCL has no {op} of {dtype}"));
        }
    };
    Ok((of, how))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn newer_dtypes_need_a_newer_nccl_or_gpu() {
        let sum = |dtype, code, generation| {
            translate(dtype, ReduceOp::Sum, Version::from_code(code), generation)
        };
        assert_eq!(sum(DType::BF16, 21_400, 8), Ok((DataType::Bfloat16, RedOp::Sum)));
        assert_eq!(sum(DType::F8E5M2, 22_400, 9), Ok((DataType::Float8e5m2, RedOp::Sum)));
        for (refusal, reason) in [
            (sum(DType::F8E4M3, 22_304, 9), "f8e4m3 needs NCCL 2.24.0, and this is 2.23.4"),
            (sum(DType::F8E4M3, 22_809, 8), "f8e4m3 needs a GPU of compute capability 9.0"),
        ] {
            assert!(refusal.clone().unwrap_err().ends_with(reason), "{refusal:?}");
        }
    }
}
