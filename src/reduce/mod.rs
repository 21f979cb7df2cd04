//! Reductions and their kernels.
//!
//! Every kernel is the one loop in `body`, given a `format` for each operand and an `operator`,
//! and compiled once for each instruction set in `cpu`. `table` says which kernel serves what.

mod body;
mod cpu;
mod custom;
mod float_mode;
mod format;
mod operator;
mod precision;
mod reducer;
mod reduction;
mod table;
#[cfg(test)]
mod tests;
pub(crate) mod wire;

use cpu::InstructionSet;
pub(crate) use custom::{Custom, Invocation, Panicked};
pub use precision::Precision;
pub(crate) use reducer::Reducer;
pub use reduction::{ReduceOp, Reduction};

/// Sets `into[i] = left[i] ⊕ right[i]` for `count` elements.
///
/// # Safety
///
/// Each pointer that the kernel uses is valid for `count` elements of its type; none need be
/// aligned. `into` is exactly an operand whose elements have the same size, or apart from it.
pub(crate) type Kernel = unsafe fn(into: *mut u8, left: *const u8, right: *const u8, count: usize);

/// The kernel that `$select` gives for this CPU, as a constant.
macro_rules! on_this_cpu {
    ($select:path) => {
        |into, left, right, count| {
            let kernel = $select($crate::reduce::InstructionSet::best());
            // SAFETY: the caller keeps the contract of a `Kernel`.
            unsafe { kernel(into, left, right, count) }
        }
    };
}
use on_this_cpu;

/// Sets `into[i] = right[i] != 0`, and ignores `left`.
pub(crate) const NORMALISE_BOOLS: Kernel = on_this_cpu!(table::normalise_bools);

/// The name of the instruction set that kernels use on this CPU.
pub(crate) fn instruction_set() -> &'static str {
    InstructionSet::best().name()
}
