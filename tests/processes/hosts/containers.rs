//! Firewalls, forwarders, and what containers take away.

use std::ffi::OsString;
use std::process::Command;

use serde_json::json;

use super::host::{AT_NODE_0, Cluster, Host, assert_all_can_dial, assert_has};
use crate::job::Job;
use crate::process::{Process, rank_words};

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_port_range_gets_through_a_firewall() {
    let cluster = Cluster::<2>::new();
    for host in &cluster.hosts {
        host.drop_packets("tcp flags == syn tcp dport != { 5000-5001, 29500 }");
    }
    let variables = format!("{AT_NODE_0} ALLFOLD_PORTS=5000-5001 ALLFOLD_STREAMS=2");
    assert_all_can_dial(&mut cluster.job(&variables));
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn an_advertised_address_leads_through_a_forwarder() {
    let (cluster, inside, container) = (Cluster::<2>::new(), Host::switch(), Host::new("box"));
    let [plain, forwarder] = &cluster.hosts;
    forwarder.plug(&inside, "inside0", "192.168.7.1/24");
    container.plug(&inside, "eth0", "192.168.7.2/24");
    container.run("ip route add default via 192.168.7.1");
    forwarder.run(
        "echo 1 >/proc/sys/net/ipv4/ip_forward
        nft 'add table ip nat
        add chain ip nat in { type nat hook prerouting priority -100; }
        add chain ip nat out { type nat hook postrouting priority 100; }
        add rule ip nat in iif eth0 tcp dport 6000 dnat to 192.168.7.2:5000
        add rule ip nat out oif eth0 masquerade'",
    );
    let forwarded = format!("{AT_NODE_0} ALLFOLD_PORTS=5000 ALLFOLD_ADVERTISE=10.0.0.11:6000");
    let mut job = Job::of([plain.rank(AT_NODE_0), container.rank(&forwarded)]);
    assert_has(&assert_all_can_dial(&mut job)[1]["publish"], "10.0.0.11:6000");
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_full_dev_shm_does_not_matter() {
    let cluster = Cluster::<1>::new();
    cluster.hosts[0].run("mount -t tmpfs -o size=4k tmpfs /dev/shm; echo >/dev/shm/full");
    assert_eq!(assert_all_can_dial(&mut cluster.job(AT_NODE_0))[0]["links"], json!(["shm"]));
}

/// Starts a rank on `host` through a command, such as `unshare`, that ends in the rank's own words.
fn rank_under(host: &Host, wrapper: &str, variables: &str) -> (Command, String) {
    let words = wrapper.split(' ').map(OsString::from).chain(rank_words());
    (host.command(words), format!("{AT_NODE_0} ALLFOLD_LOG=warn {variables}"))
}

const OWN_PROCESSES: &str = "unshare --pid --kill-child --mount-proc";

#[test]
#[ignore = "needs root and iproute2"]
fn ranks_in_containers_of_their_own_share_memory() {
    let cluster = Cluster::<1>::new();
    for wrapper in ["unshare --user --map-root-user", OWN_PROCESSES] {
        let mut job = Job::of((0..3).map(|_| rank_under(&cluster.hosts[0], wrapper, "")));
        assert_eq!(assert_all_can_dial(&mut job)[0]["links"], json!(["shm", "shm"]), "{wrapper}");
        // A part of a window that cannot be mapped would be logged.
        job.ask("window 100000");
        job.ranks[0].ask("put_and_get 2 100000");
        job.finish();
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn ranks_that_share_neither_processes_nor_sockets_use_tcp_and_say_so() {
    let cluster = Cluster::<2>::new();
    let rank = |host| rank_under(host, OWN_PROCESSES, "ALLFOLD_HOST_ID=same");
    let mut job = Job::of(cluster.hosts.iter().map(rank));
    assert_eq!(assert_all_can_dial(&mut job)[0]["links"], json!(["tcp"]));
    let log: String = job.ranks.iter_mut().map(Process::finish).collect();
    assert!(log.contains("using TCP to a peer: cannot share memory with it"), "{log}");
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_users_jobs_together_leave_half_of_the_allowance_for_pipes() {
    let cluster = Cluster::<1>::new();
    // The ranks read a limit of 8 MiB.
    cluster.hosts[0].run(
        "limit=$(mktemp); echo $((8 * 1048576 / $(getconf PAGESIZE))) >$limit
        mount --bind $limit /proc/sys/fs/pipe-user-pages-soft; rm $limit",
    );
    let pipes = |job: &Job| -> usize {
        let ends = job.ranks.iter().flat_map(crate::sys::descriptors);
        ends.filter(|it| it.starts_with("pipe:")).count() / 2
    };
    let start = || {
        let variables = format!("{AT_NODE_0} ALLFOLD_TRANSPORT=tcp ALLFOLD_ZERO_COPY=on");
        let mut job = Job::of((0..3).map(|_| cluster.hosts[0].rank(&variables)));
        job.ask("connect");
        let before = pipes(&job);
        job.ask("all_to_all 1");
        job.ask("all_to_all 1000000");
        (pipes(&job) - before, job)
    };
    // Each job has six ends of links, and each would like a pipe of 1 MiB.
    let (first, second) = (start(), start());
    assert_eq!((first.0, second.0), (4, 0));
    drop(first);
    assert_eq!(start().0, 4);
}
