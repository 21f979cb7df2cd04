//! How elements in memory become the numbers that a kernel computes in, and back.
//!
//! The conversion of one element defines a format. That of a block is only ever faster.

use std::marker::PhantomData;

use crate::dtype::small_float::{SmallFloat, shift_rounding};
use crate::{F8E4M3, F8E5M2, bf16, f16};

/// The elements in a block.
pub(super) const LANES: usize = 16;

/// The conversions that an instruction set can do better than the compiler's vectoriser. A value
/// of the type is proof that the CPU has the instructions.
pub(super) trait Vectors: Copy {
    #[inline(always)]
    fn canonical(self, block: [f32; LANES]) -> [f32; LANES] {
        each(block, canonical)
    }

    #[inline(always)]
    fn widen_f16(self, block: [f16; LANES]) -> [f32; LANES] {
        each(block, Format::widen)
    }

    #[inline(always)]
    fn narrow_f16(self, block: [f32; LANES]) -> [f16; LANES] {
        each(block, Format::narrow)
    }

    /// An `F8E5M2` is the upper byte of an `f16`.
    #[inline(always)]
    fn widen_e5m2(self, block: [F8E5M2; LANES]) -> [f32; LANES] {
        self.widen_f16(each(block, |element| f16::from_bits(u16::from(element.to_bits()) << 8)))
    }

    /// With its fields put in an `f16`, whose exponent bias is 8 more, a number is 2⁸ too small.
    #[inline(always)]
    fn widen_e4m3(self, block: [F8E4M3; LANES]) -> [f32; LANES] {
        let scaled = each(block, |element| {
            let bits = u16::from(element.to_bits());
            let (sign, magnitude) = (bits & 0x80, bits & 0x7f);
            if magnitude == 0x7f { f16::NAN } else { f16::from_bits(sign << 8 | magnitude << 7) }
        });
        each(self.widen_f16(scaled), |number| number * 256.0)
    }

    /// Widens into any order of lanes that `narrow_bf16` undoes.
    #[inline(always)]
    fn widen_bf16(self, block: [UnorderedBf16; LANES]) -> [f32; LANES] {
        each(block, Format::widen)
    }

    #[inline(always)]
    fn narrow_bf16(self, block: [f32; LANES]) -> [UnorderedBf16; LANES] {
        each(block, Format::narrow)
    }
}

/// An element that is computed on as a `W`. Narrowing rounds to nearest with ties to even, and
/// turns every NaN into one NaN.
pub(super) trait Format<W: Copy + Default>: Copy + Default {
    fn widen(self) -> W;

    fn narrow(number: W) -> Self;

    #[inline(always)]
    fn widen_block(_: impl Vectors, block: [Self; LANES]) -> [W; LANES] {
        each(block, Self::widen)
    }

    #[inline(always)]
    fn narrow_block(_: impl Vectors, block: [W; LANES]) -> [Self; LANES] {
        each(block, Self::narrow)
    }
}

/// `array::map`, but sure to be inlined, and so compiled for the caller's instruction set.
#[inline(always)]
fn each<A: Copy, B: Copy + Default>(block: [A; LANES], convert: impl Fn(A) -> B) -> [B; LANES] {
    let mut converted = [B::default(); LANES];
    for lane in 0..LANES {
        converted[lane] = convert(block[lane]);
    }
    converted
}

/// A `bool` that may come from a peer: any byte but zero is true.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub(super) struct Truth(u8);

/// A `bf16` whose blocks widen out of order, for kernels in which all three operands do.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub(super) struct UnorderedBf16(bf16);

/// An `f32` that is stored with only the precision of a `bf16`.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub(super) struct RoundedF32(f32);

/// A row is `stored => computed: widen, narrow`, and the `Vectors` methods that convert blocks.
macro_rules! formats {
    ($(
        $($stored:ty),+ => $wide:ty: |$element:pat_param| $widen:expr, |$number:pat_param| $narrow:expr
        $(, blocks $(in by $widen_block:ident)? $(out by $narrow_block:ident)?)?;
    )*) => {
        $(formats!(@each [$($stored),+] $wide, {
            #[inline(always)]
            fn widen(self) -> $wide {
                let $element = self;
                $widen
            }

            #[inline(always)]
            fn narrow($number: $wide) -> Self {
                $narrow
            }

            $($(
                #[inline(always)]
                fn widen_block(cpu: impl Vectors, block: [Self; LANES]) -> [$wide; LANES] {
                    cpu.$widen_block(block)
                }
            )?)?

            $($(
                #[inline(always)]
                fn narrow_block(cpu: impl Vectors, block: [$wide; LANES]) -> [Self; LANES] {
                    cpu.$narrow_block(block)
                }
            )?)?
        });)*
    };
    (@each [$($stored:ty),+] $wide:ty, $methods:tt) => {
        $(impl Format<$wide> for $stored $methods)+
    };
}

pub(super) const F32_NAN: u32 = 0x7fc0_0000;
const F64_NAN: u64 = 0x7ff8_0000_0000_0000;

formats! {
    i8 => i8: |x| x, |x| x;
    i16 => i16: |x| x, |x| x;
    i32 => i32: |x| x, |x| x;
    i64 => i64: |x| x, |x| x;
    u8 => u8: |x| x, |x| x;
    u16 => u16: |x| x, |x| x;
    u32 => u32: |x| x, |x| x;
    u64 => u64: |x| x, |x| x;
    // For averages: an `f64` quotient truncates to the integer one, and is much faster.
    i8, i16, i32, u8, u16, u32 => f64: |x| x.into(), |x| x as Self;
    Truth => u8: |x| u8::from(x.0 != 0), |x| Self(x);

    f64 => f64: |x| x, |x| f64::from_bits(if x.is_nan() { F64_NAN } else { x.to_bits() });
    f32 => f32: |x| x, |x| canonical(x), blocks out by canonical;
    f32 => f64: |x| x.into(), |x| canonical(x as f32);
    f16 => f32:
        |x| SmallFloat::F16.decode(x.to_bits().into()),
        |x| f16::from_bits(SmallFloat::F16.encode(x) as u16),
        blocks in by widen_f16 out by narrow_f16;
    bf16 => f32:
        |x| f32::from_bits(u32::from(x.to_bits()) << 16),
        |x| bf16::from_bits(shift_rounding(canonical(x).to_bits(), 16) as u16);
    UnorderedBf16 => f32:
        |x| x.0.widen(), |x| Self(bf16::narrow(x)), blocks in by widen_bf16 out by narrow_bf16;
    RoundedF32 => f32: |x| x.0, |x| Self(bf16::narrow(x).widen());
    F8E4M3 => f32: |x| x.to_f32(), |x| Self::from_f32(x), blocks in by widen_e4m3;
    F8E5M2 => f32: |x| x.to_f32(), |x| Self::from_f32(x), blocks in by widen_e5m2;
}

/// CPUs differ in the sign and payload of the NaNs that they make.
#[inline(always)]
fn canonical(number: f32) -> f32 {
    f32::from_bits(if number.is_nan() { F32_NAN } else { number.to_bits() })
}

/// Where a kernel gets an operand's numbers. Callers of its methods promise that the operand has
/// the elements that they ask for.
pub(super) trait Source<W: Copy> {
    unsafe fn read(operand: *const u8, index: usize) -> W;

    /// By default, the number at `index` in every lane.
    #[inline(always)]
    unsafe fn read_block(_: impl Vectors, operand: *const u8, index: usize) -> [W; LANES] {
        // SAFETY: the caller's promise.
        [unsafe { Self::read(operand, index) }; LANES]
    }
}

impl<W: Copy + Default, F: Format<W>> Source<W> for F {
    #[inline(always)]
    unsafe fn read(operand: *const u8, index: usize) -> W {
        // SAFETY: the caller's promise, and any bits are a valid format.
        unsafe { operand.cast::<F>().add(index).read_unaligned() }.widen()
    }

    #[inline(always)]
    unsafe fn read_block(cpu: impl Vectors, operand: *const u8, index: usize) -> [W; LANES] {
        // SAFETY: as above.
        let block = unsafe { operand.cast::<F>().add(index).cast::<[F; LANES]>().read_unaligned() };
        F::widen_block(cpu, block)
    }
}

/// An operand that is a single `T`, the same at every index.
pub(super) struct Scalar<T>(PhantomData<T>);

macro_rules! scalars {
    ($($stored:ty => $wide:ty),*) => {$(
        impl Source<$wide> for Scalar<$stored> {
            #[inline(always)]
            unsafe fn read(operand: *const u8, _: usize) -> $wide {
                // SAFETY: the caller's promise.
                unsafe { operand.cast::<$stored>().read() as $wide }
            }
        }
    )*};
}

scalars!(f64 => f32, f64 => f64, usize => f32, usize => f64, usize => i64, usize => u64);

/// An operand that the kernel does not read.
pub(super) struct Ignored;

macro_rules! ignored {
    ($($wide:ty),*) => {$(
        impl Source<$wide> for Ignored {
            #[inline(always)]
            unsafe fn read(_: *const u8, _: usize) -> $wide {
                Default::default()
            }
        }
    )*};
}

ignored!(f32, f64, u8);
