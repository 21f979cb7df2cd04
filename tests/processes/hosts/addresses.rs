//! Which address a rank listens on and publishes.

use std::io::{BufRead, BufReader};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Stdio;

use super::host::{AT_NODE_0, Cluster, Host, assert_all_can_dial, assert_has};
use crate::job::Job;

#[test]
#[ignore = "needs root and iproute2"]
fn every_hosts_own_name_may_mean_loopback() {
    let cluster = Cluster::<3>::new().with_names();
    let mut job = cluster.job("MASTER_ADDR=node0 MASTER_PORT=29500 ALLFOLD_LOG=warn");
    let reports = assert_all_can_dial(&mut job);
    assert!(reports.iter().all(|report| report["local_size"] == 2));
    assert_eq!(reports[2]["links"], serde_json::json!(["tcp", "tcp", "shm", "tcp", "tcp"]));
    assert_has(&reports[2]["listen"], "10.0.0.11:");
    let log = job.ranks[0].finish();
    assert!(log.contains("the store listens on every interface"), "{log}");
}

/// Runs `test` with the URL that a store on `host` prints.
fn with_store(host: &Host, listen: &str, test: impl FnOnce(&str)) {
    let words = [env!("CARGO_BIN_EXE_allfold"), "store", "--listen", listen];
    let mut store = host.command(words).stdout(Stdio::piped()).spawn().unwrap();
    let url = BufReader::new(store.stdout.take().unwrap()).lines().next();
    let outcome = catch_unwind(AssertUnwindSafe(|| test(&url.unwrap().unwrap())));
    store.kill().and_then(|()| store.wait()).unwrap();
    outcome.unwrap();
}

/// Two ranks on each host, with that host's variables.
fn job_with<const N: usize>(cluster: &Cluster<N>, variables: [String; N]) -> Job {
    let hosts = cluster.hosts.iter().zip(&variables);
    Job::of(hosts.flat_map(|(host, variables)| [host.rank(variables), host.rank(variables)]))
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_stand_alone_store_prints_a_url_that_other_hosts_can_use() {
    let cluster = Cluster::<2>::new().with_names();
    with_store(&cluster.hosts[0], "node0:0", |url| {
        cluster.job(&format!("ALLFOLD_TIMEOUT=20s ALLFOLD_STORE={url}")).ask("connect");
    });
}

/// The store is the program's own, and listens on every interface as PyTorch's does.
#[test]
#[ignore = "needs root and iproute2"]
fn the_stores_own_host_may_know_it_as_loopback() {
    let cluster = Cluster::<2>::new().with_names();
    with_store(&cluster.hosts[0], "node0:29500", |_| {
        for near in ["localhost", "127.0.0.1", "::1"] {
            // The ranks need no further port to listen again.
            let at = |host| format!("MASTER_ADDR={host} MASTER_PORT=29500 ALLFOLD_PORTS=5000-5001");
            let reports = assert_all_can_dial(&mut job_with(&cluster, [near, "node0"].map(at)));
            assert_has(&reports[1]["listen"], "10.0.0.10:500");
        }
    });
}

#[test]
#[ignore = "needs root and iproute2"]
fn rank_0_hosts_the_store_for_other_hosts_only_if_it_knows_of_them() {
    let cluster = Cluster::<2>::new();
    let job = |near: &str| job_with(&cluster, [format!("{AT_NODE_0} {near}"), AT_NODE_0.into()]);
    assert_all_can_dial(&mut job("MASTER_ADDR=0.0.0.0"));
    assert_all_can_dial(&mut job("MASTER_ADDR=localhost LOCAL_WORLD_SIZE=2"));

    let mut job = job("MASTER_ADDR=localhost ALLFOLD_TIMEOUT=1 ALLFOLD_LOG=warn");
    job.tell("connect");
    job.ranks[0].hear_error("2, 3 have not entered it");
    let log = job.ranks[0].finish();
    assert!(log.contains("set MASTER_ADDR here to this host's name or address"), "{log}");
}

#[test]
#[ignore = "needs root and iproute2"]
fn ranks_that_each_launcher_put_on_one_host_can_meet_across_hosts() {
    let cluster = Cluster::<2>::new();
    assert_all_can_dial(&mut cluster.job(&format!("{AT_NODE_0} LOCAL_WORLD_SIZE=4")));
}

#[test]
#[ignore = "needs root and iproute2"]
fn the_stores_host_may_have_its_default_route_on_another_network() {
    let (cluster, outside) = (Cluster::<2>::new().with_names(), Host::switch());
    cluster.hosts[0].plug(&outside, "wan0", "192.168.7.2/24");
    cluster.hosts[0].run("ip route add default via 192.168.7.1");
    assert_all_can_dial(&mut cluster.job("MASTER_ADDR=node0 MASTER_PORT=29500"));
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_hosts_name_may_be_all_digits_or_not_resolve() {
    let cluster = Cluster::<3>::new();
    cluster.hosts[0].run("hostname 123456789012");
    cluster.hosts[1].run("hostname 4711");
    assert_all_can_dial(&mut cluster.job(AT_NODE_0));
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_file_store_gives_no_route_and_still_the_bridge_is_passed_over() {
    let (cluster, directory) = (Cluster::<2>::new(), tempfile::tempdir().unwrap());
    cluster.hosts[0].run("ip route add default via 10.0.0.1");
    let store = format!("ALLFOLD_STORE=file://{}", directory.path().display());
    assert_all_can_dial(&mut cluster.job(&store));
}

#[test]
#[ignore = "needs root and iproute2"]
fn hosts_may_have_ipv6_alone_or_know_the_store_by_either_family() {
    let (six, four) = ("fd00::10 node0", "10.0.0.10 node0");
    let both = &*format!("{six}\n{four}");
    let dual = |index| format!("10.0.0.1{index}/24 fd00::1{index}/64");
    let only_six = |index| format!("fd00::1{index}/64");
    let cases = [
        ("[fd00::10]", [(only_six(0), ""), (only_six(1), ""), (only_six(2), "")]),
        ("node0", [(only_six(0), "127.0.1.1 node0"), (only_six(1), six), (only_six(2), six)]),
        ("node0", [(dual(0), "127.0.1.1 node0"), (dual(1), six), (dual(2), four)]),
        ("node0", [(dual(0), both), (dual(1), both), (only_six(2), both)]),
        ("node0", [(dual(0), "127.0.1.1 node0"), (dual(1), both), ("10.0.0.12/24".into(), both)]),
    ];
    for (master, plan) in cases {
        println!("{master}: {plan:?}");
        let switch = Host::switch();
        let hosts = std::array::from_fn::<_, 3, _>(|index| {
            let (host, (addresses, names)) = (Host::new(&format!("node{index}")), &plan[index]);
            host.plug(&switch, "eth0", addresses);
            host.resolve(names);
            host
        });
        let variables = format!("MASTER_ADDR={master} MASTER_PORT=29500");
        assert_all_can_dial(&mut Cluster { hosts, _switch: switch }.job(&variables));
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn hosts_may_have_only_link_local_addresses() {
    let (switch, directory) = (Host::switch(), tempfile::tempdir().unwrap());
    let hosts = std::array::from_fn::<_, 3, _>(|index| {
        let host = Host::new(&format!("node{index}"));
        // Each host numbers eth0 differently, and has other links that lead nowhere.
        host.run(&format!(
            "echo 1 >/proc/sys/net/ipv6/conf/default/addr_gen_mode
            for it in $(seq {index}); do ip link add name spare$it type bridge; done
            ip link add name veth0 up type veth peer name veth1
            ip link set veth1 up
            ip address add fe80::99/64 dev veth0 nodad"
        ));
        host.add_bridge("172.17.0.1/16");
        host.plug(&switch, "eth0", &format!("fe80::1{index}/64"));
        host.resolve(if index == 0 { "127.0.1.1 node0" } else { "fe80::10 node0" });
        host
    });
    let cluster = Cluster { hosts, _switch: switch };
    let indices =
        cluster.hosts.each_ref().map(|host| host.run("ip -o link show eth0 | cut -d: -f1"));
    assert!(indices[0] != indices[1] && indices[1] != indices[2], "{indices:?}");

    let file = format!("ALLFOLD_STORE=file://{}", directory.path().display());
    for variables in [
        "MASTER_ADDR=fe80::10%eth0 MASTER_PORT=29500",
        "MASTER_ADDR=[fe80::10]:29500 ALLFOLD_STREAMS=2",
        "MASTER_ADDR=node0 MASTER_PORT=29500",
        &format!("{file} GLOO_SOCKET_IFNAME=eth0"),
        &file,
    ] {
        let mut job = cluster.job(variables);
        assert_has(&assert_all_can_dial(&mut job)[2]["publish"], "[fe80::11]:");
        // A refusal on the right interface shows that a rank has exited.
        job.ranks.truncate(2);
        assert_eq!(job.ask("shrink")[0]["pids"].as_array().unwrap().len(), 2, "{variables}");
    }
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn the_interface_setting_moves_the_traffic_to_a_second_network() {
    let (cluster, fast) = (Cluster::<2>::new(), Host::switch());
    for (index, host) in cluster.hosts.iter().enumerate() {
        host.plug(&fast, "ib0", &format!("10.1.0.1{index}/24"));
        // Ranges, since some releases of nft wrongly merge two single ports into one comparison.
        host.drop_packets("iif eth0 tcp sport != 29500-29501 tcp dport != 29500-29501");
    }
    for setting in [
        "ALLFOLD_INTERFACE=ib0",
        "ALLFOLD_INTERFACE=ib",
        "ALLFOLD_INTERFACE=^eth,docker",
        "ALLFOLD_INTERFACE=10.1.0.10,10.1.0.11",
        "ALLFOLD_INTERFACE=10.1.0.0/16 GLOO_SOCKET_IFNAME=eth0",
        "GLOO_SOCKET_IFNAME=ib0",
    ] {
        let reports = assert_all_can_dial(&mut cluster.job(&format!("{AT_NODE_0} {setting}")));
        assert_has(&reports[3]["publish"], "10.1.0.11:");
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_setting_that_matches_nothing_on_one_host_tells_all_what_it_has() {
    let cluster = Cluster::<2>::new();
    let mut job = cluster.job(&format!("{AT_NODE_0} ALLFOLD_INTERFACE=10.0.0.10"));
    job.tell("connect");
    for rank in &mut job.ranks {
        let error = rank.hear_error("ALLFOLD_INTERFACE=\"10.0.0.10\" is not valid");
        assert_has(&error["error"], "docker0 (172.17.0.1), eth0 (10.0.0.11)");
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_failed_dial_gives_both_ranks_the_address_the_cause_and_the_setting() {
    let cluster = Cluster::<2>::new();
    cluster.hosts[1].run("ip address add 192.168.7.2/24 dev docker0");
    // The first leads nowhere from rank 0's host, and the second to that host itself.
    for (address, cause) in [("192.168.7.2", "unreachable"), ("172.17.0.1", "refused")] {
        let astray = format!("{AT_NODE_0} ALLFOLD_INTERFACE={address} ALLFOLD_PORTS=5000");
        // A dial that finds no route is repeated until the peer timeout.
        let dialler = format!("{AT_NODE_0} ALLFOLD_PEER_TIMEOUT=2");
        let mut job = Job::of([cluster.hosts[0].rank(&dialler), cluster.hosts[1].rank(&astray)]);
        job.ask("connect");
        job.ranks[0].tell("send 1 1");
        let error = job.ranks[0].hear_error("send failed: rank 1 (node1, pid ");
        for part in ["rank 0", &format!("{address}:5000"), cause, "set ALLFOLD_INTERFACE"] {
            assert_has(&error["error"], part);
        }
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_job_listens_only_where_its_store_is() {
    let cluster = Cluster::<1>::new();
    for (master, address) in [
        ("127.0.0.1", "127.0.0.1"),
        ("localhost", "127.0.0.1"),
        ("::1", "[::1]"),
        ("10.0.0.10", "10.0.0.10"),
    ] {
        // The third rank never comes, so the store stays up.
        let mut job = cluster.job(&format!("MASTER_ADDR={master} MASTER_PORT=29500 WORLD_SIZE=3"));
        job.tell("connect");
        let listeners = cluster.hosts[0].run(
            "timeout 100 sh -c 'until [ $(ss -Hltn | wc -l) -ge 3 ]; do sleep 0.02; done'
            ss -Hltn | awk '{ print $4 }'",
        );
        let is_there = |line: &str| line.rsplit_once(':').unwrap().0 == address;
        assert!(listeners.lines().all(is_there), "{master}: {listeners}");
    }
}
