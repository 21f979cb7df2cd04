//! Chooses between plain and streaming stores into shared memory.
//!
//! Plain stores are the quicker between cores that share a cache. Between dies or sockets each
//! must first take its line back from the reader, and streaming is up to eight times as quick.
//! Threads move, and a virtual machine hides its layout, so the writer times both now and then.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::time::Instant;

use super::copy;

/// The most bytes that a trial writes in each way. It needs room for half as many.
const TRIAL: usize = 4096;
/// The bytes between two trials. The first few come four times as often.
const TRIAL_EVERY: u64 = 1 << 20;

pub struct Stores {
    /// Pieces of this many bytes or more are streamed.
    stream_from: usize,
    /// How many times quicker streaming was in the last trials. An interrupt may spoil any one.
    gains: [f32; 3],
    written: u64,
    next_trial: u64,
}

impl Default for Stores {
    fn default() -> Self {
        // Before the first trial, the reader must have had the lines once.
        Self { stream_from: usize::MAX, gains: [0.0; 3], written: 0, next_trial: TRIAL_EVERY / 4 }
    }
}

impl Stores {
    #[inline]
    pub fn write(&mut self, to: &mut [u8], from: &[u8]) {
        self.written += from.len() as u64;
        if from.len() >= self.stream_from {
            copy::stream(to, from);
        } else {
            to.copy_from_slice(from);
        }
    }

    /// Times both kinds, if that is due. `room` is free, and may be overwritten.
    #[inline]
    pub fn try_both(&mut self, room: &mut [u8]) {
        if self.written >= self.next_trial && room.len() >= TRIAL {
            self.run_trial(room);
        }
    }

    #[cold]
    fn run_trial(&mut self, room: &mut [u8]) {
        self.next_trial =
            self.written + TRIAL_EVERY / if self.written < TRIAL_EVERY { 4 } else { 1 };
        let len = room.len().min(2 * TRIAL) / 2;
        let (one, other) = room[..2 * len].split_at_mut(len);
        self.learn(time(<[u8]>::copy_from_slice, one) / time(copy::stream, other));
    }

    fn learn(&mut self, gain: f32) {
        self.gains = [self.gains[1], self.gains[2], gain];
        let mut sorted = self.gains;
        sorted.sort_by(f32::total_cmp);
        // Streaming ends with a fence, which a smaller gain takes more bytes to pay for.
        self.stream_from = match sorted[1] {
            3.0.. => 1 << 10,
            1.2.. => 8 << 10,
            _ => usize::MAX,
        };
    }
}

fn time(copy: impl Fn(&mut [u8], &[u8]), to: &mut [u8]) -> f32 {
    let from = std::hint::black_box([0; TRIAL]);
    fence(SeqCst);
    let began = Instant::now();
    copy(to, &from[..to.len()]);
    fence(SeqCst);
    began.elapsed().as_secs_f32()
}

#[cfg(test)]
mod tests {
    use super::Stores;

    #[test]
    fn one_odd_trial_changes_nothing_and_two_do() {
        let mut stores = Stores::default();
        let mut after = |gain| {
            stores.learn(gain);
            stores.stream_from
        };
        let never = usize::MAX;
        assert_eq!([0.5, 9.0, 0.5, 0.5].map(&mut after), [never; 4]);
        assert_eq!([5.0, 5.0, 0.1, 5.0, 5.0].map(&mut after), [never, 1024, 1024, 1024, 1024]);
        assert_eq!([1.5, 1.5].map(&mut after), [1024, 8192]);
        // A coarse clock may see no time pass.
        assert_eq!([f32::NAN, f32::NAN].map(&mut after)[1], never);
    }
}
