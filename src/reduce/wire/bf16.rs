//! Each element rounded to `bf16`.

use super::WireCodec;
use crate::bf16;
use crate::reduce::cpu::InstructionSet;
use crate::reduce::format::{Ignored, RoundedF32};
use crate::reduce::operator::{Right, StayFinite, Sum};
use crate::reduce::{Kernel, on_this_cpu};

pub(crate) const BF16: WireCodec = WireCodec {
    block_len: 1,
    header_bytes: 0,
    element_bytes: size_of::<bf16>(),
    encode: on_this_cpu!(narrow),
    decode: on_this_cpu!(widen),
    decode_and_add: on_this_cpu!(add_widened),
};

/// `into: f32 = right: f32`, as it would be after encoding and decoding.
pub(crate) const ROUND_TO_BF16: Kernel = on_this_cpu!(round);

type WithinBf16 = StayFinite<Right, { bf16::MAX.to_f32_const().to_bits() }>;

pub(in crate::reduce) fn narrow(cpu: InstructionSet) -> Kernel {
    cpu.kernel::<(f32, WithinBf16, bf16, Ignored, f32)>()
}

pub(in crate::reduce) fn widen(cpu: InstructionSet) -> Kernel {
    cpu.kernel::<(f32, Right, f32, Ignored, bf16)>()
}

pub(in crate::reduce) fn add_widened(cpu: InstructionSet) -> Kernel {
    cpu.kernel::<(f32, Sum, f32, f32, bf16)>()
}

pub(in crate::reduce) fn round(cpu: InstructionSet) -> Kernel {
    cpu.kernel::<(f32, WithinBf16, RoundedF32, Ignored, f32)>()
}
