//! Reads the fuzzer's bytes as choices. Past their end, all are zero.

pub struct Script<'a>(pub &'a [u8]);

impl<'a> Script<'a> {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0.split_off_first().map_or(0, |&byte| usize::from(byte) % bound)
    }

    pub fn bytes(&mut self) -> &'a [u8] {
        let len = self.below(80).min(self.0.len());
        self.0.split_off(..len).unwrap_or_default()
    }

    /// Usually below `bound`, so that it meets the user's numbers, but possibly huge.
    pub fn word(&mut self, bound: usize) -> u64 {
        match self.below(256) {
            255 => u64::MAX >> self.below(64),
            254 => 1 << self.below(64),
            small => (small % bound) as u64,
        }
    }
}
