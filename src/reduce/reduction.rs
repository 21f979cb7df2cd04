//! How a caller says what to compute.

use std::fmt;
use std::str::FromStr;

use super::Precision;
use super::custom::Custom;
use crate::dtype::parse_name;
use crate::{DType, Element, Error};

/// A built-in reduction.
///
/// It parses from its short name or a usual alias in any case: `avg`, `mean`, `ReduceOp.AVG`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReduceOp {
    /// `sum`. Integers wrap; for `bool` it is OR.
    Sum,
    /// `prod`. Integers wrap; for `bool` it is AND.
    Product,
    /// `min`. A NaN on any rank gives NaN, and −0 is below +0; for `bool` it is AND.
    Min,
    /// `max`. A NaN on any rank gives NaN, and +0 is above −0; for `bool` it is OR.
    Max,
    /// `avg`: the sum divided by the number of ranks, toward zero for integers. Not for `bool`.
    Average,
    /// `band`, for integers and `bool`.
    BitAnd,
    /// `bor`, for integers and `bool`.
    BitOr,
    /// `bxor`, for integers and `bool`.
    BitXor,
}

impl ReduceOp {
    /// Every built-in reduction.
    pub const ALL: &[Self] = &[
        Self::Sum,
        Self::Product,
        Self::Min,
        Self::Max,
        Self::Average,
        Self::BitAnd,
        Self::BitOr,
        Self::BitXor,
    ];

    /// The short name, as in `prod`.
    pub const fn name(self) -> &'static str {
        self.spellings()[0]
    }

    const fn spellings(self) -> &'static [&'static str] {
        match self {
            Self::Sum => &["sum", "add"],
            Self::Product => &["prod", "product", "mul", "multiply"],
            Self::Min => &["min", "minimum"],
            Self::Max => &["max", "maximum"],
            Self::Average => &["avg", "average", "mean"],
            Self::BitAnd => &["band", "bitand", "bitwiseand", "and"],
            Self::BitOr => &["bor", "bitor", "bitwiseor", "or"],
            Self::BitXor => &["bxor", "bitxor", "bitwisexor", "xor"],
        }
    }

    /// Codes travel between ranks, so a new variant goes last.
    const fn code(self) -> u8 {
        self as u8 + 1
    }
}

impl fmt::Display for ReduceOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for ReduceOp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse_name("reduction", text, Self::ALL, Self::spellings)
    }
}

/// Any reduction: a [`ReduceOp`], which converts to it, or one that carries a factor or a function.
#[derive(Debug, Clone)]
pub struct Reduction {
    pub(super) kind: Kind,
    /// That of the handle which it is called through.
    pub(crate) precision: Precision,
}

#[derive(Debug, Clone)]
pub(super) enum Kind {
    BuiltIn(ReduceOp),
    PremultipliedSum(f64),
    Custom(Custom),
}

const NON_COMMUTATIVE: u8 = 253;
const PREMULTIPLIED_SUM: u8 = 254;
const CUSTOM: u8 = 255;

impl Reduction {
    /// The sum of each rank's elements times that rank's own `factor`. A call refuses it unless
    /// the elements are floats.
    pub fn premultiplied_sum(factor: f64) -> Self {
        Self::of(Kind::PremultipliedSum(factor))
    }

    /// Your own reduction. `function(left, right)` gets two slices of one length, and sets each
    /// `left[i]` to `left[i] ⊕ right[i]`.
    ///
    /// ⊕ must be associative, and the same on every rank. It must commute, unless you call
    /// [`non_commutative`](Self::non_commutative). The function sees the tensor in pieces, cut at any
    /// element unless you call [`with_record_len`](Self::with_record_len), and may run on another
    /// thread. A call refuses it unless the elements are `T`s, and fails if it panics.
    ///
    /// The function runs without any of the library's locks. Its call cannot end while it runs, so
    /// it must not wait for that call, cancel it, or make another call with a custom reduction.
    ///
    /// ```
    /// let saturating_sum = allfold::Reduction::custom::<u8>(|left, right| {
    ///     for (left, right) in left.iter_mut().zip(right) {
    ///         *left = left.saturating_add(*right);
    ///     }
    /// });
    /// ```
    pub fn custom<T: Element>(function: impl Fn(&mut [T], &[T]) + Send + Sync + 'static) -> Self {
        Self::of(Kind::Custom(Custom::new(function)))
    }

    /// Makes a [custom](Self::custom) function see only whole records of `len` elements, such as
    /// pairs of a value and its index. The other reductions treat each element alone anyway.
    ///
    /// A call is refused unless `len` is from 1 to 1,048,575, and its tensors and each rank's block
    /// of them are whole records. Its lengths and counts are still in elements.
    #[must_use]
    pub fn with_record_len(mut self, len: usize) -> Self {
        if let Kind::Custom(custom) = &mut self.kind {
            custom.set_record_len(len);
        }
        self
    }

    /// Says that a [custom](Self::custom) function does not commute. The operands are then combined
    /// in the order of their ranks, and `left` always comes from the lower ones. That takes as long
    /// as [`Precision::Reproducible`] does. The other reductions all commute, and stay as they are.
    #[must_use]
    pub fn non_commutative(mut self) -> Self {
        if let Kind::Custom(custom) = &mut self.kind {
            custom.set_non_commutative();
        }
        self
    }

    #[inline]
    pub(crate) fn record_len(&self) -> usize {
        self.function().map_or(1, Custom::record_len)
    }

    pub(crate) fn commutes(&self) -> bool {
        self.function().is_none_or(Custom::commutes)
    }

    #[inline]
    fn of(kind: Kind) -> Self {
        Self { kind, precision: Precision::Fast }
    }

    #[inline]
    pub(crate) fn with(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Whether the order of the operands can change a result.
    pub(crate) fn depends_on_order(&self, dtype: DType) -> bool {
        match self.kind {
            Kind::BuiltIn(ReduceOp::Min | ReduceOp::Max) => false,
            Kind::BuiltIn(_) | Kind::PremultipliedSum(_) => dtype.is_float(),
            Kind::Custom(_) => true,
        }
    }

    /// Whether it adds the elements as they are.
    pub(crate) fn is_plain_sum(&self) -> bool {
        matches!(self.kind, Kind::BuiltIn(ReduceOp::Sum | ReduceOp::Average))
    }

    /// What stands for this reduction on the wire. Never 0.
    #[inline]
    pub(crate) fn code(&self) -> u8 {
        match self.kind {
            Kind::BuiltIn(op) => op.code(),
            Kind::PremultipliedSum(_) => PREMULTIPLIED_SUM,
            Kind::Custom(ref custom) if custom.commutes() => CUSTOM,
            Kind::Custom(_) => NON_COMMUTATIVE,
        }
    }

    /// Whether its code says all there is to it.
    #[inline]
    pub(crate) fn is_built_in(&self) -> bool {
        matches!(self.kind, Kind::BuiltIn(_))
    }

    #[inline]
    pub(crate) fn function(&self) -> Option<&Custom> {
        if let Kind::Custom(function) = &self.kind { Some(function) } else { None }
    }

    /// Whether a code stands for a user's function.
    #[inline]
    pub(crate) fn is_function(code: u8) -> bool {
        matches!(code, CUSTOM | NON_COMMUTATIVE)
    }

    /// The name for a code, which may be a peer's and mean nothing.
    pub(crate) fn name_of(code: u8) -> &'static str {
        match code {
            PREMULTIPLIED_SUM => "premultiplied sum",
            CUSTOM => "custom function",
            NON_COMMUTATIVE => "non-commutative function",
            _ => {
                let op = ReduceOp::ALL.iter().find(|op| op.code() == code);
                op.map_or("unknown reduction", |op| op.name())
            }
        }
    }
}

impl From<ReduceOp> for Reduction {
    #[inline]
    fn from(op: ReduceOp) -> Self {
        Self::of(Kind::BuiltIn(op))
    }
}

impl From<&Reduction> for Reduction {
    fn from(reduction: &Reduction) -> Self {
        reduction.clone()
    }
}
