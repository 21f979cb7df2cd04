//! Turns batches of back-to-back calls into a time for one call.

use std::fmt;
use std::time::Duration;

use allfold::{Context, ReduceOp};

const BATCHES: usize = 9;
const BATCH_US: f64 = 20_000.0;
const MOST_CALLS: u64 = 20_000;
/// The calls that are timed to choose the length of a batch.
const TRIAL_CALLS: u64 = 3;

#[derive(clap::Args)]
pub struct Method {
    /// Untimed calls before each size
    #[arg(short = 'w', long = "warmup_iters", aliases = ["warmup-iters", "warmup"], value_name = "N", default_value_t = 2)]
    warmup: u64,
    /// Time one batch of this many calls [default: the median of 9 batches of about 20 ms]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    iters: Option<u64>,
}

impl Method {
    /// Microseconds a call, where `repeat` makes so many calls and says how long they took.
    pub fn measure(
        &self,
        context: &Context,
        mut repeat: impl FnMut(u64) -> allfold::Result<Duration>,
    ) -> allfold::Result<f64> {
        // A batch takes its slowest rank's time. Agreeing on that also lines the ranks up for the next.
        let mut batch = |calls: u64| {
            let mut time = [repeat(calls)?.as_secs_f64() * 1e6 / calls.max(1) as f64];
            context.all_reduce(&mut time, ReduceOp::Max).map(|()| time[0])
        };
        batch(self.warmup)?;
        if let Some(calls) = self.iters {
            return batch(calls);
        }
        let calls = ((BATCH_US / batch(TRIAL_CALLS)?) as u64).clamp(1, MOST_CALLS);
        let mut times = (0..BATCHES).map(|_| batch(calls)).collect::<Result<Vec<_>, _>>()?;
        times.sort_by(f64::total_cmp);
        Ok(times[BATCHES / 2])
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.iters {
            Some(calls) => write!(f, "the mean of {calls} calls")?,
            None => write!(f, "the median of {BATCHES} batches of about {} ms", BATCH_US / 1e3)?,
        }
        write!(f, " on the slowest rank, after {} warm-up calls", self.warmup)
    }
}
