//! Sums, products and comparisons of C's `long double`, rounded to nearest as the hardware would.

use std::cmp::Ordering;
use std::ops::{Add, Mul, Sub};

/// A float with 15 bits of exponent, and `PRECISION` bits of significand.
#[derive(Debug, Clone, Copy)]
#[repr(transparent)]
pub struct LongDouble<const PRECISION: u32>(u128);

/// That of x86-64. It stores its significand's leading bit.
pub type F80 = LongDouble<64>;
/// IEEE 754's binary128.
pub type F128 = LongDouble<113>;

const BIAS: i32 = 16383;
const MAX_EXPONENT: u128 = 0x7fff;
/// The leading bit of a decoded significand. It leaves room for a carry, and bits to round with.
const TOP: u32 = 125;

/// A magnitude. A finite one is `significand` times two to the `exponent`.
#[derive(Clone, Copy)]
enum Magnitude {
    Zero,
    Finite { significand: u128, exponent: i32 },
    Infinite,
    Nan,
}

use Magnitude::*;

fn low_bits(value: u128, count: u32) -> u128 {
    value & ((1 << count) - 1)
}

/// Shifts right, and sets the last bit if any that were shifted out were set.
fn shift_sticky(value: u128, by: u32) -> u128 {
    let by = by.min(127);
    value >> by | u128::from(low_bits(value, by) != 0)
}

impl<const PRECISION: u32> LongDouble<PRECISION> {
    /// The bits below the exponent.
    const STORED: u32 = if PRECISION == 64 { 64 } else { PRECISION - 1 };
    const LEADING: u128 = 1 << (PRECISION - 1);
    const SIGN: u128 = 1 << (Self::STORED + 15);
    /// The exponent of a subnormal's last bit.
    const LEAST: i32 = 2 - BIAS - PRECISION as i32;

    pub fn from_bits(bits: u128) -> Self {
        Self(bits)
    }

    pub fn to_bits(self) -> u128 {
        self.0
    }

    pub fn convert<const OTHER: u32>(self) -> LongDouble<OTHER> {
        LongDouble::encode(self.is_negative(), self.magnitude())
    }

    fn negated(self) -> Self {
        Self(self.0 ^ Self::SIGN)
    }

    fn is_negative(self) -> bool {
        self.0 & Self::SIGN != 0
    }

    fn magnitude(self) -> Magnitude {
        let (biased, fraction) = (self.0 >> Self::STORED & MAX_EXPONENT, self.0 % Self::LEADING);
        let significand = match (biased, fraction) {
            (0, 0) => return Zero,
            (MAX_EXPONENT, 0) => return Infinite,
            (MAX_EXPONENT, _) => return Nan,
            (0, _) => fraction,
            _ => fraction | Self::LEADING,
        };
        let shift = TOP - significand.ilog2();
        let exponent = Self::LEAST + biased.max(1) as i32 - 1 - shift as i32;
        Finite { significand: significand << shift, exponent }
    }

    fn encode(is_negative: bool, magnitude: Magnitude) -> Self {
        let (biased, significand) = match magnitude {
            Zero => (0, 0),
            Finite { significand, exponent } => Self::round(significand, exponent),
            Infinite => (MAX_EXPONENT, Self::LEADING),
            Nan => (MAX_EXPONENT, Self::LEADING | Self::LEADING >> 1),
        };
        let sign = if is_negative { Self::SIGN } else { 0 };
        Self(sign | biased << Self::STORED | low_bits(significand, Self::STORED))
    }

    /// The biased exponent and the significand that are nearest. `exact` is not 0, and is below 2^127.
    fn round(exact: u128, exponent: i32) -> (u128, u128) {
        let mut last = (exponent + (exact.ilog2() + 1) as i32 - PRECISION as i32).max(Self::LEAST);
        let mut rounded = match last - exponent {
            shift @ ..=0 => exact << -shift,
            128.. => 0,
            shift => {
                let (kept, rest, half) =
                    (exact >> shift, low_bits(exact, shift as u32), 1 << (shift - 1));
                kept + u128::from(rest > half || rest == half && kept % 2 == 1)
            }
        };
        if rounded >> PRECISION != 0 {
            (rounded, last) = (rounded >> 1, last + 1);
        }
        match (last - Self::LEAST + 1) as u128 {
            _ if rounded < Self::LEADING => (0, rounded),
            MAX_EXPONENT.. => (MAX_EXPONENT, Self::LEADING),
            biased => (biased, rounded),
        }
    }

    /// A number that orders as the value does.
    fn order(self) -> Option<i128> {
        let magnitude = (self.0 % Self::SIGN).cast_signed();
        let signed = if self.is_negative() { -magnitude } else { magnitude };
        (!matches!(self.magnitude(), Nan)).then_some(signed)
    }
}

impl<const PRECISION: u32> Add for LongDouble<PRECISION> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let is_larger = self.0 % Self::SIGN >= other.0 % Self::SIGN;
        let (large, small) = if is_larger { (self, other) } else { (other, self) };
        let signs_differ = large.is_negative() != small.is_negative();
        let sum = match (large.magnitude(), small.magnitude()) {
            (Infinite, Infinite) if signs_differ => Nan,
            (Zero, Zero) if signs_differ => return Self(0),
            (Finite { significand, exponent }, Finite { significand: term, exponent: lower }) => {
                let term = shift_sticky(term, exponent.abs_diff(lower));
                match if signs_differ { significand - term } else { significand + term } {
                    0 => return Self(0),
                    significand => Finite { significand, exponent },
                }
            }
            (large, _) => large,
        };
        Self::encode(large.is_negative(), sum)
    }
}

impl<const PRECISION: u32> Sub for LongDouble<PRECISION> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.add(other.negated())
    }
}

impl<const PRECISION: u32> Mul for LongDouble<PRECISION> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let product = match (self.magnitude(), other.magnitude()) {
            (Nan, _) | (_, Nan) | (Infinite, Zero) | (Zero, Infinite) => Nan,
            (Infinite, _) | (_, Infinite) => Infinite,
            (Zero, _) | (_, Zero) => Zero,
            (Finite { significand: a, exponent }, Finite { significand: b, exponent: other }) => {
                let ((a1, a0), (b1, b0)) = ((a >> 64, low_bits(a, 64)), (b >> 64, low_bits(b, 64)));
                let middle = a1 * b0 + a0 * b1;
                let (low, carry) = (a0 * b0).overflowing_add(middle << 64);
                let high = a1 * b1 + (middle >> 64) + u128::from(carry);
                let significand = high << (128 - TOP) | shift_sticky(low, TOP);
                Finite { significand, exponent: exponent + other + TOP as i32 }
            }
        };
        Self::encode(self.is_negative() != other.is_negative(), product)
    }
}

impl<const PRECISION: u32> PartialEq for LongDouble<PRECISION> {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl<const PRECISION: u32> PartialOrd for LongDouble<PRECISION> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.order()?.cmp(&other.order()?))
    }
}
