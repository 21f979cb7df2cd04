//! MPI's operations as allfold's reductions. Both work on packed data.

mod built_in;
mod custom;

use std::slice;

use allfold::{DType, Element, ReduceOp, Reduction};

pub use self::built_in::native;
pub use self::custom::{Custom, UserFunction};
use crate::constants::*;
use crate::datatype::Datatype;
use crate::error::{Result, fail, lock};
use crate::handle::{Ref, object};

pub enum Op {
    /// Its handle says which.
    BuiltIn,
    Custom(Custom),
}

object!(Op, "operation", OP_NULL, ERR_OP, |handle| (MAX..=NO_OP)
    .contains(&handle)
    .then_some(&Op::BuiltIn));

/// Sets the items in `left` to `left ⊕ right`.
pub type Combine = Box<dyn Fn(&mut [u8], &[u8]) + Send + Sync>;

/// The reduction that applies `op` to packed items of `datatype`, and the dtype to give it them as.
#[inline]
pub fn reduction(op: &Ref<Op>, datatype: &Ref<Datatype>) -> Result<(Reduction, DType)> {
    match datatype.layout.element.and_then(|element| native(op.handle(), element)) {
        Some((op, dtype)) => Ok((op.into(), dtype)),
        None => over_records(op, datatype),
    }
}

/// Each item is a record. The widest elements make the longest records possible.
fn over_records(op: &Ref<Op>, datatype: &Ref<Datatype>) -> Result<(Reduction, DType)> {
    let (reduction, dtype) = match datatype.layout.size {
        0 => return Ok((ReduceOp::Sum.into(), DType::U8)),
        size if size.is_multiple_of(8) => over_bytes_of::<u64>(combine(op, datatype)?),
        size if size.is_multiple_of(4) => over_bytes_of::<u32>(combine(op, datatype)?),
        _ => over_bytes_of::<u8>(combine(op, datatype)?),
    };
    let reduction = reduction.with_record_len(datatype.layout.size / dtype.size());
    Ok((if is_commutative(op) { reduction } else { reduction.non_commutative() }, dtype))
}

fn over_bytes_of<T: Element + Into<u64>>(combine: Combine) -> (Reduction, DType) {
    let function = move |left: &mut [T], right: &[T]| {
        let len = size_of_val(right);
        // SAFETY: both have that many bytes, and any bytes are an unsigned integer.
        unsafe {
            combine(
                slice::from_raw_parts_mut(left.as_mut_ptr().cast(), len),
                slice::from_raw_parts(right.as_ptr().cast(), len),
            )
        };
    };
    (Reduction::custom(function), T::DTYPE)
}

pub fn combine(op: &Ref<Op>, datatype: &Ref<Datatype>) -> Result<Combine> {
    let handle = op.handle();
    match (&**op, datatype.layout.element) {
        (&Op::Custom(custom), _) => {
            let datatype = datatype.clone();
            Ok(Box::new(move |left, right| custom.combine(&datatype, left, right)))
        }
        (Op::BuiltIn, Some(element)) if built_in::combine(handle, element, &mut [], &[]) => {
            Ok(Box::new(move |left, right| _ = built_in::combine(handle, element, left, right)))
        }
        (Op::BuiltIn, _) => {
            let name = String::from_utf8_lossy(&lock(&datatype.name)).into_owned();
            let name = if name.is_empty() { "this datatype" } else { &name };
            fail!(ERR_OP, "MPI_{} cannot reduce {name}", built_in::name(handle))
        }
    }
}

pub fn is_commutative(op: &Ref<Op>) -> bool {
    match **op {
        Op::BuiltIn => !matches!(op.handle(), REPLACE | NO_OP),
        Op::Custom(custom) => custom.is_commutative,
    }
}
