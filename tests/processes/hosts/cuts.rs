//! Hosts that vanish without closing their connections.

use std::time::{Duration, Instant};

use serde_json::json;

use super::host::{AT_NODE_0, Cluster, Host};
use crate::job::Job;
use crate::process::Process;

const PEER_TIMEOUT: Duration = Duration::from_secs(4);

fn connected(cluster: &Cluster<3>) -> Job {
    let seconds = PEER_TIMEOUT.as_secs();
    let mut job = cluster.job(&format!("{AT_NODE_0} ALLFOLD_PEER_TIMEOUT={seconds}"));
    job.ask("connect");
    job
}

/// Cuts the last host off from the others, and says when.
fn cut(cluster: &Cluster<3>) -> Instant {
    cluster.hosts[..2].iter().for_each(|host| host.drop_packets("ip saddr 10.0.0.12"));
    cluster.hosts[2].drop_packets("meta l4proto tcp");
    Instant::now()
}

fn assert_named(majority: &mut [Process], since: Instant) {
    for rank in majority {
        rank.hear_error("(node2, pid ");
        let delay = rank.answered - since;
        println!("named after {delay:?}");
        assert!(delay < 4 * PEER_TIMEOUT);
    }
}

fn cut_between(before: &str, after: &str) {
    let cluster = Cluster::new();
    let mut job = connected(&cluster);
    job.ask(before);
    let since = cut(&cluster);
    job.tell(after);
    assert_named(&mut job.ranks[..4], since);
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_host_that_vanishes_before_anyone_has_dialled_it_is_named() {
    cut_between("ready", "all_reduce 1");
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_host_that_vanishes_between_calls_is_named() {
    cut_between("all_to_all 1", "all_reduce 1000000");
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn after_a_cut_amid_work_only_the_larger_side_carries_on() {
    let cluster = Cluster::new();
    let mut job = connected(&cluster);
    job.tell("endure 0");
    let (since, (majority, minority)) = (cut(&cluster), job.ranks.split_at_mut(4));
    assert_named(majority, since);
    let pids = json!(majority.iter().map(Process::pid).collect::<Vec<_>>());
    majority.iter_mut().for_each(|rank| assert_eq!(rank.hear_success()["pids"], pids));
    majority[0].tell("enough");
    majority.iter_mut().for_each(|rank| drop(rank.hear_success()));
    for rank in minority {
        assert!(rank.hear_error("")["ranks"][0].as_u64().unwrap() < 4);
        rank.hear_error("more than half of the 6 ranks that may be alive");
    }
}

/// The last host sleeps through the cut, as a paused machine does, and wakes to closed connections.
#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_cut_that_heals_gives_no_second_group() {
    for before in ["ready", "all_to_all 1"] {
        let cluster = Cluster::<3>::new();
        let rank = |rank: usize| {
            let seconds = if rank < 4 { PEER_TIMEOUT.as_secs() } else { 3600 };
            cluster.hosts[rank / 2].rank(&format!("{AT_NODE_0} ALLFOLD_PEER_TIMEOUT={seconds}"))
        };
        let mut job = Job::of((0..6).map(rank));
        job.ask("connect");
        job.ask(before);
        let (since, (majority, minority)) = (cut(&cluster), job.ranks.split_at_mut(4));
        majority.iter_mut().for_each(|rank| rank.tell("all_to_all 1"));
        assert_named(majority, since);
        majority.iter_mut().for_each(|rank| rank.tell("shrink"));
        majority.iter_mut().for_each(|rank| drop(rank.hear_success()));

        cluster.hosts.iter().for_each(Host::stop_dropping_packets);
        for rank in &mut *minority {
            rank.ask("timeout 5");
            rank.tell("shrink");
        }
        for rank in minority {
            rank.hear_error("was evicted: ranks 0, 1, 2, 3 carried on without it");
        }
    }
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_store_host_that_vanishes_in_the_rendezvous_is_named() {
    let cluster = Cluster::<3>::new();
    let variables = format!("{AT_NODE_0} ALLFOLD_PEER_TIMEOUT={}", PEER_TIMEOUT.as_secs());
    let mut job = Job::of(cluster.hosts.iter().map(|host| host.rank(&variables)));
    job.ranks[..2].iter_mut().for_each(|rank| rank.tell("connect"));
    // The store has answered rank 1, which now waits there for rank 2.
    cluster.hosts[1].run(
        "timeout 30 sh -c 'until ss -Htni dport 29500 | grep -q bytes_received; do sleep 0.05; done'",
    );
    cluster.hosts[1].drop_packets("meta l4proto tcp");
    let since = Instant::now();
    assert_eq!(job.ranks[1].hear_error("rank 0")["ranks"], json!([0]));
    assert!(since.elapsed() < 6 * PEER_TIMEOUT);
}
