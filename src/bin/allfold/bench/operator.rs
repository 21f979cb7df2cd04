//! The reductions that `-o` names.

use std::fmt;
use std::str::FromStr;

use allfold::{DType, Element, ReduceOp, Reduction, with_dtype};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    BuiltIn(ReduceOp),
    /// A sum, with each rank's [`factor`].
    Premultiplied,
    /// A maximum, written as a user would.
    Custom,
}

/// What `rank` multiplies by in a premultiplied sum.
pub fn factor(rank: usize) -> i64 {
    if rank.is_multiple_of(2) { 2 } else { -1 }
}

impl Operator {
    pub fn all() -> Vec<Self> {
        let built_in = ReduceOp::ALL.iter().copied().map(Self::BuiltIn);
        built_in.chain([Self::Premultiplied, Self::Custom]).collect()
    }

    pub fn reduction(self, dtype: DType, rank: usize) -> Reduction {
        match self {
            Self::BuiltIn(op) => op.into(),
            Self::Premultiplied => Reduction::premultiplied_sum(factor(rank) as f64),
            Self::Custom => with_dtype!(dtype, T => Reduction::custom(keep_larger::<T>)),
        }
    }
}

fn keep_larger<T: Element>(left: &mut [T], right: &[T]) {
    for (left, &right) in left.iter_mut().zip(right) {
        *left = if right > *left { right } else { *left };
    }
}

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::BuiltIn(op) => op.name(),
            Self::Premultiplied => "premul",
            Self::Custom => "custom",
        })
    }
}

impl FromStr for Operator {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().replace(['_', '-', ' '], "").as_str() {
            "premul" | "premulsum" | "premultipliedsum" | "mulsum" => Ok(Self::Premultiplied),
            "custom" => Ok(Self::Custom),
            _ => text.parse().map(Self::BuiltIn).map_err(|_| {
                let names: Vec<_> = Self::all().iter().map(Self::to_string).collect();
                format!("expected all, or any of {}", names.join(", "))
            }),
        }
    }
}
