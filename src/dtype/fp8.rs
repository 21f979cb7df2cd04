//! The 8-bit floats.

use std::cmp::Ordering;
use std::fmt;

use super::small_float::SmallFloat;

macro_rules! fp8 {
    ($(#[$doc:meta])* $name:ident, $layout:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default)]
        #[repr(transparent)]
        pub struct $name(u8);

        impl $name {
            /// The value that `bits` encode.
            pub const fn from_bits(bits: u8) -> Self {
                Self(bits)
            }

            /// The encoding.
            pub const fn to_bits(self) -> u8 {
                self.0
            }

            /// The nearest finite value, with ties to even: larger magnitudes saturate, and so do
            /// infinities. A NaN stays a NaN.
            #[inline(always)]
            pub fn from_f32(value: f32) -> Self {
                Self($layout.encode(value) as u8)
            }

            /// The same value, exactly.
            #[inline(always)]
            pub fn to_f32(self) -> f32 {
                $layout.decode(self.0.into())
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.to_f32() == other.to_f32()
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                self.to_f32().partial_cmp(&other.to_f32())
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.to_f32(), f)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.to_f32(), f)
            }
        }
    };
}

fp8! {
    /// PyTorch's `float8_e4m3fn`: 4 bits of exponent and 3 of fraction. It reaches ±448, and has
    /// no infinities.
    F8E4M3, SmallFloat::E4M3
}

fp8! {
    /// PyTorch's `float8_e5m2`: 5 bits of exponent and 2 of fraction. It reaches ±57,344.
    F8E5M2, SmallFloat::E5M2
}
