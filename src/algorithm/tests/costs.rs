//! What the model says of the selected schedules.

use std::time::Duration;

use super::call::{Call, algorithm, hosts};
use super::model::{Link, time_at_depths_ns, time_ns};
use crate::algorithm::Collective::*;
use crate::algorithm::{Plan, Space, Span, Step};

const MIB: usize = 1 << 20;

/// The time of the selected plan, at the depths that ranks would choose if scratch were no limit.
fn selected_ns(call: &Call, network: Link) -> u64 {
    let plan = call.plan(None);
    let depth = |rank: usize| {
        let is_leader = call.hosts.members[call.hosts.host_of[rank]][0] == rank;
        let round_trip = Duration::from_nanos(if is_leader { 2 * network.latency_ns } else { 0 });
        plan.depth_for(&call.shape(rank), &call.hosts, &call.schedule(plan, rank, 0), round_trip)
    };
    time_at_depths_ns(call, plan, network, &(0..call.size()).map(depth).collect::<Vec<_>>())
}

#[test]
fn the_model_agrees_with_closed_forms() {
    let network = Link::network(8.0);
    let time = |collective, name, segments, depth| {
        let call = Call::new(collective, hosts(8, 1), 200_000);
        time_ns(&call, Plan { algorithm: algorithm(name), segments, depth }, network)
    };
    assert_eq!(time(AllReduce, "doubling", 1, 1), 3 * (30_000 + 800_000));
    assert_eq!(time(AllReduce, "ring", 1, 1), 14 * (30_000 + 100_000));
    assert_eq!(time(Broadcast, "chain", 8, 8), 7 * (30_000 + 100_000) + 700_000);
}

#[test]
fn large_calls_keep_a_slow_line_busy() {
    let (network, bytes) = (Link::network(1.0), 8 * MIB);
    for size in [4, 5] {
        let (block, others) = (bytes / size, bytes / size * (size - 1));
        for (collective, block, busiest) in [
            (AllReduce, bytes, 2 * others),
            (Broadcast, bytes, bytes),
            (Reduce, bytes, bytes),
            (AllGather, block, others),
            (ReduceScatter, block, others),
            (AllToAll, block, others),
        ] {
            let call = Call::new(collective, hosts(size, 1), block / 4);
            let ratio =
                time_ns(&call, call.plan(None), network) as f64 / network.busy_ns(busiest) as f64;
            println!("{collective:?} on {size} hosts: {ratio:.3} times the line's time");
            assert!((0.99..1.15).contains(&ratio), "{collective:?} on {size}: {ratio}");
        }
    }
}

#[test]
fn long_links_cost_few_round_trips() {
    for (size, gigabits, round_trip_ms) in
        [(2, 10.0, 20), (3, 1.0, 2), (4, 1.0, 20), (7, 0.1, 80), (16, 1.0, 20)]
    {
        let latency_ns = round_trip_ms * 500_000;
        let network = Link { latency_ns, ..Link::network(gigabits) };
        for bytes in [64, 16 << 10, 256 << 10, MIB, 16 * MIB] {
            let (block, others) = (bytes / size, bytes / size * (size - 1));
            for (collective, block, busiest) in [
                (AllReduce, bytes, 2 * others),
                (AllGather, block, others),
                (ReduceScatter, block, others),
                (AllToAll, block, others),
            ] {
                let call = Call::new(collective, hosts(size, 1), block / 4);
                let time = selected_ns(&call, network);
                let ratio = time as f64 / (network.busy_ns(busiest) + 3 * latency_ns) as f64;
                assert!(ratio < 1.15, "{collective:?} of {bytes} on {size}: {ratio}");
            }
        }
    }
}

#[test]
fn hosts_of_many_ranks_keep_short_and_long_lines_busy() {
    let call = Call::new(AllReduce, hosts(32, 8), 16 * MIB);
    for (latency_ns, allowed) in [(30_000, 1.03), (10_000_000, 1.25)] {
        let network = Link { latency_ns, ..Link::network(10.0) };
        let limit = network.busy_ns(96 * MIB) + 3 * latency_ns;
        let ratio = selected_ns(&call, network) as f64 / limit as f64;
        assert!(ratio < allowed, "{ratio} at {latency_ns} ns");
    }
}

/// Gloo's ring takes 2(p−1) steps with two half-chunks in flight, so each step costs the longer of
/// a half-chunk's trip and a chunk's time on the line. Ranks in order cross each link once; of the
/// steps that a half-chunk takes, only those between hosts are charged a latency.
fn gloo_ring_ns(size: usize, per_host: usize, bytes: usize, network: Link) -> f64 {
    let chunk = bytes as f64 / size as f64 / network.bytes_per_ns;
    let trip = (network.latency_ns as f64 + chunk / 2.0) / per_host as f64;
    2.0 * (size - 1) as f64 * trip.max(chunk)
}

#[test]
#[ignore = "prints the table in docs/performance.md"]
fn print_arena_table() {
    println!("| Call | Ranks | Size | Rounds | Written to shared memory | Read from it |");
    println!("|---|--:|--:|--:|--:|--:|");
    let cases = [
        (AllReduce, 8),
        (AllReduce, 64 << 10),
        (AllReduce, MIB),
        (Broadcast, MIB),
        (AllToAll, MIB),
    ];
    for (size, (collective, bytes)) in
        [8, 32, 64].into_iter().flat_map(|size| cases.map(|it| (size, it)))
    {
        let count = bytes / 4 / if collective == AllToAll { size } else { 1 };
        let call =
            Call { arena: Some(256 << 10), ..Call::new(collective, hosts(size, size), count) };
        let shared = |span: Span| if let Space::Published(_) = span.space { span.len } else { 0 };
        let (mut barriers, mut written, mut read) = (0, 0, 0);
        for step in call.schedules(call.plan(None)).concat().into_iter().flat_map(|it| it.steps) {
            match step {
                Step::Barrier => barriers += 1,
                Step::Publish { from, .. } => written += from.len,
                Step::Copy { from, .. } => read += shared(from),
                Step::Reduce { left, right, .. } => read += shared(left) + shared(right),
                _ => {}
            }
        }
        let [written, read] = [written, read].map(|len| len * 4 / bytes);
        println!(
            "| {collective:?} | {size} | {bytes} | {} | {written} | {read} |",
            barriers / size
        );
    }
}

#[test]
#[ignore = "prints the table in docs/algorithms.md"]
fn print_model_table() {
    let network = Link::network(10.0);
    println!("| Ranks | Ranks a host | Size | Algorithm | allfold, ms | Gloo's ring, ms |");
    println!("|--:|--:|--:|---|--:|--:|");
    for (size, per_host) in [64, 512, 4096].into_iter().flat_map(|size| [(size, 1), (size, 8)]) {
        for (label, bytes) in [("8 B", 8), ("1 MiB", MIB), ("16 MiB", 16 * MIB)] {
            let call = Call::new(AllReduce, hosts(size, per_host), bytes / 4);
            let plan = call.plan(None);
            let ours = selected_ns(&call, network) as f64 / 1e6;
            let gloo = gloo_ring_ns(size, per_host, bytes, network) / 1e6;
            println!(
                "| {size} | {per_host} | {label} | `{:?}` | {ours:.2} | {gloo:.2} |",
                plan.algorithm
            );
        }
    }
}
