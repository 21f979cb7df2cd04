//! Jobs over RDMA. `.ci/rdma` runs them one at a time, in a machine with three software devices. The
//! jobs use `rxe0`. The port of `rxe1` is down, and `rxe2` reaches no other.

use std::fs;
use std::process::Command;
use std::time::Duration;

use serde_json::json;

use crate::job::{Job, Venue};
use crate::process::{Process, rank_words};

fn variables(venue: &Venue) -> String {
    format!("{} ALLFOLD_TRANSPORT=rdma ALLFOLD_INTERFACE=127.0.0.1", venue.variables)
}

/// Each rank is a host of its own. The last is started by the shell command `last`, as `"$@"`.
fn start(size: usize, venue: &Venue, last: &str) -> Job {
    Job::of((0..size).map(|rank| {
        let mut command = Command::new("sh");
        let script = if rank + 1 == size { last } else { PLAINLY };
        command.args(["-ec", script, "-"]).args(rank_words());
        (command, format!("{} ALLFOLD_HOST_ID={rank}", variables(venue)))
    }))
}

const PLAINLY: &str = r#"exec "$@""#;

/// Root may lock any amount of memory, unless it gives that up.
fn locking_at_most(kib: usize) -> String {
    format!(r#"ulimit -l {kib}; exec setpriv --bounding-set -ipc_lock "$@""#)
}

fn counter(path: &str) -> u64 {
    fs::read_to_string(format!("/sys/class/{path}")).unwrap().trim().parse().unwrap()
}

#[test]
#[ignore = "needs the machine of .ci/rdma"]
fn the_device_carries_the_bytes_and_tcp_does_not() {
    const BYTES: u64 = 2 << 20;
    let venue = Venue::stand_alone();
    let mut job = start(2, &venue, PLAINLY);
    job.ask("connect");
    job.ask("barrier");
    let read = || {
        ["infiniband/rxe0/ports/1/hw_counters/rcvd_pkts", "net/lo/statistics/rx_bytes"].map(counter)
    };
    let before = read();
    job.ranks[0].tell(&format!("send 1 {BYTES}"));
    job.ranks[1].ask(&format!("recv 0 {BYTES}"));
    job.ranks[0].hear_success();
    let [packets, over_tcp] = [0, 1].map(|index| read()[index] - before[index]);
    // A packet holds at most 4 KiB.
    assert!(packets >= BYTES / 4096 && over_tcp < 4096, "{packets} packets, {over_tcp} bytes");
    job.finish();
}

#[test]
#[ignore = "needs the machine of .ci/rdma"]
fn a_rank_that_is_killed_in_a_call_is_named_and_the_others_shrink() {
    let venue = Venue::stand_alone();
    let mut job = start(3, &venue, PLAINLY);
    job.ask("connect");
    job.ask("all_to_all 10");
    let sent = || counter("infiniband/rxe0/ports/1/hw_counters/sent_pkts");
    let before = sent();
    job.tell("all_reduce 1000000");
    while sent() < before + 100 {
        std::thread::yield_now();
    }
    job.ranks.remove(1);
    job.ranks.iter_mut().for_each(|rank| drop(rank.hear_error("failed: rank 1 (")));
    let pids = json!(job.ranks.iter().map(Process::pid).collect::<Vec<_>>());
    job.ask("shrink").iter().for_each(|shrunk| assert_eq!(shrunk["pids"], pids));
    job.ask("all_reduce 10000");
    job.finish();
}

#[test]
#[ignore = "needs the machine of .ci/rdma"]
fn every_rank_hears_why_one_cannot_use_rdma() {
    let hiding = |mount| format!(r#"exec unshare --mount sh -ec '{mount}; exec "$@"' - "$@""#);
    let library = "/usr/lib/x86_64-linux-gnu/libibverbs.so.1";
    for (script, words) in [
        (hiding(format!("mount --bind /dev/null {library}")), "Install libibverbs from rdma-core"),
        (hiding("mount -t tmpfs none /dev/infiniband".into()), "no InfiniBand or RoCE device"),
        (
            format!("ALLFOLD_RDMA_DEVICE=rxe1 {PLAINLY}"),
            "the port is down: rxe1:1. Check the cable",
        ),
        (format!("ALLFOLD_RDMA_DEVICE=rxe0:1:9 {PLAINLY}"), "rxe0:1:1 (RoCE v2 over IPv4, GID 10."),
        (locking_at_most(64), "may lock 64 KiB in all. Raise that with `ulimit -l unlimited`"),
    ] {
        let venue = Venue::stand_alone();
        let mut job = start(2, &venue, &script);
        job.tell("connect");
        job.ranks.iter_mut().for_each(|rank| drop(rank.hear_error(words)));
        job.finish();
    }
}

#[test]
#[ignore = "needs the machine of .ci/rdma"]
fn a_rank_that_cannot_lock_the_memory_of_a_later_link_has_its_limit_stated() {
    let venue = Venue::stand_alone();
    let mut job = start(3, &venue, &locking_at_most(800));
    job.ask("connect");
    job.ranks[0].tell("send 2 1");
    job.ranks[2].ask("recv 0 1");
    job.ranks[1].tell("send 2 1");
    job.ranks[1]
        .hear_error("each link locks 512 KiB and its queues, and this process may lock 800");
}

#[test]
#[ignore = "needs the machine of .ci/rdma"]
fn ports_that_do_not_reach_each_other_are_named() {
    let venue = Venue::stand_alone();
    let mut job =
        start(2, &venue, &format!("ALLFOLD_PEER_TIMEOUT=2 ALLFOLD_RDMA_DEVICE=rxe2 {PLAINLY}"));
    job.ask("connect");
    job.tell("barrier");
    let errors = job.ranks.iter_mut().map(|rank| rank.hear_error("barrier #1 failed").to_string());
    let errors: String = errors.collect();
    assert!(
        errors.contains("RDMA through rxe") && errors.contains("ALLFOLD_RDMA_DEVICE"),
        "{errors}"
    );
    println!("{errors}");
    job.finish();
}

#[test]
#[ignore = "needs the machine of .ci/rdma"]
fn a_link_that_is_first_needed_while_its_port_is_down_waits_for_that_port() {
    let set = |state| {
        assert!(
            Command::new("ip").args(["link", "set", "rdma0", state]).status().unwrap().success()
        )
    };
    let venue = Venue::stand_alone();
    let mut job = start(2, &venue, PLAINLY);
    job.ask("connect");
    let carried = || counter("infiniband/rxe0/ports/1/hw_counters/rcvd_pkts");
    let before = carried();
    set("down");
    job.tell("barrier");
    std::thread::sleep(Duration::from_secs(3));
    set("up");
    job.ranks.iter_mut().for_each(|rank| drop(rank.hear_success()));
    assert!(carried() > before);
    job.finish();
}

#[test]
#[ignore = "needs the machine of .ci/rdma"]
fn doctor_shows_the_device_and_tries_each_pair() {
    let venue = Venue::stand_alone();
    let mut ranks = ["a", "a", "b"]
        .into_iter()
        .enumerate()
        .map(|(rank, host)| {
            let variables =
                format!("{} RANK={rank} WORLD_SIZE=3 ALLFOLD_HOST_ID={host}", variables(&venue));
            let mut command = Command::new(env!("CARGO_BIN_EXE_allfold"));
            command.envs(variables.split(' ').map(|pair| pair.split_once('=').unwrap()));
            command.args(["doctor", "--pair-timeout", "20s"]).stdout(std::process::Stdio::piped());
            command.spawn().unwrap()
        })
        .collect::<Vec<_>>()
        .into_iter()
        .map(|rank| rank.wait_with_output().unwrap());
    let report = String::from_utf8(ranks.next().unwrap().stdout).unwrap();
    assert!(ranks.all(|rank| rank.status.success()), "{report}");
    let route = "rxe0:1:1 (RoCE v2 over IPv4, GID 10.99.0.1)";
    let texts =
        [&format!("rdma      {route}"), &format!("RDMA through {route}"), "ok  rdma", "ok  shm"];
    assert_eq!(texts.map(|text| report.matches(text).count()), [3, 4, 4, 2], "{report}");
    println!("{report}");
}
