//! What a kernel does to two numbers.

use std::marker::PhantomData;

/// A type that the CPU computes in.
pub(super) trait Number: Copy + Default {
    const IS_FLOAT: bool;
}

pub(super) trait Operator<W> {
    fn apply(left: W, right: W) -> W;
}

pub(super) struct Sum;
pub(super) struct Product;
pub(super) struct Min;
pub(super) struct Max;
pub(super) struct And;
pub(super) struct Or;
pub(super) struct Xor;
/// `right / left`. Integers round toward zero.
pub(super) struct Quotient;
/// `right`, for kernels that only convert.
pub(super) struct Right;

macro_rules! operators {
    ($type:ty, |$left:ident, $right:ident| $($operator:ident => $result:expr,)*) => {
        $(impl Operator<$type> for $operator {
            #[inline(always)]
            fn apply($left: $type, $right: $type) -> $type {
                $result
            }
        })*
    };
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            const IS_FLOAT: bool = false;
        }

        operators! { $type, |left, right|
            Sum => left.wrapping_add(right),
            Product => left.wrapping_mul(right),
            Min => left.min(right),
            Max => left.max(right),
            And => left & right,
            Or => left | right,
            Xor => left ^ right,
            Quotient => right / left,
        }
    )*};
}

macro_rules! floats {
    ($($type:ty),*) => {$(
        impl Number for $type {
            const IS_FLOAT: bool = true;
        }

        operators! { $type, |left, right|
            Sum => left + right,
            Product => left * right,
            // The two choices differ only for zeros and NaNs. Merging their bits keeps a NaN a
            // NaN, and gives a minus sign if either has one (for the maximum, if both do).
            Min => {
                let one = if left < right { left } else { right };
                let other = if right < left { right } else { left };
                <$type>::from_bits(one.to_bits() | other.to_bits())
            },
            Max => {
                let one = if left > right { left } else { right }.to_bits();
                let other = if right > left { right } else { left }.to_bits();
                let lone_sign = (one ^ other) & <$type>::to_bits(-0.0);
                <$type>::from_bits((one | other) ^ lone_sign)
            },
            Quotient => right / left,
        }
    )*};
}

integers!(i8, i16, i32, i64, u8, u16, u32, u64);
floats!(f32, f64);

impl<W> Operator<W> for Right {
    #[inline(always)]
    fn apply(_: W, right: W) -> W {
        right
    }
}

/// `O`, with finite results held within the magnitude whose `f32` bits are `LARGEST`, so that
/// narrowing cannot make them infinite.
pub(super) struct StayFinite<O, const LARGEST: u32>(PhantomData<O>);

impl<O: Operator<f32>, const LARGEST: u32> Operator<f32> for StayFinite<O, LARGEST> {
    #[inline(always)]
    fn apply(left: f32, right: f32) -> f32 {
        let (result, largest) = (O::apply(left, right), f32::from_bits(LARGEST));
        let overflows = (result.abs() > largest) & (result.abs() < f32::INFINITY);
        if overflows { largest.copysign(result) } else { result }
    }
}
