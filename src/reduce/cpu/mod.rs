//! The instruction sets: an entry into the kernels' loop for each, and the choice between them.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
mod neon;

use super::Kernel;
use super::body::Recipe;
use super::format::Vectors;

/// An instruction set that this CPU has.
#[derive(Debug, Clone, Copy)]
pub(super) enum InstructionSet {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2),
    #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
    Neon(neon::Neon),
}

impl InstructionSet {
    #[inline]
    pub(super) fn best() -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(cpu) = avx2::Avx2::detect() {
            return Self::Avx2(cpu);
        }
        #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
        if let Some(cpu) = neon::Neon::detect() {
            return Self::Neon(cpu);
        }
        Self::Portable
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "AVX2 and F16C",
            #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
            Self::Neon(_) => "NEON",
        }
    }

    #[inline]
    pub(super) fn kernel<R: Recipe>(self) -> Kernel {
        match self {
            Self::Portable => portable::<R>,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(cpu) => cpu.kernel::<R>(),
            #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
            Self::Neon(cpu) => cpu.kernel::<R>(),
        }
    }
}

#[derive(Clone, Copy)]
struct Portable;

impl Vectors for Portable {}

unsafe fn portable<R: Recipe>(into: *mut u8, left: *const u8, right: *const u8, count: usize) {
    // SAFETY: the caller keeps the contract of a `Kernel`.
    unsafe { R::run(Portable, into, left, right, count) }
}
