//! Networks that fail between hosts that stay alive, for a while or for some pairs.

use std::time::Duration;

use serde_json::{Value, json};

use super::host::{AT_NODE_0, Cluster, Host, assert_has};
use crate::job::Job;
use crate::process::Process;

/// One rank on each host, with a peer timeout of so many `seconds`.
fn connected<const N: usize>(cluster: &Cluster<N>, seconds: u64) -> Job {
    let variables = format!("{AT_NODE_0} ALLFOLD_PEER_TIMEOUT={seconds}");
    let mut job = Job::of(cluster.hosts.iter().map(|host| host.rank(&variables)));
    job.ask("connect");
    job
}

pub fn pids(job: &Job) -> Value {
    json!(job.ranks.iter().map(Process::pid).collect::<Vec<_>>())
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn an_outage_within_the_peer_timeout_only_pauses_the_job() {
    let cluster = Cluster::<4>::new();
    let mut job = connected(&cluster, 30);
    job.ask("all_reduce 1");
    cluster.hosts[2].run("ip link set eth0 down");
    job.tell("all_reduce 1\nall_to_all 1000");
    // Long enough for the dials that look for the cause to find no route.
    std::thread::sleep(Duration::from_secs(4));
    cluster.hosts[2].run("ip link set eth0 up");
    for _ in 0..2 {
        job.ranks.iter_mut().for_each(|rank| drop(rank.hear_success()));
    }
}

/// Rank 2 is patient, so it never notices that the others have lost it.
#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn after_a_long_outage_shrink_gathers_everyone() {
    let cluster = Cluster::<3>::new();
    let rank = |(host, seconds): (&Host, _)| {
        host.rank(&format!("{AT_NODE_0} ALLFOLD_PEER_TIMEOUT={seconds}"))
    };
    let mut job = Job::of(cluster.hosts.iter().zip([2, 2, 3600]).map(rank));
    job.ask("connect");
    job.ask("all_to_all 1");
    cluster.hosts.iter().for_each(|host| host.drop_packets("meta l4proto tcp"));
    for (rank, other) in [(0, 1), (0, 2), (1, 0), (1, 2)] {
        job.ranks[rank].tell(&format!("recv {other} 1"));
        job.ranks[rank].hear_error(&format!("rank {other} ("));
    }
    cluster.hosts.iter().for_each(Host::stop_dropping_packets);
    let all = pids(&job);
    job.ask("shrink").iter().for_each(|shrunk| assert_eq!(shrunk["pids"], all));
    job.ask("all_to_all 100000");
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn of_two_ranks_that_cannot_reach_each_other_one_is_left_out() {
    for (low, high, is_two_way) in [(2, 3, true), (0, 1, false)] {
        let cluster = Cluster::<4>::new();
        let mut job = connected(&cluster, 2);
        job.ask("all_to_all 1");
        cluster.hosts[low].drop_packets(&format!("ip saddr 10.0.0.1{high}"));
        if is_two_way {
            cluster.hosts[high].drop_packets(&format!("ip saddr 10.0.0.1{low}"));
        }
        job.ranks[low].tell(&format!("recv {high} 1"));
        job.ranks[low].hear_error(&format!("rank {high} ("));
        job.tell("shrink");
        job.ranks.remove(high).hear_error("was evicted");
        let rest = pids(&job);
        job.ranks.iter_mut().for_each(|rank| assert_eq!(rank.hear_success()["pids"], rest));
        job.ask("all_to_all 1000");
    }
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_rank_behind_a_firewall_is_not_called_absent() {
    let cluster = Cluster::<2>::new();
    let mut job = connected(&cluster, 3600);
    cluster.hosts.iter().for_each(|host| host.drop_packets("tcp flags syn / syn,ack"));
    job.ask("timeout 1");
    job.tell("barrier");
    for rank in &mut job.ranks {
        let error = &rank.hear_error("could not be reached")["error"];
        ["firewall", "ALLFOLD_PORTS"].iter().for_each(|words| assert_has(error, words));
    }
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn one_of_two_carries_on_only_if_it_vouches_for_a_host_that_refuses_no_dial() {
    let cluster = Cluster::<2>::new();
    let mut job = connected(&cluster, 2);
    job.ask("barrier");
    cluster.hosts[0].run("ip link set eth0 down");
    job.ranks.remove(0);
    job.ask("timeout 2");
    job.tell("shrink");
    job.ranks[0].hear_error("more than half of the 2 ranks");
    assert_eq!(job.ask("shrink 0")[0]["pids"], pids(&job));
    job.ask("all_reduce 10");
}
