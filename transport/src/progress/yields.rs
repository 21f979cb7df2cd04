//! When a driver does better to sleep than to yield.
//!
//! A yield can give a whole time slice to a busy thread, where a sleeper gets its core back as soon
//! as it is woken. But between ranks that share a core, a yield is much the cheaper of the two. So a
//! driver does without yields only for as long as they have already been costly.

use std::time::{Duration, Instant};

/// A yield this long has given away a time slice.
const COSTLY: Duration = Duration::from_micros(2500);
/// A yield may also last this long for each rank that shares the core, without counting as costly.
const TURN: Duration = Duration::from_micros(600);
/// Costly yields that follow so soon on a pause have the same cause.
const SAME_STREAK: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Yields {
    latest_streak: Option<Streak>,
    /// A turn for each rank that shares the core.
    turns: Duration,
}

/// A run of costly yields.
#[derive(Clone, Copy)]
struct Streak {
    began: Instant,
    paused_until: Instant,
}

impl Yields {
    pub fn allow_turns(&mut self, ranks: usize) {
        self.turns = self.turns.max(TURN * ranks as u32);
    }

    pub fn are_worth_trying(&self, now: Instant) -> bool {
        self.latest_streak.is_none_or(|streak| streak.paused_until <= now)
    }

    /// Notes a yield, and says whether it was costly.
    pub fn record(&mut self, at: Instant, away: Duration) -> bool {
        if away < COSTLY.max(self.turns) {
            return false;
        }
        let ongoing = self.latest_streak.filter(|streak| at < streak.paused_until + SAME_STREAK);
        let began = ongoing.map_or(at, |streak| streak.began);
        let paused_until = at + away + (at - began).min(LONGEST_PAUSE);
        self.latest_streak = Some(Streak { began, paused_until });
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// Yields whenever that seems worthwhile, for `count` slices of 4 ms. Gives the pauses, in ms.
    fn pauses(yields: &mut Yields, now: &mut Instant, count: usize) -> Vec<u32> {
        let mut pause = || {
            assert!(yields.record(*now, 4 * MS));
            *now += 4 * MS;
            let pause = (0..).find(|&ms| yields.are_worth_trying(*now + ms * MS)).unwrap();
            *now += pause * MS;
            pause
        };
        (0..count).map(|_| pause()).collect()
    }

    #[test]
    fn pauses_grow_while_the_core_stays_busy_and_start_over_afterwards() {
        let (mut yields, mut now) = (Yields::default(), Instant::now());
        assert_eq!(pauses(&mut yields, &mut now, 6), [0, 4, 12, 28, 50, 50]);
        assert!(!yields.record(now, MS));
        now += 20 * MS;
        assert_eq!(pauses(&mut yields, &mut now, 2), [0, 4]);
    }

    #[test]
    fn a_yield_may_last_a_turn_for_each_rank_of_the_largest_group_on_the_core() {
        let (mut yields, now) = (Yields::default(), Instant::now());
        yields.allow_turns(4);
        assert!(yields.record(now, 3 * MS));
        yields.allow_turns(32);
        yields.allow_turns(2);
        assert!(!yields.record(now, 19 * MS) && yields.record(now, 20 * MS));
    }
}
