//! Decides how many streams a link needs.
//!
//! One TCP connection can have only as many bytes in flight as its kernel buffers hold. So a link
//! measures the bytes that it moves in a round trip, and keeps well below that limit on each stream.

use std::time::{Duration, Instant};

/// The most streams that a link opens by itself. They hold more than a receiver's credit.
const MAX_AUTOMATIC: usize = 32;
/// A shorter measurement would count the bytes that only fill the socket's buffer.
const SHORTEST_PERIOD: Duration = Duration::from_millis(50);
/// A block that is shorter than this is not worth a look at the clock.
const LARGE: usize = 16 << 10;

pub(super) struct StreamCount {
    /// The bytes in flight that call for another stream.
    per_stream: usize,
    streams: usize,
    /// The start of the measurement, and the bytes written and read since.
    period: Option<(Instant, [usize; 2])>,
}

#[derive(Clone, Copy)]
pub(super) enum Direction {
    Written,
    Read,
}

impl StreamCount {
    /// `buffer` is the most that the kernel lets one connection hold.
    pub fn new(buffer: usize) -> Self {
        Self { per_stream: (buffer / 4).max(1), streams: 1, period: None }
    }

    /// Counts a block. Gives the number of streams that are needed, if that has risen.
    #[inline]
    pub fn count(
        &mut self,
        (direction, len): (Direction, usize),
        round_trip: Duration,
        now: impl FnOnce() -> Instant,
    ) -> Option<usize> {
        let now = (len >= LARGE && self.streams < MAX_AUTOMATIC).then(now)?;
        let (began, bytes) = self.period.get_or_insert((now, [0; 2]));
        let elapsed = now - *began;
        if elapsed < SHORTEST_PERIOD.max(4 * round_trip) {
            bytes[direction as usize] += len;
            return None;
        }
        let in_flight = bytes[0].max(bytes[1]) as f64 * round_trip.div_duration_f64(elapsed);
        let needed = (in_flight as usize).div_ceil(self.per_stream).min(MAX_AUTOMATIC);
        self.period = None;
        (needed > self.streams).then(|| {
            self.streams = needed;
            needed
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The streams after 3 s on a line, where each stream has at most 3 MB in flight.
    fn streams(bytes_per_second: f64, round_trip: Duration) -> usize {
        let (mut count, start) = (StreamCount::new(4 << 20), Instant::now());
        let mut now = start;
        while now - start < Duration::from_secs(3) {
            count.count((Direction::Read, 100_000), round_trip, || now);
            let ceiling = count.streams as f64 * 3e6 / round_trip.as_secs_f64();
            now += Duration::from_secs_f64(1e5 / bytes_per_second.min(ceiling));
        }
        count.streams
    }

    #[test]
    fn streams_follow_bandwidth_times_delay() {
        let ms = Duration::from_millis;
        assert_eq!([streams(5e9, ms(1) / 20), streams(1.25e8, ms(2))], [1, 1]);
        assert_eq!([streams(1.25e8, ms(20)), streams(1.25e9, ms(20))], [3, 24]);
        assert_eq!(streams(1.25e10, ms(100)), MAX_AUTOMATIC);
    }
}
