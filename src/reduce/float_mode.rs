//! Shields kernels from a caller's floating-point mode: flush-to-zero, rounding, traps.

/// While it lives, this thread computes as IEEE 754 does by default.
///
/// The compiler moves no load or store across a change of mode, and a kernel's arithmetic lies
/// between its loads and its stores.
pub(super) struct DefaultFloatMode {
    /// The caller's mode, if it was another.
    restore: Option<register::Bits>,
}

impl DefaultFloatMode {
    #[inline(always)]
    pub(super) fn enter() -> Self {
        let found = register::read();
        if register::is_default(found) {
            return Self { restore: None };
        }
        register::write(register::DEFAULT);
        Self { restore: Some(found) }
    }
}

impl Drop for DefaultFloatMode {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(found) = self.restore {
            register::write(found);
        }
    }
}

/// MXCSR.
#[cfg(target_arch = "x86_64")]
pub(super) mod register {
    use std::arch::asm;

    pub type Bits = u32;
    pub const DEFAULT: Bits = 0x1f80;
    /// These record past exceptions, and control nothing.
    const STATUS_FLAGS: Bits = 0x3f;

    #[inline(always)]
    pub fn is_default(bits: Bits) -> bool {
        bits & !STATUS_FLAGS == DEFAULT
    }

    #[inline(always)]
    pub fn read() -> Bits {
        let mut bits = 0;
        // SAFETY: it writes the four bytes of `bits`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack, preserves_flags)) };
        bits
    }

    #[inline(always)]
    pub fn write(bits: Bits) {
        // SAFETY: it sets the mode that Rust assumes, or puts back the one that the caller had.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const bits, options(nostack)) };
    }
}

/// FPCR.
#[cfg(target_arch = "aarch64")]
pub(super) mod register {
    use std::arch::asm;

    pub type Bits = u64;
    pub const DEFAULT: Bits = 0;

    #[inline(always)]
    pub fn is_default(bits: Bits) -> bool {
        bits == DEFAULT
    }

    #[inline(always)]
    pub fn read() -> Bits {
        let bits;
        // SAFETY: any program may read this register.
        unsafe { asm!("mrs {}, fpcr", out(reg) bits, options(nostack, preserves_flags)) };
        bits
    }

    #[inline(always)]
    pub fn write(bits: Bits) {
        // SAFETY: it sets the mode that Rust assumes, or puts back the one that the caller had.
        unsafe { asm!("msr fpcr, {}", in(reg) bits, options(nostack, preserves_flags)) };
    }
}

/// Other CPUs are taken to be in the default mode.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(super) mod register {
    pub type Bits = u32;
    pub const DEFAULT: Bits = 0;

    pub fn is_default(_: Bits) -> bool {
        true
    }

    pub fn read() -> Bits {
        DEFAULT
    }

    pub fn write(_: Bits) {}
}
