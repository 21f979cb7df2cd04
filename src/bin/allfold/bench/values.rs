//! The values that results are checked on, and what must come of them.
//!
//! They are whole numbers that look random, and are kept so small that every partial result is exact
//! in the dtype. So the answer does not depend on the order of a reduction, and integer arithmetic
//! finds it. Where the dtype is too narrow for all ranks to contribute, they take turns by position.

use allfold::{DType, Element, ReduceOp, with_dtype};

use super::layout::{Segment, Source};
use super::operator::{Operator, factor};

/// Values repeat after this many positions, which keeps a check as cheap as a copy. It is prime, so
/// that no block or segment is likely to be misplaced by a multiple of it.
const PERIOD: usize = 65_521;

pub struct Values {
    rule: Rule,
    ranks: usize,
    /// How many ranks contribute at each position. The others hold `neutral`.
    contributors: usize,
    neutral: i64,
    /// The bounds of a contribution.
    low: i64,
    high: i64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rule {
    Sum,
    PremultipliedSum,
    Average,
    Product,
    Min,
    Max,
    And,
    Or,
    Xor,
}

impl Values {
    pub fn new(dtype: DType, operator: Option<Operator>, ranks: usize) -> Result<Self, String> {
        let rule = match operator {
            Some(Operator::BuiltIn(ReduceOp::Sum)) => Rule::Sum,
            Some(Operator::Premultiplied) => Rule::PremultipliedSum,
            Some(Operator::BuiltIn(ReduceOp::Average)) => Rule::Average,
            Some(Operator::BuiltIn(ReduceOp::Product)) => Rule::Product,
            Some(Operator::BuiltIn(ReduceOp::Min)) => Rule::Min,
            Some(Operator::BuiltIn(ReduceOp::Max) | Operator::Custom) => Rule::Max,
            Some(Operator::BuiltIn(ReduceOp::BitAnd)) => Rule::And,
            Some(Operator::BuiltIn(ReduceOp::BitOr)) => Rule::Or,
            // Data that is only moved can be as free as for this.
            Some(Operator::BuiltIn(ReduceOp::BitXor)) | None => Rule::Xor,
            Some(other) => return Err(format!("there is no check for {other}")),
        };
        let holds = |n: i64| with_dtype!(dtype, T => T::from_f64(n as f64).to_f64()) == n as f64;
        let most =
            (1..=52).map(|bits| (1 << bits) - 1).take_while(|&n| holds(n)).last().unwrap_or(1);
        let least = if holds(-1) { -most } else { 0 };
        let shares_of = |total: i64| {
            let each = (total / ranks as i64).max(1);
            ((total / each) as usize, 0, each)
        };
        let (contributors, neutral, high) = match rule {
            Rule::Sum | Rule::Average => shares_of(most),
            Rule::PremultipliedSum => shares_of(most / 2),
            Rule::Product => (most.ilog(3).max(1) as usize, 1, most.min(3)),
            // With many contributors, these would give the same result nearly everywhere.
            Rule::Min => (3, most, most),
            Rule::Max => (3, least, most),
            Rule::And => (3, if least < 0 { -1 } else { most }, most),
            Rule::Or => (3, 0, most),
            Rule::Xor => (ranks, 0, most),
        };
        Ok(Self { rule, ranks, contributors, neutral, low: least.max(-high), high })
    }

    /// Keeps every partial sum at −1, 0 or 1. A quantised block is exact only for zero and for its
    /// largest magnitude.
    pub fn make_exact_under_int8(&mut self) {
        if matches!(self.rule, Rule::Sum | Rule::Average) {
            (self.contributors, self.low, self.high) = (1, -1, 1);
        }
    }

    /// The segment's values, up to where they repeat.
    pub fn pattern(&self, Segment { source, positions }: &Segment) -> Vec<f64> {
        let at = |position| match source {
            Source::Rank(rank) => self.of(*rank, position) as f64,
            Source::Fold(ranks) => self.fold(ranks.clone(), position),
        };
        positions.clone().take(PERIOD).map(|position| at(position % PERIOD)).collect()
    }

    fn of(&self, rank: usize, position: usize) -> i64 {
        if (rank + position) % self.ranks >= self.contributors {
            return self.neutral;
        }
        let choices = (self.high - self.low + 1) as u64;
        match self.low + (scramble((rank * PERIOD + position) as u64) % choices) as i64 {
            // A zero would hide the other factors, but a bool has nothing else.
            0 if self.rule == Rule::Product && self.high > 1 => 2,
            value => value,
        }
    }

    /// An average is left for the dtype to round or truncate.
    fn fold(&self, ranks: std::ops::Range<usize>, position: usize) -> f64 {
        let values = ranks.clone().map(|rank| self.of(rank, position));
        let result = match self.rule {
            Rule::Sum => values.sum(),
            Rule::PremultipliedSum => values.zip(ranks).map(|(it, rank)| it * factor(rank)).sum(),
            Rule::Average => return values.sum::<i64>() as f64 / ranks.len() as f64,
            Rule::Product => values.product(),
            Rule::Min => values.fold(i64::MAX, i64::min),
            Rule::Max => values.fold(i64::MIN, i64::max),
            Rule::And => values.fold(-1, |all, it| all & it),
            Rule::Or => values.fold(0, |all, it| all | it),
            Rule::Xor => values.fold(0, |all, it| all ^ it),
        };
        result as f64
    }
}

/// Makes neighbouring numbers look unrelated.
fn scramble(number: u64) -> u64 {
    let round = |bits: u64| (bits ^ (bits >> 31)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    round(round(round(number + 1))) >> 8
}
