//! Seeded choices that are the same in every process.

use std::time::Duration;

pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        // SplitMix64.
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        (mixed ^ mixed >> 31) as usize % bound
    }

    /// A number below `2^bits`, with every order of magnitude as likely as the next.
    pub fn of_up_to(&mut self, bits: usize) -> usize {
        let bits = 1 + self.below(bits);
        self.below(1 << bits)
    }

    /// Sleeps for less than `2^bits` microseconds.
    pub fn pause(&mut self, bits: usize) {
        std::thread::sleep(Duration::from_micros(self.of_up_to(bits) as u64));
    }
}
