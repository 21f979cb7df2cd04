//! Turns a GPU call's arguments into the library's.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use allfold::nccl::{self, DeviceTensor};
use allfold::{DType, ReduceOp};

use super::communicator::Communicator;
use crate::arguments::Checked;
use crate::dtype::{Dtype, read_dtype};
use crate::op::{Op, built_in, code};

/// A call on blocks of `count` elements.
pub(super) struct Call {
    pub on: nccl::Communicator,
    count: usize,
    dtype: DType,
}

/// How many blocks one side of a call has on this rank.
#[derive(Clone, Copy)]
pub(super) enum Blocks {
    Ignored,
    One,
    PerRank,
}

/// Enqueues the call, or adds it to `$group` unless that is null.
macro_rules! enqueue {
    ($group:ident, $call:ident.$method:ident($($argument:expr),*)) => {
        Ok(if $group.is_null() {
            $call.on.$method($($argument),*)?
        } else {
            $crate::arguments::borrow_mut($group, "group")?.0.$method(&$call.on, $($argument),*)?
        })
    };
}
pub(super) use enqueue;

impl Call {
    pub unsafe fn new(
        nccl: *const Communicator,
        stream: *mut c_void,
        count: usize,
        dtype: MaybeUninit<Dtype>,
    ) -> Checked<Self> {
        // SAFETY: the header's rules.
        unsafe {
            Ok(Self { on: Communicator::on(nccl, stream)?, count, dtype: read_dtype(dtype)? })
        }
    }

    pub fn at_root(&self, root: usize, blocks: Blocks) -> Blocks {
        if self.on.rank() == root { blocks } else { Blocks::Ignored }
    }

    pub unsafe fn tensor(&self, start: *const c_void, blocks: Blocks) -> DeviceTensor<'static> {
        let count = match blocks {
            Blocks::Ignored => 0,
            Blocks::One => self.count,
            Blocks::PerRank => self.count.saturating_mul(self.on.size()),
        };
        // SAFETY: the header's rules.
        unsafe { DeviceTensor::from_raw_parts(start.cast_mut(), count, self.dtype) }
    }
}

pub(super) unsafe fn read_op(op: MaybeUninit<Op>) -> Checked<ReduceOp> {
    // SAFETY: the header's rules.
    let code = unsafe { code(op) };
    built_in(code).ok_or_else(|| format!("`op` is {code}, but a GPU takes only the built-in ones"))
}
