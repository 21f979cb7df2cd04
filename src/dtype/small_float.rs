//! Conversions between `f32` and binary floats with fewer exponent bits. They compute every case
//! and then select one, so that loops over them vectorise.

const F32_FRACTION_BITS: u32 = 23;
const F32_BIAS: u32 = 127;
const F32_SIGN: u32 = 1 << 31;

/// The layout of a float. The special values are bit patterns without a sign.
#[derive(Clone, Copy)]
pub(crate) struct SmallFloat {
    bits: u32,
    fraction_bits: u32,
    largest: u32,
    infinity: Option<u32>,
    /// What magnitudes that round past `largest` become, infinity included.
    overflow: u32,
    nan: u32,
}

impl SmallFloat {
    pub(crate) const F16: Self = Self {
        bits: 16,
        fraction_bits: 10,
        largest: 0x7bff,
        infinity: Some(0x7c00),
        overflow: 0x7c00,
        nan: 0x7e00,
    };
    pub(super) const E4M3: Self = Self {
        bits: 8,
        fraction_bits: 3,
        largest: 0x7e,
        infinity: None,
        overflow: 0x7e,
        nan: 0x7f,
    };
    pub(super) const E5M2: Self = Self {
        bits: 8,
        fraction_bits: 2,
        largest: 0x7b,
        infinity: Some(0x7c),
        overflow: 0x7b,
        nan: 0x7f,
    };

    /// The exact value of `bits`.
    #[inline(always)]
    pub(crate) fn decode(self, bits: u32) -> f32 {
        let magnitude = bits & ((1 << (self.bits - 1)) - 1);
        let normal = (magnitude << self.dropped_bits()) + self.rebias();
        let subnormal = f32::from_bits(self.anchor().to_bits() + magnitude) - self.anchor();
        let is_subnormal = magnitude < 1 << self.fraction_bits;
        let finite = if is_subnormal { subnormal.to_bits() } else { normal };
        let special = if Some(magnitude) == self.infinity { f32::INFINITY } else { f32::NAN };
        let wide = if magnitude > self.largest { special.to_bits() } else { finite };
        f32::from_bits(wide | (bits << (32 - self.bits) & F32_SIGN))
    }

    /// The bits nearest to `value`, with ties to even. Every NaN gives the same bits.
    #[inline(always)]
    pub(crate) fn encode(self, value: f32) -> u32 {
        let magnitude = value.to_bits() & !F32_SIGN;
        let normal = shift_rounding(magnitude.wrapping_sub(self.rebias()), self.dropped_bits());
        let subnormal = (value.abs() + self.anchor()).to_bits() - self.anchor().to_bits();
        let is_subnormal = magnitude < self.rebias() + (1 << F32_FRACTION_BITS);
        let narrow = if is_subnormal { subnormal } else { normal.min(self.overflow) };
        let sign = (value.to_bits() & F32_SIGN) >> (32 - self.bits);
        if value.is_nan() { self.nan } else { sign | narrow }
    }

    #[inline(always)]
    const fn dropped_bits(self) -> u32 {
        F32_FRACTION_BITS - self.fraction_bits
    }

    /// The difference between `f32`'s exponent bias and ours, in the place of `f32`'s exponent.
    #[inline(always)]
    const fn rebias(self) -> u32 {
        let exponent_bits = self.bits - 1 - self.fraction_bits;
        (F32_BIAS - ((1 << (exponent_bits - 1)) - 1)) << F32_FRACTION_BITS
    }

    /// The power of two above which `f32`s are spaced as our subnormals are. Adding it rounds a
    /// small value, and leaves its encoding in the low bits.
    #[inline(always)]
    const fn anchor(self) -> f32 {
        f32::from_bits(self.rebias() + ((self.dropped_bits() + 1) << F32_FRACTION_BITS))
    }
}

/// `bits >> places`, rounded to nearest with ties to even.
#[inline(always)]
pub(crate) fn shift_rounding(bits: u32, places: u32) -> u32 {
    let is_odd = bits >> places & 1;
    bits.wrapping_add((1 << (places - 1)) - 1 + is_odd) >> places
}
