//! What one operation costs among 1,000 outstanding ones and among 100,000, and what a call costs
//! beside idle links. Run it with `cargo run --release --example bench_scaling`.

use std::thread;
use std::time::{Duration, Instant};

use allfold::store::MemoryStore;
use allfold::{Context, Error, Options, ReduceOp, Result, TcpDevice};

const ROUNDS: usize = 9;

/// Times `count` operations, with rank 0's and rank 1's contexts.
type Case = fn(&[Context], usize) -> Result<Duration>;

/// Every rank's context, each on a device of its own.
fn world(size: usize) -> Result<Vec<Context>> {
    let (store, mut options) = (MemoryStore::new(), Options::default());
    options.interface = Some("127.0.0.1".into());
    let connect = |rank| Context::connect(&store, &TcpDevice::new(&options)?, rank, size);
    thread::scope(|threads| {
        let ranks: Vec<_> = (0..size).map(|rank| threads.spawn(move || connect(rank))).collect();
        ranks.into_iter().map(|rank| rank.join().expect("no rank panics")).collect()
    })
}

fn time(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let began = Instant::now();
    work().map(|()| began.elapsed())
}

/// Rank 0 receives its own messages, newest first.
fn match_unexpected(ranks: &[Context], count: usize) -> Result<Duration> {
    let (context, tags) = (&ranks[0], 0..count as u32);
    tags.clone().chain([u32::MAX]).try_for_each(|tag| context.send(&[0u8], 0, tag))?;
    context.recv(&mut [0u8], 0, u32::MAX)?;
    time(|| tags.rev().try_for_each(|tag| context.recv(&mut [0u8], 0, tag).map(drop)))
}

/// Rank 0 sends to its own receives, newest first.
fn match_posted(ranks: &[Context], count: usize) -> Result<Duration> {
    let (context, mut rows) = (&ranks[0], vec![[0u8]; count]);
    context.scope(|scope| {
        let receives: Vec<_> =
            (0..).zip(&mut rows).map(|(tag, row)| scope.recv(row, 0, tag)).collect();
        time(|| {
            receives.iter().enumerate().rev().try_for_each(|(tag, receive)| {
                context.send(&[0u8], 0, tag as u32)?;
                receive.wait().map(drop)
            })
        })
    })
}

fn cancel_receive(ranks: &[Context], count: usize) -> Result<Duration> {
    let mut rows = vec![[0u8]; count];
    ranks[0].scope(|scope| {
        let receives: Vec<_> =
            (0..).zip(&mut rows).map(|(tag, row)| scope.recv(row, 0, tag)).collect();
        time(|| {
            receives.iter().rev().for_each(|receive| receive.cancel());
            Ok(())
        })
    })
}

fn cancel_send(ranks: &[Context], count: usize) -> Result<Duration> {
    // Too long to go before its receive.
    let message = vec![0u8; 2 << 20];
    ranks[0].scope(|scope| {
        let sends: Vec<_> = (0..count as u32).map(|tag| scope.send(&message, 0, tag)).collect();
        ranks[0].send(&[0u8], 0, u32::MAX)?;
        ranks[0].recv(&mut [0u8], 0, u32::MAX)?;
        time(|| {
            sends.iter().rev().for_each(|send| send.cancel());
            Ok(())
        })
    })
}

/// Receives time out one by one, while `count` others wait. This times the thread's own work, by
/// giving them no time at all.
fn expire_timer(ranks: &[Context], count: usize) -> Result<Duration> {
    const EXPIRING: usize = 1000;
    let (hasty, mut rows) = (ranks[0].with_timeout(Duration::ZERO), vec![[0u8]; count + EXPIRING]);
    let (waiting, expiring) = rows.split_at_mut(count);
    ranks[0].scope(|scope| {
        let others: Vec<_> = (0..).zip(waiting).map(|(tag, row)| scope.recv(row, 0, tag)).collect();
        hasty.recv(&mut [0u8], 0, u32::MAX).expect_err("nothing is sent");
        let spent = time(|| {
            let receives: Vec<_> =
                expiring.iter_mut().map(|row| scope.on(&hasty).recv(row, 0, u32::MAX)).collect();
            assert!(receives.iter().all(|it| matches!(it.wait(), Err(Error::TimedOut { .. }))));
            Ok(())
        });
        others.iter().for_each(|receive| receive.cancel());
        spent.map(|spent| spent * (count / EXPIRING) as u32)
    })
}

/// Rank 0 starts all its all-reduces before rank 1 starts any.
fn queue_collective(ranks: &[Context], count: usize) -> Result<Duration> {
    let mut rows = vec![[0u32]; count];
    ranks[0].scope(|scope| {
        let spent = time(|| {
            rows.iter_mut().for_each(|row| drop(scope.all_reduce(row, ReduceOp::Sum)));
            Ok(())
        });
        let other = || (0..count).try_for_each(|_| ranks[1].all_reduce(&mut [0u32], ReduceOp::Sum));
        thread::scope(|threads| {
            let other = threads.spawn(other);
            scope.wait_all().and(other.join().expect("no rank panics"))
        })?;
        spent
    })
}

/// An all-reduce in a group of one, on a device that has a link to each of the other ranks.
fn call_beside_links(ranks: &[Context], count: usize) -> Result<Duration> {
    for other in &ranks[1..] {
        other.send(&[0u8], 0, 0)?;
        ranks[0].recv(&mut [0u8], other.rank(), 0)?;
    }
    let alone = ranks[0].subgroup(&[0])?;
    time(|| (0..count).try_for_each(|_| alone.all_reduce(&mut [0u64], ReduceOp::Sum)))
}

/// Prints the median nanoseconds for one operation in each of two settings, which take turns.
fn compare(name: &str, case: Case, settings: [(&[Context], usize); 2]) -> Result<()> {
    let mut times = [const { Vec::new() }; 2];
    for _ in 0..ROUNDS {
        for (times, (ranks, count)) in times.iter_mut().zip(settings) {
            times.push(case(ranks, count)?.as_nanos() as f64 / count as f64);
        }
    }
    let [few, many] = times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    });
    println!("{name:<34} {few:>8.0} {many:>8.0} {:>6.2}", many / few);
    Ok(())
}

fn main() -> Result<()> {
    let pair = world(2)?;
    println!("{:<34} {:>8} {:>8} {:>6}", "ns, with so many outstanding", 1000, 100_000, "ratio");
    for (name, case) in [
        ("match an unexpected message", match_unexpected as Case),
        ("match a posted receive", match_posted),
        ("cancel a receive", cancel_receive),
        ("cancel a send", cancel_send),
        ("expire a timer", expire_timer),
        ("queue a collective", queue_collective),
    ] {
        compare(name, case, [(&pair, 1000), (&pair, 100_000)])?;
    }
    println!("{:<34} {:>8} {:>8} {:>6}", "ns, with so many idle links", 0, 63, "ratio");
    compare("a call", call_beside_links, [(&world(1)?, 1_000_000), (&world(64)?, 1_000_000)])
}
