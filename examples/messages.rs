//! Tagged messages: rank 0 hands out jobs and takes the answers in any order, with a timeout.

use std::time::Duration;

use allfold::{Context, Error};

const JOB: u32 = 1;
const ANSWER: u32 = 2;

fn main() -> allfold::Result<()> {
    let context = Context::from_env()?;
    match context.rank() {
        0 if context.size() == 1 => println!("there are no workers: start two ranks or more"),
        0 => lead(&context)?,
        _ => work(&context)?,
    }
    context.close()
}

fn lead(context: &Context) -> allfold::Result<()> {
    let mut workers: Vec<usize> = (1..context.size()).collect();
    let mut answer = [0u64];

    // No worker has a job yet, so this times out. That harms no later call.
    match context.with_timeout(Duration::from_millis(50)).recv_any(&mut answer, &workers, ANSWER) {
        Err(error @ Error::TimedOut { .. }) => println!("too early: {error}"),
        other => println!("unexpectedly, {:?}", other?),
    }

    for &worker in &workers {
        let job: Vec<u64> = (1..=10 * worker.min(100) as u64).collect();
        context.send(&job, worker, JOB)?;
    }
    while !workers.is_empty() {
        let received = context.recv_any(&mut answer, &workers, ANSWER)?;
        println!("rank {} answered {}", received.source, answer[0]);
        workers.retain(|&worker| worker != received.source);
    }
    Ok(())
}

fn work(context: &Context) -> allfold::Result<()> {
    // A message may be shorter than its buffer.
    let mut job = [0u64; 1000];
    let received = context.recv(&mut job, 0, JOB)?;
    context.send(&[job[..received.len].iter().sum::<u64>()], 0, ANSWER)
}
