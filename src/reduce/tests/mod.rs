//! Every kernel, on every instruction set of this CPU, against a naive oracle.

mod exhaustive;
mod int8;
mod oracle;
mod properties;
mod rules;

use super::InstructionSet;
use super::float_mode::register;
use crate::DType;

fn instruction_sets() -> [InstructionSet; 2] {
    [InstructionSet::Portable, InstructionSet::best()]
}

/// Elements in memory, between bytes that nothing may write.
struct Buffer {
    dtype: DType,
    bytes: Vec<u8>,
    start: usize,
    count: usize,
}

impl Buffer {
    const FENCE: u8 = 0xa5;

    fn new(dtype: DType, elements: &[u64]) -> Self {
        Self::misaligned(dtype, elements, 0)
    }

    fn misaligned(dtype: DType, elements: &[u64], offset: usize) -> Self {
        let mut bytes = vec![Self::FENCE; elements.len() * dtype.size() + 256];
        let start = bytes.as_ptr().align_offset(32) + 32 + offset;
        for (place, bits) in bytes[start..].chunks_exact_mut(dtype.size()).zip(elements) {
            place.copy_from_slice(&bits.to_le_bytes()[..dtype.size()]);
        }
        Self { dtype, bytes, start, count: elements.len() }
    }

    /// Room for results.
    fn blank(dtype: DType, count: usize) -> Self {
        Self::new(dtype, &vec![0x5a5a_5a5a_5a5a_5a5a; count])
    }

    fn pointer(&mut self) -> *mut u8 {
        self.bytes.as_mut_ptr().wrapping_add(self.start)
    }

    fn elements(&self) -> Vec<u64> {
        let (before, rest) = self.bytes.split_at(self.start);
        let (elements, after) = rest.split_at(self.count * self.dtype.size());
        assert!(before.iter().chain(after).all(|&byte| byte == Self::FENCE), "wrote out of bounds");
        let read = |bytes: &[u8]| bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        elements.chunks_exact(self.dtype.size()).map(read).collect()
    }
}

/// Modes that a caller may be in: the default, flush-to-zero, and that with other roundings.
const MODES: &[register::Bits] = if cfg!(target_arch = "x86_64") {
    // The last traps every exception.
    &[0x1f80, 0x9fc0, 0xffc0, 0x3f80, 0x5f80, 0]
} else if cfg!(target_arch = "aarch64") {
    // The last has the alternative half-precision format, and default NaNs.
    &[0, 1 << 24, 7 << 22, 1 << 22, 2 << 22, 3 << 25]
} else {
    &[0]
};

/// Runs `kernel` in `mode`, which it must leave as it found it.
fn in_mode(mode: register::Bits, kernel: impl FnOnce()) {
    register::write(mode);
    let before = register::read();
    kernel();
    let after = register::read();
    register::write(register::DEFAULT);
    assert!(after == before || (register::is_default(after) && register::is_default(before)));
}

/// Or the other tests would check the portable kernels twice.
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
#[test]
fn arm_uses_neon() {
    assert_eq!(InstructionSet::best().name(), "NEON");
}
