//! Finds out whether zero-copy sends beat copies on one link.
//!
//! That depends on the processor, the kernel and the network card, so the link times both on its
//! real traffic. It sends a few periods each way, and then keeps to the quicker for a long while.

use std::time::{Duration, Instant};

/// The bytes in one period. It is more than a socket's buffer holds.
const PERIOD: usize = 6 << 20;
/// A link copies for so many periods first, so that a short job runs no trial.
const WARM_UP: usize = 4;
const TRIAL: usize = 12;
/// The periods from one trial to the next.
const CYCLE: usize = 1024;
/// Zero-copy must take less than this share of the time, so that noise seldom chooses it.
const MARGIN: f32 = 0.95;

#[derive(Debug, Default)]
pub(super) struct CopyTrial {
    /// Which period of the cycle this is.
    period: usize,
    bytes: usize,
    began: Option<Instant>,
    /// The times of the trial's periods with copies, and without.
    times: [Vec<Duration>; 2],
    /// Zero-copy's time as a share of copying's, in the last trial.
    ratio: Option<f32>,
}

impl CopyTrial {
    pub fn ratio(&self) -> Option<f32> {
        self.ratio
    }

    #[inline]
    pub fn prefers_zero_copy(&self) -> bool {
        match self.place_in_trial() {
            // This order never repeats, so a program's own rhythm cannot favour either way.
            Some(place) => place.count_ones() % 2 == 1,
            None => self.ratio.is_some_and(|ratio| ratio < MARGIN),
        }
    }

    fn place_in_trial(&self) -> Option<usize> {
        self.period.checked_sub(WARM_UP).filter(|&place| place < TRIAL)
    }

    /// `len` bytes of a large body have been written.
    pub fn count(&mut self, len: usize, now: impl FnOnce() -> Instant) {
        self.bytes += len;
        if self.bytes < PERIOD {
            return;
        }
        let now = now();
        if let (Some(place), Some(began)) = (self.place_in_trial(), self.began.replace(now)) {
            let time = (now - began).mul_f64(PERIOD as f64 / self.bytes as f64);
            self.times[usize::from(self.prefers_zero_copy())].push(time);
            if place + 1 == TRIAL {
                let [copied, zero_copy] = std::mem::take(&mut self.times).map(median);
                self.ratio = Some(zero_copy.div_duration_f32(copied));
            }
        }
        (self.period, self.bytes) = ((self.period + 1) % CYCLE, 0);
    }
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    times[times.len() / 2]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of a cycle that is zero-copy, where that takes `ratio` of the time.
    fn share(trial: &mut CopyTrial, now: &mut Instant, ratio: f64) -> f64 {
        let periods = (0..CYCLE).filter(|period| {
            let zero_copy = trial.prefers_zero_copy();
            // The program computes for a while after every fifth period.
            let pause = if period % 5 == 0 { 9.0 } else { 0.0 };
            *now += Duration::from_secs_f64(pause + if zero_copy { ratio } else { 1.0 });
            trial.count(PERIOD, || *now);
            zero_copy
        });
        periods.count() as f64 / CYCLE as f64
    }

    #[test]
    fn zero_copy_is_used_only_while_it_clearly_wins() {
        let (mut trial, mut now) = (CopyTrial::default(), Instant::now());
        let shares = [1.4, 0.7, 0.7, 0.98].map(|ratio| share(&mut trial, &mut now, ratio));
        assert_eq!(shares.map(|share| (share * 20.0).round() / 20.0), [0.0, 1.0, 1.0, 0.0]);
    }
}
