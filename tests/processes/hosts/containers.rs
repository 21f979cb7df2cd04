//! Firewalls, forwarders, and what containers take away.

use std::ffi::OsString;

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

#[test]
#[ignore = "needs root and iproute2"]
fn ranks_that_cannot_see_each_others_processes_use_tcp_and_say_so() {
    let cluster = Cluster::<1>::new();
    let apart = ["unshare", "--pid", "--kill-child", "--mount-proc"].map(OsString::from);
    let rank = |_| {
        let command = cluster.hosts[0].command(apart.iter().chain(&rank_words()));
        (command, format!("{AT_NODE_0} ALLFOLD_LOG=warn"))
    };
    let mut job = Job::of((0..2).map(rank));
    assert_eq!(assert_all_can_dial(&mut job)[0]["links"], json!(["tcp"]));
    let log: String = job.ranks.iter_mut().map(Process::finish).collect();
    assert!(log.contains("using TCP to a peer: cannot share memory with it"), "{log}");
}
