//! What each rank contributes to a reduction, and what should come of it, one element at a time.
//!
//! An element is its bits in a `u64`. Floats are chosen so that no partial result rounds, which
//! makes one answer right whatever the order of the steps.

use std::ops::Range;

use allfold::{DType, Element, ReduceOp, Reduction, with_dtype};

use crate::support::{hash, pick};

/// Elements repeat with this period. It is prime, so no block or segment is a multiple of it.
const PERIOD: usize = 509;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Op {
    BuiltIn(ReduceOp),
    Premultiplied,
    /// A sum. For integers each step adds one more, so that it is no built-in's equal.
    Custom,
}

impl Op {
    pub fn all() -> impl Iterator<Item = Self> {
        ReduceOp::ALL.iter().copied().map(Self::BuiltIn).chain([Self::Premultiplied, Self::Custom])
    }

    pub fn takes(self, dtype: DType) -> bool {
        match self {
            Self::BuiltIn(ReduceOp::Average) => dtype != DType::Bool,
            Self::BuiltIn(ReduceOp::BitAnd | ReduceOp::BitOr | ReduceOp::BitXor) => {
                Float::of(dtype).is_none()
            }
            Self::Premultiplied => Float::of(dtype).is_some(),
            _ => true,
        }
    }

    pub fn reduction(self, dtype: DType, rank: usize) -> Reduction {
        let extra = if dtype.is_float() || dtype == DType::Bool { 0.0 } else { 1.0 };
        match self {
            Self::BuiltIn(op) => op.into(),
            Self::Premultiplied => Reduction::premultiplied_sum(factor(rank)),
            Self::Custom => with_dtype!(dtype, T => Reduction::custom::<T>(move |left, right| {
                for (left, right) in left.iter_mut().zip(right) {
                    *left = T::from_f64(left.to_f64() + right.to_f64() + extra);
                }
            })),
        }
    }
}

fn factor(rank: usize) -> f64 {
    [2.0, -1.0, 1.0, -2.0][rank % 4]
}

/// The layout of a binary floating-point type.
#[derive(Debug, Clone, Copy)]
pub struct Float {
    exponent: u32,
    fraction: u32,
}

impl Float {
    pub fn of(dtype: DType) -> Option<Self> {
        let (exponent, fraction) = match dtype {
            DType::F64 => (11, 52),
            DType::F32 => (8, 23),
            DType::F16 => (5, 10),
            DType::BF16 => (8, 7),
            DType::F8E4M3 => (4, 3),
            DType::F8E5M2 => (5, 2),
            _ => return None,
        };
        Some(Self { exponent, fraction })
    }

    pub fn sign(self) -> u64 {
        1 << (self.exponent + self.fraction)
    }

    /// The bits of infinity, where the type has one.
    pub fn infinity(self) -> u64 {
        self.sign() - (1 << self.fraction)
    }

    fn least_exponent(self) -> i32 {
        2 - (1 << (self.exponent - 1))
    }

    /// Rounds to nearest, with ties to even. Overflow gives bits past the largest finite value's.
    pub fn encode(self, value: f64) -> u64 {
        let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).max(self.least_exponent());
        let steps =
            (value.abs() / 2f64.powi(exponent) * (1u64 << self.fraction) as f64).round_ties_even();
        let magnitude =
            (((exponent - self.least_exponent()) as u64) << self.fraction) + steps as u64;
        magnitude.min(self.sign() - 1) | if value.is_sign_negative() { self.sign() } else { 0 }
    }

    /// The value of finite `bits`.
    pub fn decode(self, bits: u64) -> f64 {
        let magnitude = bits & (self.sign() - 1);
        let doublings = (magnitude >> self.fraction).saturating_sub(1);
        let steps = (magnitude - (doublings << self.fraction)) as f64;
        let value = steps / (1u64 << self.fraction) as f64
            * 2f64.powi(doublings as i32 + self.least_exponent());
        if bits == magnitude { value } else { -value }
    }
}

pub fn to_bytes(dtype: DType, elements: impl IntoIterator<Item = u64>) -> Vec<u8> {
    elements
        .into_iter()
        .flat_map(|bits| bits.to_le_bytes().into_iter().take(dtype.size()))
        .collect()
}

/// An endless tensor on each of `size` ranks.
#[derive(Debug, Clone, Copy)]
pub struct Values {
    pub dtype: DType,
    pub op: Op,
    pub size: usize,
    pub seed: usize,
}

impl Values {
    pub fn of(&self, rank: usize, range: Range<usize>) -> Vec<u8> {
        self.tile(range, |index| self.element(rank, index))
    }

    /// The reduction over the first `ranks` ranks.
    pub fn reduced(&self, ranks: usize, range: Range<usize>) -> Vec<u8> {
        self.tile(range, |index| {
            let elements = (0..ranks).map(|rank| self.element(rank, index));
            match Float::of(self.dtype) {
                Some(float) => {
                    float.encode(self.reduce_floats(elements.map(|bits| float.decode(bits))))
                }
                None if self.dtype == DType::Bool => self.reduce_bools(elements),
                None => self.reduce_integers(elements),
            }
        })
    }

    fn tile(&self, range: Range<usize>, element: impl Fn(usize) -> u64) -> Vec<u8> {
        let period =
            to_bytes(self.dtype, range.clone().take(PERIOD).map(|index| element(index % PERIOD)));
        let mut bytes = period.repeat(range.len().div_ceil(PERIOD));
        bytes.truncate(range.len() * self.dtype.size());
        bytes
    }

    fn element(&self, rank: usize, index: usize) -> u64 {
        use ReduceOp::*;
        let random = |draw| hash(&[self.seed, rank, index, draw]);
        // Few bits are set, or the OR of many ranks would hide a missing one.
        let sparse = || random(0) & random(1) & random(2);
        if let Some(float) = Float::of(self.dtype) {
            return float.encode(self.float(float, rank, index));
        }
        match (self.dtype, self.op) {
            (DType::Bool, Op::BuiltIn(BitXor)) => random(0) & 1,
            (DType::Bool, Op::BuiltIn(Product | Min | BitAnd)) => !sparse() & 1,
            (DType::Bool, _) => sparse() & 1,
            (_, Op::BuiltIn(BitAnd)) => !sparse(),
            (_, Op::BuiltIn(BitOr)) => sparse(),
            (_, Op::BuiltIn(Product)) => random(0) | 1,
            (_, Op::Custom) => random(0) % (120 / self.size as u64),
            _ => random(0),
        }
    }

    fn float(&self, float: Float, rank: usize, index: usize) -> f64 {
        let (seed, turn) = ([self.seed, rank, index], (rank + index) % self.size);
        // Whole numbers are exact up to twice this, which leaves room for a factor.
        let room = 1u64 << float.fraction;
        let largest = match self.op {
            Op::BuiltIn(ReduceOp::Product) if turn == 0 => return pick(&[1.5, -1.5], &seed),
            Op::BuiltIn(ReduceOp::Product) => return pick(&[0.5, -0.5, -1.0, 2.0, -2.0], &seed),
            Op::BuiltIn(ReduceOp::Min | ReduceOp::Max) => room,
            _ if turn as u64 >= room => 0,
            _ => (room / self.size as u64).max(1),
        };
        (hash(&seed) % (2 * largest + 1)) as f64 - largest as f64
    }

    fn reduce_floats(&self, values: impl Iterator<Item = f64>) -> f64 {
        match self.op {
            Op::BuiltIn(ReduceOp::Product) => values.product(),
            Op::BuiltIn(ReduceOp::Min) => values.fold(f64::INFINITY, f64::min),
            Op::BuiltIn(ReduceOp::Max) => values.fold(f64::NEG_INFINITY, f64::max),
            Op::BuiltIn(ReduceOp::Average) => values.sum::<f64>() / self.size as f64,
            Op::Premultiplied => values.enumerate().map(|(rank, value)| factor(rank) * value).sum(),
            _ => values.sum(),
        }
    }

    fn reduce_bools(&self, mut values: impl Iterator<Item = u64>) -> u64 {
        match self.op {
            Op::BuiltIn(ReduceOp::BitXor) => values.sum::<u64>() % 2,
            Op::BuiltIn(ReduceOp::Product | ReduceOp::Min | ReduceOp::BitAnd) => {
                values.all(|bit| bit == 1).into()
            }
            _ => values.any(|bit| bit == 1).into(),
        }
    }

    fn reduce_integers(&self, elements: impl Iterator<Item = u64>) -> u64 {
        let (spare, signed) = (128 - 8 * self.dtype.size(), self.dtype.name().starts_with('i'));
        let wrap = |value: i128| {
            if signed {
                value << spare >> spare
            } else {
                ((value as u128) << spare >> spare) as i128
            }
        };
        let total = elements.map(|bits| wrap(bits.into())).reduce(|left, right| match self.op {
            Op::BuiltIn(ReduceOp::Product) => left.wrapping_mul(right),
            Op::BuiltIn(ReduceOp::Min) => left.min(right),
            Op::BuiltIn(ReduceOp::Max) => left.max(right),
            Op::BuiltIn(ReduceOp::BitAnd) => left & right,
            Op::BuiltIn(ReduceOp::BitOr) => left | right,
            Op::BuiltIn(ReduceOp::BitXor) => left ^ right,
            Op::Custom => left + right + 1,
            _ => left + right,
        });
        let divisor = if self.op == Op::BuiltIn(ReduceOp::Average) { self.size as i128 } else { 1 };
        (wrap(total.unwrap()) / divisor) as u64
    }
}
