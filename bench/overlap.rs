//! How much an all-reduce adds to a computation of the same length that it overlaps.
//! `bench/overlap.py` runs it on a 1 Gbit/s link.

use std::hint::black_box;
use std::time::Instant;

use allfold::{Context, ReduceOp, Result};

const BYTES: usize = 8 << 20;
const ROUNDS: usize = 15;

/// Keeps one core busy, and touches no memory.
fn compute(steps: u64) {
    black_box(
        (0..steps).fold(1u64, |state, step| {
            black_box(state.wrapping_mul(6_364_136_223_846_793_005) ^ step)
        }),
    );
}

/// Milliseconds on the slowest rank.
fn time(context: &Context, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    context.barrier()?;
    let began = Instant::now();
    work()?;
    let mut spent = [began.elapsed().as_secs_f64() * 1e3];
    context.all_reduce(&mut spent, ReduceOp::Max)?;
    Ok(spent[0])
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn main() -> Result<()> {
    let context = Context::from_env()?;
    let mut data = vec![0.0f32; BYTES / size_of::<f32>()];
    let computing = |steps| {
        time(&context, || {
            compute(steps);
            Ok(())
        })
    };
    let alone =
        (0..ROUNDS).map(|_| time(&context, || context.all_reduce(&mut data, ReduceOp::Sum)));
    let all_reduce = median(alone.collect::<Result<_>>()?);
    let trial = 10_000_000;
    let per_trial = median((0..ROUNDS).map(|_| computing(trial)).collect::<Result<_>>()?);
    let steps = (trial as f64 * all_reduce / per_trial) as u64;

    let (mut apart, mut together) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        apart.push(computing(steps)?);
        together.push(time(&context, || {
            context.scope(|scope| {
                let request = scope.all_reduce(&mut data, ReduceOp::Sum);
                compute(steps);
                request.wait()
            })
        })?);
    }
    let (computation, both) = (median(apart), median(together));
    if context.rank() == 0 {
        let added = 100.0 * (both / computation - 1.0);
        println!(
            "all_reduce {all_reduce:.1} ms, computation {computation:.1} ms, both {both:.1} ms: {added:+.0}%"
        );
    }
    context.close()
}
