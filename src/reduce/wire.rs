//! Kernels for `f32` sums that cross a link as `bf16`. Only `ADD_WIDENED` reads `left`.

use super::cpu::InstructionSet;
use super::format::{Ignored, RoundedF32};
use super::operator::{Right, StayFinite, Sum};
use super::{Kernel, on_this_cpu};
use crate::bf16;

/// `into: bf16 = right: f32`. NaN and infinity survive, and a finite value stays finite.
pub(crate) const NARROW: Kernel = on_this_cpu!(narrow);
/// `into: f32 = right: bf16`.
pub(crate) const WIDEN: Kernel = on_this_cpu!(widen);
/// `into: f32 = left: f32 + right: bf16`.
pub(crate) const ADD_WIDENED: Kernel = on_this_cpu!(add_widened);
/// `into: f32 = right: f32`, as it would arrive after [`NARROW`] and [`WIDEN`].
pub(crate) const ROUND: Kernel = on_this_cpu!(round);

type WithinBf16 = StayFinite<Right, { bf16::MAX.to_f32_const().to_bits() }>;

pub(super) fn narrow(cpu: InstructionSet) -> Kernel {
    cpu.kernel::<(f32, WithinBf16, bf16, Ignored, f32)>()
}

pub(super) fn widen(cpu: InstructionSet) -> Kernel {
    cpu.kernel::<(f32, Right, f32, Ignored, bf16)>()
}

pub(super) fn add_widened(cpu: InstructionSet) -> Kernel {
    cpu.kernel::<(f32, Sum, f32, f32, bf16)>()
}

pub(super) fn round(cpu: InstructionSet) -> Kernel {
    cpu.kernel::<(f32, WithinBf16, RoundedF32, Ignored, f32)>()
}
