//! What a link between hosts does by itself: it resumes after a reset, waits out an outage, and
//! opens more connections.

use std::thread;
use std::time::Duration;

use super::host::{AT_NODE_0, Cluster, Host, assert_has};
use crate::job::Job;
use crate::random::Random;

const ADDRESSES: [&str; 3] = ["10.0.0.10", "10.0.0.11", "10.0.0.12"];

fn connected<const N: usize>(cluster: &Cluster<N>, variables: &str) -> Job {
    let variables = format!("{AT_NODE_0} {variables}");
    let mut job = Job::of(cluster.hosts.iter().map(|host| host.rank(&variables)));
    job.ask("connect");
    job.ask("all_to_all 1");
    job
}

fn finish_work(job: &mut Job) {
    job.ranks[0].tell("enough");
    job.ranks.iter_mut().for_each(|rank| drop(rank.hear_success()));
}

/// The ranks check every byte that they get.
fn assert_resets_go_unnoticed(variables: &str) {
    let (cluster, mut random) = (Cluster::<3>::new(), Random(1));
    let mut job = connected(&cluster, variables);
    for work in ["work 0", "work_on_windows 300000"] {
        job.tell(work);
        for _ in 0..15 {
            let (near, step) = (random.below(3), 1 + random.below(2));
            cluster.hosts[near].reset_connections(ADDRESSES[(near + step) % 3]);
            random.pause(16);
        }
        finish_work(&mut job);
    }
    for report in job.ask("report") {
        assert!(report["reconnections"].as_u64().unwrap() >= 5, "{report}");
    }
    job.finish();
}

#[test]
#[ignore = "needs root and iproute2"]
fn no_call_notices_a_reset() {
    assert_resets_go_unnoticed("");
    assert_resets_go_unnoticed("ALLFOLD_STREAMS=3 ALLFOLD_SECRET=a-secret-for-this-test");
}

#[test]
#[cfg(feature = "tls")]
#[ignore = "needs root and iproute2"]
fn no_call_notices_a_reset_with_tls() {
    let directory = tempfile::tempdir().unwrap();
    let made = rcgen::generate_simple_self_signed(["rank".to_owned()]).unwrap();
    let [certificate, key] = ["certificate", "key"].map(|name| directory.path().join(name));
    std::fs::write(&certificate, made.cert.pem()).unwrap();
    std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    let (certificate, key) = (certificate.display(), key.display());
    for streams in [1, 2] {
        assert_resets_go_unnoticed(&format!(
            "ALLFOLD_TLS_CERT={certificate} ALLFOLD_TLS_KEY={key} ALLFOLD_TLS_CA={certificate}
            ALLFOLD_STREAMS={streams}"
        ));
    }
}

/// Rank 0 has dialled rank 1, or will.
fn send_and_answer(job: &mut Job) {
    job.ranks[0].ask("send 1 1000");
    job.ranks[1].ask("recv 0 1000");
    job.ranks[1].ask("send 0 1000");
    job.ranks[0].ask("recv 1 1000");
}

fn unlinked_pair(cluster: &Cluster<2>) -> Job {
    let mut job = Job::of(cluster.hosts.iter().map(|host| host.rank(AT_NODE_0)));
    job.ask("connect");
    job
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn no_call_notices_a_reset_at_any_step_of_the_handshake() {
    for (host, step) in [0, 1].into_iter().flat_map(|host| (0..4).map(move |step| (host, step))) {
        let cluster = Cluster::new();
        let mut job = unlinked_pair(&cluster);
        let one_packet = format!("tcp flags & psh == psh numgen inc mod 1000 == {step}");
        cluster.hosts[host].reject_packets(&one_packet);
        send_and_answer(&mut job);
    }
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_caller_that_cannot_be_dialled_still_resumes() {
    let cluster = Cluster::new();
    let mut job = unlinked_pair(&cluster);
    cluster.hosts[0].reject_packets("tcp flags & (syn | ack) == syn");
    send_and_answer(&mut job);
    job.tell("work 0");
    assert!(cluster.hosts[1].reset_connections(ADDRESSES[0]) > 0);
    finish_work(&mut job);
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_caller_that_is_killed_before_it_resumes_is_named() {
    let cluster = Cluster::new();
    let mut job = unlinked_pair(&cluster);
    send_and_answer(&mut job);
    // Rank 0 can answer rank 1's report of the reset, but its own handshake gets no further.
    cluster.hosts[1].drop_packets("tcp flags & psh == psh ct direction original");
    job.ranks[1].tell("recv 0 1");
    cluster.hosts[1].reset_connections(ADDRESSES[0]);
    cluster.hosts[0].run(
        "timeout 20 sh -c 'until ss -Htni state established | grep -q retrans; do sleep 0.02; done'",
    );
    job.ranks.remove(0).kill();
    job.ranks[0].hear_error("rank 0 (node0");
}

#[test]
#[ignore = "needs root and iproute2"]
fn with_reconnection_off_at_one_end_a_reset_loses_the_peer() {
    let cluster = Cluster::<2>::new();
    let rank = |(host, setting): (&Host, _)| {
        host.rank(&format!("{AT_NODE_0} ALLFOLD_RECONNECT={setting}"))
    };
    let mut job = Job::of(cluster.hosts.iter().zip(["on", "off"]).map(rank));
    job.ask("connect");
    job.ask("barrier");
    assert!(cluster.hosts[0].reset_connections(ADDRESSES[1]) > 0);
    job.tell("barrier");
    job.ranks[0].hear_error("rank 1 (node1");
    job.ranks[1].hear_error("rank 0 (node0");
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_killed_rank_is_named_promptly_even_if_its_host_refuses_no_dial() {
    for victim in [0, 1] {
        let cluster = Cluster::<2>::new();
        let mut job = connected(&cluster, "ALLFOLD_PEER_TIMEOUT=3600");
        cluster.hosts[victim].drop_packets("tcp flags syn");
        job.tell("work 0");
        job.ranks.remove(victim).kill();
        job.ranks[0].hear_error(&format!("rank {victim} (node{victim}"));
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_short_outage_only_pauses_a_job_whichever_links_it_had() {
    for before in ["ready", "all_to_all 1"] {
        let cluster = Cluster::<3>::new();
        let mut job = cluster.job(AT_NODE_0);
        job.ask("connect");
        job.ask(before);
        cluster.hosts[2].run("ip link set eth0 down");
        job.tell("work 0");
        // The outage itself, which is long enough for a dial to find no route.
        thread::sleep(Duration::from_secs(4));
        cluster.hosts[2].run("ip link set eth0 up");
        finish_work(&mut job);
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_link_that_the_kernels_buffers_limit_opens_more_connections_and_says_why() {
    let cluster = Cluster::<2>::new();
    // These hosts are only microseconds apart, so only a tiny limit matters.
    for host in &cluster.hosts {
        host.run("echo 4096 4096 64 >/proc/sys/net/ipv4/tcp_wmem");
    }
    let mut job = connected(&cluster, "");
    let mut link = || {
        job.ask("all_reduce 2000000");
        job.ask("report")[0]["link"].clone()
    };
    let mut reports = std::iter::repeat_with(&mut link).take(50);
    let grown = reports.find(|it| it.as_str().unwrap().contains(" connections;"));
    assert_has(&grown.expect("it should open more"), "tcp_wmem (0 KiB) limits each connection");
}

/// On Windows a reset would destroy the notice, and the peer would not learn the cause.
#[test]
#[ignore = "needs root and iproute2"]
fn a_rank_that_closes_after_a_failure_resets_no_connection() {
    let cluster = Cluster::<2>::new();
    let resets = || -> u64 {
        let counters = "nstat -asz TcpExtTCPAbortOnClose TcpExtTCPAbortOnData";
        let sum = format!("{counters} | awk '/Abort/ {{ sum += $2 }} END {{ print sum }}'");
        cluster.hosts[1].run(&sum).trim().parse().unwrap()
    };
    let ends_in_a_reset = |_: &u8| {
        let mut job = connected(&cluster, "ALLFOLD_RECONNECT=off");
        job.ask("window 8");
        job.ranks[0].tell("put_forever 1");
        let before = resets();
        job.ranks[1].tell("abort");
        job.ranks[1].finish();
        job.ranks[0].hear_error("on purpose");
        resets() > before
    };
    // A closing rank waits only briefly, so a loaded machine may still see one now and then.
    let rounds = (0..10).filter(ends_in_a_reset).count();
    assert!(rounds <= 2, "{rounds} of 10 rounds ended in a reset");
}
