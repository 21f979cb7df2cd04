//! Finds out whether zero-copy sends beat copies on one link.
//!
//! That depends on the processor, the kernel and the network card, so the link times both on its
//! real traffic. It sends a few periods each way, and then keeps to the quicker. The longer
//! that choice has stood, the longer it waits for the next trial.

use std::time::{Duration, Instant};

/// The bytes in one period. It is more than a socket's buffer holds.
const PERIOD: usize = 6 << 20;
/// A link copies for so many periods first, so that a short job runs no trial.
const WARM_UP: usize = 4;
const TRIAL: usize = 12;
/// The fewest periods from one trial to the next. They double while the choice stands...
const SHORTEST_CYCLE: usize = 64;
/// ...so many times.
const DOUBLINGS: u32 = 4;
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
    /// How many trials in a row have confirmed the choice.
    confirmations: u32,
}

impl CopyTrial {
    pub fn ratio(&self) -> Option<f32> {
        self.ratio
    }

    #[inline]
    pub fn prefers_zero_copy(&self) -> bool {
        match self.place_in_trial() {
            // This order (Thue-Morse) has no period, so a periodic program favours neither mode.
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
            self.times[usize::from(self.prefers_zero_copy())].push(now - began);
            if place + 1 == TRIAL {
                let [copied, zero_copy] = std::mem::take(&mut self.times).map(median);
                let ratio = zero_copy.div_duration_f32(copied);
                let stands = self
                    .ratio
                    .replace(ratio)
                    .is_some_and(|last| (last < MARGIN) == (ratio < MARGIN));
                self.confirmations = if stands { DOUBLINGS.min(self.confirmations + 1) } else { 0 };
            }
        }
        // The rest carries over, so that two ends which send alike switch modes together.
        self.bytes %= PERIOD;
        self.period = (self.period + 1) % (SHORTEST_CYCLE << self.confirmations);
    }
}

/// The lower of the middle two, since a program's own pauses only add time.
fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    times[(times.len() - 1) / 2]
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIODS: usize = 1 << 18;

    /// The share of a long run that is zero-copy, where that takes `ratio` of the time.
    fn share(trial: &mut CopyTrial, now: &mut Instant, ratio: f64) -> f64 {
        let periods = (0..PERIODS).filter(|period| {
            let zero_copy = trial.prefers_zero_copy();
            // The program computes for a while after every fifth period.
            let pause = if period % 5 == 0 { 9.0 } else { 0.0 };
            *now += Duration::from_secs_f64(pause + if zero_copy { ratio } else { 1.0 });
            trial.count(PERIOD, || *now);
            zero_copy
        });
        periods.count() as f64 / PERIODS as f64
    }

    #[test]
    fn zero_copy_is_used_only_while_it_clearly_wins() {
        let (mut trial, mut now) = (CopyTrial::default(), Instant::now());
        let shares = [1.4, 0.7, 0.7, 0.98].map(|ratio| share(&mut trial, &mut now, ratio));
        assert_eq!(shares.map(|share| (share * 20.0).round() / 20.0), [0.0, 1.0, 1.0, 0.0]);
    }

    #[test]
    fn a_first_choice_is_soon_tried_again() {
        let (mut trial, mut now) = (CopyTrial::default(), Instant::now());
        for period in 0..2 * SHORTEST_CYCLE {
            let ratio = if period < SHORTEST_CYCLE { 1.4 } else { 0.7 };
            now += Duration::from_secs_f64(if trial.prefers_zero_copy() { ratio } else { 1.0 });
            trial.count(PERIOD, || now);
        }
        assert!(trial.prefers_zero_copy());
    }
}
