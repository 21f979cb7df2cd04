//! AArch64 with NEON.

use std::arch::aarch64::{float32x4_t, uint16x8_t};
use std::arch::{asm, is_aarch64_feature_detected};
use std::mem::transmute;

use crate::f16;
use crate::reduce::Kernel;
use crate::reduce::body::Recipe;
use crate::reduce::format::{LANES, Vectors};

/// Proof that the CPU has NEON.
#[derive(Debug, Clone, Copy)]
pub(in crate::reduce) struct Neon(());

impl Neon {
    #[inline]
    pub(super) fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("neon").then_some(Self(()))
    }

    pub(super) fn kernel<R: Recipe>(self) -> Kernel {
        entry::<R>
    }
}

#[target_feature(enable = "neon")]
unsafe fn entry<R: Recipe>(into: *mut u8, left: *const u8, right: *const u8, count: usize) {
    // SAFETY: the caller keeps the contract of a `Kernel`.
    unsafe { R::run(Neon(()), into, left, right, count) }
}

// These are assembly because the oldest Rust that we support has no stable f16 intrinsics.
impl Vectors for Neon {
    #[inline(always)]
    fn widen_f16(self, block: [f16; LANES]) -> [f32; LANES] {
        let widen = |narrow: uint16x8_t| {
            let (low, high): (float32x4_t, float32x4_t);
            // SAFETY: `self` proves the instructions, which touch only these registers.
            unsafe {
                asm!(
                    "fcvtl {low:v}.4s, {narrow:v}.4h",
                    "fcvtl2 {high:v}.4s, {narrow:v}.8h",
                    narrow = in(vreg) narrow, low = out(vreg) low, high = lateout(vreg) high,
                    options(pure, nomem, nostack),
                );
            }
            [low, high]
        };
        // SAFETY: any bits are valid in these types.
        unsafe {
            let [first, second] = transmute::<[f16; LANES], [uint16x8_t; 2]>(block);
            transmute([widen(first), widen(second)])
        }
    }

    #[inline(always)]
    fn narrow_f16(self, block: [f32; LANES]) -> [f16; LANES] {
        let narrow = |[low, high]: [float32x4_t; 2]| {
            let narrow: uint16x8_t;
            // SAFETY: `self` proves the instructions, which touch only these registers.
            unsafe {
                asm!(
                    "fcvtn {narrow:v}.4h, {low:v}.4s",
                    "fcvtn2 {narrow:v}.8h, {high:v}.4s",
                    low = in(vreg) low, high = in(vreg) high, narrow = out(vreg) narrow,
                    options(pure, nomem, nostack),
                );
            }
            narrow
        };
        let canonical = self.canonical(block);
        // SAFETY: any bits are valid in these types.
        unsafe {
            let [first, second] = transmute::<[f32; LANES], [[float32x4_t; 2]; 2]>(canonical);
            transmute([narrow(first), narrow(second)])
        }
    }
}
