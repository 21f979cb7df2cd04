//! The one source of chance. It is ours, so that a seed means the same under any dependency.

use std::ops::RangeInclusive;
use std::time::Duration;

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ bits >> 31
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.next() % bound as u64) as usize
    }

    pub fn within(&mut self, range: RangeInclusive<usize>) -> usize {
        range.start() + self.below(range.end() - range.start() + 1)
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// At most `limit`, with every order of magnitude about as likely.
    pub fn up_to(&mut self, limit: usize) -> usize {
        let halvings = self.below(limit.max(1).ilog2() as usize + 1);
        self.within(0..=limit >> halvings)
    }

    pub fn micros(&mut self, limit: usize) -> Duration {
        Duration::from_micros(1 + self.up_to(limit) as u64)
    }

    /// `count` different ranks of `size`, in any order.
    pub fn ranks(&mut self, count: usize, size: usize) -> Vec<usize> {
        let mut left: Vec<_> = (0..size).collect();
        (0..count).map(|_| left.swap_remove(self.below(left.len()))).collect()
    }
}
