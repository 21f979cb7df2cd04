//! What a rank costs in processor time, sockets, threads and memory.

use std::time::{Duration, Instant};
use std::{env, thread};

use serde_json::json;

use crate::job::{Job, LINKS, Venue};
use crate::process::{PATIENCE, Process};
use crate::sys;

#[test]
fn a_waiting_rank_uses_under_a_hundredth_of_a_core() {
    const WATCH: Duration = Duration::from_secs(4);
    let mut jobs = Vec::new();
    for link in LINKS {
        let mut job = Job::start(4, &Venue::stand_alone(), link);
        job.ask("connect");
        job.ask("all_to_all 1");
        // The last rank is busy elsewhere.
        let orders = ["all_reduce 1000000", "recv 3 1", "send 3 1000000"];
        job.ranks.iter_mut().zip(orders).for_each(|(rank, order)| rank.tell(order));
        jobs.push(job);
    }
    // Ranks 1 and 2 wait for a store that never starts, or in one for a rank that never comes.
    for venue in [Venue::at_rank_0(), Venue::stand_alone()] {
        let mut job = Job::start(3, &venue, "");
        job.ranks[1..].iter_mut().for_each(|rank| rank.tell("connect"));
        jobs.push(job);
    }
    let times = || jobs.iter().flat_map(|job| &job.ranks).map(sys::processor_time);
    // A wait's start is busy, and on a loaded machine it may come late.
    let began = Instant::now();
    loop {
        let before: Vec<_> = times().collect();
        thread::sleep(WATCH);
        let used: Vec<_> =
            times().zip(before).map(|(now, then)| now.saturating_sub(then)).collect();
        println!("used in {WATCH:?}: {used:?}");
        if used.iter().all(|used| *used < WATCH / 100) {
            break;
        }
        assert!(began.elapsed() < 4 * WATCH);
    }
}

#[test]
fn a_thousand_contexts_leave_descriptors_threads_memory_and_keys_level() {
    thread::scope(|scope| {
        scope.spawn(|| assert_cycles_are_level(&Venue::at_rank_0(), LINKS[0]));
        assert_cycles_are_level(&Venue::stand_alone(), LINKS[1]);
    });
}

fn assert_cycles_are_level(venue: &Venue, link: &str) {
    let mut job = Job::start(2, venue, link);
    let threads: Vec<_> = job.ranks.iter().map(sys::threads).collect();
    // The first leaves tokio's one pipe for signals, and the allocator takes a while to settle.
    job.ask("cycle 100");
    let held = |rank: &Process| (sys::descriptors(rank), sys::memory(rank));
    let before: Vec<_> = job.ranks.iter().map(held).collect();
    (0..10).for_each(|_| drop(job.ask("cycle 100")));
    for ((rank, threads), (descriptors, warm)) in job.ranks.iter().zip(threads).zip(before) {
        assert_eq!((sys::descriptors(rank), sys::shared_mappings(rank)), (descriptors, vec![]));
        // A thread that has been joined may still be listed for a moment.
        let began = Instant::now();
        while sys::threads(rank) != threads {
            assert!(began.elapsed() < PATIENCE, "{} threads", sys::threads(rank));
            thread::yield_now();
        }
        let growth = sys::memory(rank).saturating_sub(warm);
        println!("{link}: memory grew by {growth} bytes");
        assert!(growth < 1 << 20);
    }
    assert_eq!(venue.store.as_ref().map_or(0, |store| store.key_count()), 0);
    job.finish();
}

/// `TEST_RANKS=256` makes it a larger job, whose pipes and store need `ulimit -n 4096`. On two cores,
/// the first call of 512 ranks takes about as long as [`PATIENCE`].
#[test]
fn a_job_needs_few_sockets_and_store_requests() {
    let size: usize = env::var("TEST_RANKS").map_or(32, |size| size.parse().unwrap());
    let log = size.next_power_of_two().ilog2() as usize;
    let (venue, began) = (Venue::stand_alone(), Instant::now());
    let mut job = Job::start(size, &venue, "");
    println!("{size} ranks started after {:?}", began.elapsed());
    let requests: u64 = job.ask("count_requests").iter().map(|it| it.as_u64().unwrap()).sum();
    println!("met after {:?}, in {requests} store requests", began.elapsed());
    for order in ["barrier", "all_reduce 2", "broadcast 2", "all_reduce 300000", "broadcast 300000"]
    {
        job.ask(order);
        println!("{order} done after {:?}", began.elapsed());
    }
    let sockets = |rank| sys::descriptors(rank).iter().filter(|it| it.contains("socket:")).count();
    let most = job.ranks.iter().map(sockets).max().unwrap();
    let memory: usize = job.ranks.iter().map(sys::memory).sum();
    job.finish();
    println!("ended after {:?}", began.elapsed());
    println!("at most {most} sockets a rank, and {} MiB of private memory in all", memory >> 20);
    assert!(most <= 4 * log && requests as usize <= 4 * size * log);
}

#[test]
fn shared_memory_is_in_no_file_that_a_kill_could_leave() {
    let mut job = Job::start(3, &Venue::stand_alone(), "");
    job.ask("connect");
    job.ask("all_to_all 100000");
    for rank in &job.ranks {
        let mappings = sys::shared_mappings(rank);
        assert!((2..=3).contains(&mappings.len()), "the arena and one or two links: {mappings:?}");
        let is_nameless = |it: &String| it.starts_with("/memfd:") && it.ends_with(" (deleted)");
        assert!(mappings.iter().all(is_nameless), "{mappings:?}");
    }
}

/// `TEST_RANKS=64` makes it a larger job. On two cores, 256 ranks do not finish within [`PATIENCE`].
#[test]
fn a_host_whose_ranks_all_have_links_needs_little_shared_memory() {
    let size: usize = env::var("TEST_RANKS").map_or(24, |size| size.parse().unwrap());
    let mut job = Job::start(size, &Venue::stand_alone(), "ALLFOLD_ALGORITHM=pairwise");
    for order in ["connect", "all_to_all 1000", "all_reduce 300000", "all_reduce 2"] {
        job.ask(order);
    }
    let each = job.ranks.iter().map(sys::shared_memory).sum::<usize>() / size;
    job.finish();
    println!("{} KiB of shared memory a rank", each >> 10);
    assert!((1 << 20..4 << 20).contains(&each));
}

#[test]
fn with_no_room_for_shared_memory_the_job_runs_over_tcp_and_says_so() {
    let mut job = Job::start(3, &Venue::stand_alone(), "ALLFOLD_LOG=warn");
    job.ask("limit_files 4096");
    job.ask("connect");
    job.ask("all_to_all 100000");
    assert!(job.ask("report").iter().all(|report| report["links"] == json!(["tcp", "tcp"])));
    let log: String = job.ranks.iter_mut().map(Process::finish).collect();
    assert!(log.contains("using TCP to a peer: cannot share memory with it"), "{log}");
    assert!(log.contains("using links: cannot share memory with the whole group"), "{log}");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn zero_copy_that_is_off_is_safe_in_a_sandbox_that_kills_for_it() {
    for (setting, survives) in [("off", true), ("on", false)] {
        let variables = format!("ALLFOLD_TRANSPORT=tcp ALLFOLD_ZERO_COPY={setting}");
        let mut job = Job::start(2, &Venue::stand_alone(), &variables);
        job.ranks[0].ask("forbid_vmsplice");
        job.ask("connect");
        job.ask("barrier");
        // Enough for `auto` to try zero-copy.
        job.ranks[0].tell("send 1 100000000");
        job.ranks[1].tell("recv 0 100000000");
        assert_eq!(job.ranks[0].next_answer().is_some(), survives, "{setting}");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_receiver_reads_the_senders_memory_unless_zero_copy_is_off() {
    for (setting, survives) in [("off", true), ("on", false)] {
        let mut job = Job::start(2, &Venue::stand_alone(), &format!("ALLFOLD_ZERO_COPY={setting}"));
        job.ranks[1].ask("forbid_reading_processes");
        job.ask("connect");
        job.ask("barrier");
        job.ranks[0].tell("send 1 100000000");
        job.ranks[1].tell("recv 0 100000000");
        assert_eq!(job.ranks[1].next_answer().is_some(), survives, "{setting}");
    }
}
