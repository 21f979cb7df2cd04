//! Data and checks that many tests share.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use allfold::{Context, DType, ReduceOp, Result, Tensor, TensorMut};

use crate::world::PATIENCE;

pub const MIB: usize = 1 << 20;
/// A limit that is meant to pass.
pub const BRIEF: Duration = Duration::from_millis(30);
/// Message lengths on each side of every change in how a message travels.
pub const LENGTHS: [usize; 9] = [0, 1, 1000, 16_385, 65_536, 65_537, 300_001, MIB + 1, 5 * MIB + 3];

/// SplitMix64, over several words.
pub fn hash(words: &[usize]) -> u64 {
    words.iter().fold(0, |state: u64, &word| {
        let x = (state ^ word as u64).wrapping_add(0x9e37_79b9_7f4a_7c15);
        let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ x >> 31
    })
}

pub fn pick<T: Copy>(choices: &[T], seed: &[usize]) -> T {
    choices[(hash(seed) % choices.len() as u64) as usize]
}

/// Bytes that tell their seed and, up to a prime period, their offset.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let period: Vec<_> = (0..len.min(4093)).map(|index| hash(&[seed, index]) as u8).collect();
    let mut bytes = period.repeat(len.div_ceil(4093));
    bytes.truncate(len);
    bytes
}

/// Like `assert_eq!`, without printing megabytes.
#[track_caller]
pub fn assert_same(got: &[u8], expected: &[u8], what: impl Debug) {
    assert_eq!(got.len(), expected.len(), "{what:?}");
    if got != expected {
        let at = got.iter().zip(expected).take_while(|(got, expected)| got == expected).count();
        let shown = at..got.len().min(at + 16);
        panic!(
            "{what:?}: from byte {at}, got {:?}, expected {:?}",
            &got[shown.clone()],
            &expected[shown]
        );
    }
}

#[track_caller]
pub fn message<T: Debug>(outcome: Result<T>) -> String {
    outcome.unwrap_err().to_string()
}

#[track_caller]
pub fn assert_says<T: Debug>(outcome: Result<T>, words: &str) {
    let message = message(outcome);
    assert!(message.contains(words), "{message:?} does not say {words:?}");
}

#[track_caller]
pub fn assert_receives(context: &Context, from: usize, tag: u32, expected: &[u8]) {
    let mut buffer = vec![0u8; expected.len()];
    let received = context.recv(&mut buffer, from, tag).unwrap();
    assert_same(&buffer[..received.bytes], expected, ("the message from, tag", from, tag));
}

/// Checks that every rank of the group takes part in a collective, once.
#[track_caller]
pub fn assert_works(context: &Context) {
    let mut ranks = [1u64 << context.rank()];
    context.all_reduce(&mut ranks, ReduceOp::Sum).unwrap();
    assert_eq!(ranks, [(1 << context.size()) - 1]);
}

#[track_caller]
pub fn poll_until<T>(mut poll: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(began.elapsed() < PATIENCE, "it never happened");
        std::thread::yield_now();
    }
}

/// Aligned elements between guard bytes.
pub struct Guarded {
    memory: Vec<u8>,
    start: usize,
    len: usize,
    dtype: DType,
}

impl Guarded {
    const GUARD: usize = 96;
    const FILL: u8 = 0xa5;

    pub fn new(dtype: DType, bytes: &[u8]) -> Self {
        let mut guarded = Self::blank(dtype, bytes.len() / dtype.size());
        guarded.memory[guarded.start..][..bytes.len()].copy_from_slice(bytes);
        guarded
    }

    pub fn blank(dtype: DType, count: usize) -> Self {
        let len = count * dtype.size();
        let memory = vec![Self::FILL; len + 2 * Self::GUARD];
        // Aligned for the dtype, and for nothing wider.
        let start = memory.as_ptr().align_offset(16) + 64 + dtype.size();
        Self { memory, start, len, dtype }
    }

    pub fn read(&self) -> Tensor<'_> {
        Tensor::from_bytes(&self.memory[self.start..][..self.len], self.dtype)
    }

    pub fn write(&mut self) -> TensorMut<'_> {
        TensorMut::from_bytes(&mut self.memory[self.start..][..self.len], self.dtype)
    }

    /// The elements' bytes, once the guards have been checked.
    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        let (before, rest) = self.memory.split_at(self.start);
        let (bytes, after) = rest.split_at(self.len);
        assert!(
            before.iter().chain(after).all(|&byte| byte == Self::FILL),
            "a guard was overwritten"
        );
        bytes
    }
}
