//! x86-64 with AVX2 and F16C.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use crate::f16;
use crate::reduce::Kernel;
use crate::reduce::body::Recipe;
use crate::reduce::format::{F32_NAN, LANES, UnorderedBf16, Vectors};

/// Proof that the CPU has AVX2 and F16C.
#[derive(Debug, Clone, Copy)]
pub(in crate::reduce) struct Avx2(());

impl Avx2 {
    #[inline]
    pub(super) fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c")).then_some(Self(()))
    }

    pub(super) fn kernel<R: Recipe>(self) -> Kernel {
        entry::<R>
    }

    /// The block's halves, with canonical NaNs. NaNs are rare, so one test covers both.
    #[inline(always)]
    fn canonical_halves(self, block: [f32; LANES]) -> [__m256; 2] {
        // SAFETY: `self` proves the instructions, and any bits are valid in these types.
        unsafe {
            let [first, second] = transmute::<[f32; LANES], [__m256; 2]>(block);
            if _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_UNORD_Q>(first, second)) == 0 {
                return [first, second];
            }
            rarely();
            let nan = _mm256_set1_ps(f32::from_bits(F32_NAN));
            [
                _mm256_blendv_ps(first, nan, _mm256_cmp_ps::<_CMP_UNORD_Q>(first, first)),
                _mm256_blendv_ps(second, nan, _mm256_cmp_ps::<_CMP_UNORD_Q>(second, second)),
            ]
        }
    }
}

/// Tells the compiler to keep the calling branch out of the loop's way.
#[cold]
#[inline]
fn rarely() {}

macro_rules! opaque {
    ($name:ident, $vector:ty, $class:ident) => {
        /// Puts `vector` in a register, and hides it so that the compiler keeps the instructions
        /// that we chose around it.
        #[inline]
        #[target_feature(enable = "avx2")]
        fn $name(mut vector: $vector) -> $vector {
            // SAFETY: it is only a comment.
            unsafe {
                asm!("/* {} */", inout($class) vector, options(pure, nomem, nostack, preserves_flags));
            }
            vector
        }
    };
}

opaque!(opaque, __m256i, ymm_reg);
opaque!(opaque_half, __m128i, xmm_reg);

#[target_feature(enable = "avx2,f16c")]
unsafe fn entry<R: Recipe>(into: *mut u8, left: *const u8, right: *const u8, count: usize) {
    // SAFETY: the caller keeps the contract of a `Kernel`.
    unsafe { R::run(Avx2(()), into, left, right, count) }
}

impl Vectors for Avx2 {
    #[inline(always)]
    fn canonical(self, block: [f32; LANES]) -> [f32; LANES] {
        // SAFETY: any bits are valid in these types.
        unsafe { transmute(self.canonical_halves(block)) }
    }

    #[inline(always)]
    fn widen_f16(self, block: [f16; LANES]) -> [f32; LANES] {
        // SAFETY: `self` proves the instructions, and any bits are valid in these types.
        unsafe {
            let [first, second] = transmute::<[f16; LANES], [__m128i; 2]>(block);
            // On Zen, converting straight from memory is slower than loading first.
            transmute([_mm256_cvtph_ps(opaque_half(first)), _mm256_cvtph_ps(opaque_half(second))])
        }
    }

    #[inline(always)]
    fn narrow_f16(self, block: [f32; LANES]) -> [f16; LANES] {
        let [first, second] = self.canonical_halves(block);
        // SAFETY: as above.
        unsafe {
            transmute([
                _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(first),
                _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(second),
            ])
        }
    }

    /// The even elements, then the odd ones: each stays in the 32-bit lane that it was loaded in.
    #[inline(always)]
    fn widen_bf16(self, block: [UnorderedBf16; LANES]) -> [f32; LANES] {
        // SAFETY: as above.
        unsafe {
            let pairs = transmute::<[UnorderedBf16; LANES], __m256i>(block);
            let odd = _mm256_and_si256(pairs, _mm256_set1_epi32(-1 << 16));
            transmute([_mm256_slli_epi32::<16>(pairs), odd])
        }
    }

    /// Gathers the kept and the dropped halves of the numbers, and rounds all sixteen at once.
    #[inline(always)]
    fn narrow_bf16(self, block: [f32; LANES]) -> [UnorderedBf16; LANES] {
        const ODD: i32 = 0b1010_1010;
        // SAFETY: as above.
        unsafe {
            let [even, odd] = transmute::<[__m256; 2], [__m256i; 2]>(self.canonical_halves(block));
            // Byte shifts, which more of the CPU's pipes can do than bit shifts.
            let kept = _mm256_blend_epi16::<ODD>(opaque(_mm256_bsrli_epi128::<2>(even)), odd);
            let dropped = _mm256_blend_epi16::<ODD>(even, opaque(_mm256_bslli_epi128::<2>(odd)));
            // Half or more rounds up, once a tie beside an even number has been put below half.
            let is_even = _mm256_andnot_si256(kept, _mm256_set1_epi16(1));
            let dropped = _mm256_subs_epu16(dropped, is_even);
            let minus_carry = _mm256_cmpgt_epi16(opaque(_mm256_setzero_si256()), dropped);
            transmute(_mm256_sub_epi16(kept, minus_carry))
        }
    }
}
