//! `allfold run` on several hosts.

use super::host::{Cluster, Host};
use super::launchers::{ALLFOLD, WORK, answers, assert_worked, launch};
use crate::process::Process;
use crate::rank::MARK;

fn run(node: usize, master: &str) -> String {
    format!("{ALLFOLD} run -n 2 --nnodes 2 --node-rank {node} --master-addr {master}")
}

/// A launcher whose ranks use no network. Each answers once, reads its input to the end, and then
/// runs the command `stay`. Only rank 0 has any input.
fn idle(host: &Host, node: usize, variables: &str, stay: &str) -> Process {
    let mut command =
        host.command(format!("env {variables} {}", run(node, "10.0.0.10")).split(' '));
    command.args(["--grace", "10ms", "sh", "-c", &format!("echo '{MARK}null'; cat; {stay}")]);
    Process::start(command)
}

#[test]
#[ignore = "needs root and iproute2"]
fn launchers_join_their_hosts_in_either_order() {
    let cluster = Cluster::<2>::new().with_names();
    for (order, master, variables) in
        [([1, 0], "node0", ""), ([0, 1], "10.0.0.10", "ALLFOLD_SECRET=s")]
    {
        let start = |node: usize| {
            launch(&cluster.hosts[node], &format!("env {variables} {}", run(node, master)), WORK)
        };
        assert_worked(answers(order.map(start)), 2, "torchrun", &format!("tcp://{master}:29500"));
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn node_0_may_know_itself_as_localhost() {
    let cluster = Cluster::<2>::new();
    for own in ["localhost", "0.0.0.0"] {
        let start =
            |(node, master): (usize, _)| launch(&cluster.hosts[node], &run(node, master), WORK);
        assert_worked(answers([(0, own), (1, "10.0.0.10")].map(start)), 2, "torchrun", ":29500");
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn two_hosts_that_both_claim_to_be_node_0_both_say_so() {
    let cluster = Cluster::<2>::new();
    for mut launcher in [1, 0].map(|host| idle(&cluster.hosts[host], 0, "A=", "")) {
        launcher.fail("two launchers have --node-rank 0");
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn launchers_survive_resets_but_not_a_vanished_host() {
    let cluster = Cluster::<2>::new();
    let start = |stay| {
        let variables = "ALLFOLD_PEER_TIMEOUT=3";
        let mut launchers = [0, 1].map(|node| idle(&cluster.hosts[node], node, variables, stay));
        for launcher in &mut launchers {
            launcher.hear();
            launcher.hear();
        }
        launchers
    };
    let mut launchers = start("");
    assert!(cluster.hosts[1].reset_connections("10.0.0.10") > 0);
    launchers.iter_mut().for_each(|launcher| assert_eq!(launcher.finish(), ""));

    let [mut first, mut second] = start("sleep 300");
    cluster.hosts[1].run("ip link set eth0 down");
    first.fail("the launcher of node 1 was lost");
    second.fail("the launcher of node 0 was lost");
}
