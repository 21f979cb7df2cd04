//! One job under several launchers, which share this host's loopback.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;

use socket2::{Domain, Socket, Type};

use crate::script::{self, tell};
use crate::support::{Ended, Process, allfold, count, example, finish, words};
use crate::sys::{CAN_RESERVE_A_PORT, KILLED, kill};

/// A free port for node 0.
struct Master {
    port: u16,
    _reservation: Option<Socket>,
}

impl Master {
    fn new() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(CAN_RESERVE_A_PORT).unwrap();
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        let port = socket.local_addr().unwrap().as_socket().unwrap().port();
        Self { port, _reservation: CAN_RESERVE_A_PORT.then_some(socket) }
    }

    fn flags(&self, nodes: usize, node: usize, more: &str) -> String {
        let master = format!("--master-addr 127.0.0.1 --master-port {}", self.port);
        format!("--nnodes {nodes} --node-rank {node} {master} {more}")
    }

    fn hello(&self, nodes: usize, node: usize, ranks: usize) -> Command {
        let mut command = allfold(&format!("run -n {ranks} {}", self.flags(nodes, node, "--")));
        command.args(words(example("hello")));
        command
    }

    /// Launchers of one rank each, and the ranks' process ids. Rank 0 obeys its input.
    fn idle<const N: usize>(&self, more: &str) -> ([Process; N], [u32; N]) {
        let mut launchers = std::array::from_fn(|node| {
            let scripts = ["pid,listen", "pid,hang", "pid,hang"];
            Process::start(&mut script::run(
                &self.flags(N, node, &format!("-n 1 {more}")),
                &scripts,
            ))
        });
        let pids = launchers.each_mut().map(script::pid);
        (launchers, pids)
    }
}

fn all_end<const N: usize>(commands: [Command; N]) -> [Ended; N] {
    commands.map(|mut command| Process::start(&mut command)).map(|mut launcher| launcher.end())
}

#[test]
fn nodes_of_any_size_form_one_job_time_after_time() {
    let master = &Master::new();
    std::thread::scope(|threads| {
        for (node, ranks) in [(2, 3..4), (1, 1..3), (0, 0..1)] {
            let expected: Vec<_> = ranks.map(|rank| format!("{rank} of 4: 6")).collect();
            threads.spawn(move || {
                for secret in ["", "", "open sesame"] {
                    let mut command = master.hello(3, node, expected.len());
                    assert_eq!(finish(command.env("ALLFOLD_SECRET", secret)).sorted(), expected);
                }
            });
        }
    });
}

// Only Unix can stop a process.
#[cfg(unix)]
#[test]
fn no_launcher_exits_while_the_next_job_could_reach_this_ones_store() {
    use allfold::store::{Store, TcpStore, TcpStoreOptions};
    use std::time::Duration;

    let master = Master::new();
    let [mut first, mut second, slow] = [0, 1, 2].map(|node| {
        Process::start(&mut script::run(&master.flags(3, node, "-n 1"), &["listen", "pid", "pid"]))
    });
    let mut options = TcpStoreOptions::default();
    // Nodes 1 and 2 each report that they have joined, and then that they have finished.
    let store = TcpStore::connect("127.0.0.1", master.port, &options).unwrap();
    store.wait(&["allfold-run/1/report/3"], Duration::from_secs(120)).unwrap();
    crate::sys::signal(slow.child.id(), libc::SIGSTOP);
    tell(&mut first, "exit 0");
    second.end().ok();
    options.timeout = Duration::from_millis(300);
    TcpStore::connect("127.0.0.1", master.port, &options).unwrap_err();
    first.end().ok();
}

#[test]
fn torchruns_spellings_and_variables_serve() {
    let Master { port, _reservation } = Master::new();
    let names =
        "RANK LOCAL_RANK WORLD_SIZE LOCAL_WORLD_SIZE GROUP_RANK GROUP_WORLD_SIZE MASTER_PORT";
    let script = format!("env {names},env TORCHELASTIC_RUN_ID");
    let launcher = |flags: &str| script::run(flags, &[script.as_str(); 3]);
    let first = launcher(&format!(
        "--nproc_per_node=2 --nnodes=2:2 --node_rank=0 --master_addr=127.0.0.1 --master_port={port}"
    ));
    let mut second = launcher("--nproc-per-node 1 --nnodes 2 --node-rank 1");
    second.env("MASTER_ADDR", " 127.0.0.1 ").env("MASTER_PORT", port.to_string());
    let lines = all_end([first, second]).map(Ended::ok).concat();
    for values in ["0 0 3 2 0 2", "1 1 3 2 0 2", "2 0 3 1 1 2"] {
        assert_eq!(count(&lines, &format!("<{values} {port}>")), 1, "{lines:#?}");
    }
    let id = lines.iter().find(|line| line.starts_with("<allfold-")).unwrap();
    assert_eq!(count(&lines, id), 3);
}

#[test]
fn a_rank_that_fails_ends_every_node_and_all_name_it() {
    let (launchers, pids) = Master::new().idle::<3>("--grace 10ms");
    kill(pids[1]);
    for ended in launchers.map(|mut launcher| launcher.end()) {
        ended.assert_cause(KILLED, &format!("rank 1 (pid {} on node 1)", pids[1]));
        ended.assert_fails(KILLED, "stopped ranks 0, 2\n");
    }
}

#[test]
fn a_node_that_has_succeeded_shares_the_jobs_failure() {
    let master = Master::new();
    let [mut first, mut second] = [0, 1].map(|node| {
        Process::start(&mut script::run(&master.flags(2, node, "-n 1"), &["listen", "pid"]))
    });
    script::pid(&mut second);
    tell(&mut first, "exit 9");
    [first.end(), second.end()].iter().for_each(|ended| ended.assert_cause(9, "rank 0 (pid "));
}

#[test]
fn a_launcher_that_is_killed_ends_every_node() {
    for victim in [0, 1] {
        let (mut launchers, _) = Master::new().idle::<3>("--grace 10ms");
        let _input = launchers[0].child.stdin.take();
        launchers[victim].child.kill().unwrap();
        for node in [1 - victim, 2] {
            launchers[node].end().assert_cause(1, &format!("launcher of node {victim} was lost"));
        }
    }
}

// Only Unix has signals.
#[cfg(unix)]
#[test]
fn a_signal_to_one_launcher_ends_every_node() {
    for node in [0, 1] {
        let (mut launchers, _) = Master::new().idle::<2>("--grace 10ms");
        crate::sys::signal(launchers[node].child.id(), libc::SIGTERM);
        launchers[1 - node].end().assert_cause(143, &format!("node {node} got signal 15"));
        assert_eq!(launchers[node].end().status, Some(143));
    }
}

#[test]
fn a_program_that_is_missing_on_one_node_ends_the_others() {
    let master = Master::new();
    let first = script::run(&master.flags(2, 0, "-n 1 --grace 10ms"), &["hang"]);
    let second = allfold(&format!("run {}", master.flags(2, 1, "-n 1 -- ./no-such-program")));
    for ended in all_end([first, second]) {
        ended.assert_cause(127, "no-such-program as rank 1 on node 1");
    }
}

#[test]
fn launchers_that_disagree_all_say_so() {
    let master = Master::new();
    for ended in all_end([master.hello(2, 0, 1), master.hello(3, 1, 1)]) {
        ended.assert_cause(1, "--nnodes is 2 on node 0, but 3 on node 1");
    }
    for ended in all_end([0, 1, 1].map(|node| master.hello(3, node, 1))) {
        ended.assert_cause(1, "two launchers have --node-rank 1");
    }
}

#[test]
fn a_stray_launcher_is_refused_and_the_job_goes_on() {
    let master = Master::new();
    let [mut first, mut second] = [0, 1].map(|node| {
        Process::start(&mut script::run(&master.flags(2, node, "-n 1"), &["pid,listen", "pid"]))
    });
    script::pid(&mut first);
    finish(&mut master.hello(2, 1, 1)).assert_cause(1, "another job is running at tcp://");
    tell(&mut first, "exit 0");
    first.end().ok();
    second.end().ok();
}

#[test]
fn missing_nodes_are_named() {
    let master = Master::new();
    let alone = |node, limit| finish(master.hello(4, node, 1).env("ALLFOLD_TIMEOUT", limit));
    // Node 0's limit also covers reaching its own store.
    alone(0, "2s").assert_cause(1, "waiting for nodes 1-3 to join at tcp://127.0.0.1:");
    alone(1, "300ms").assert_cause(1, "node 1 could not join node 0: store tcp://127.0.0.1:");
}

#[test]
fn a_node_that_cannot_reach_node_0_soon_says_why() {
    let master = Master::new();
    let mut node = Process::start(&mut master.hello(2, 1, 1));
    let warning = node.error_line_with("still trying to reach node 0");
    assert!(warning.contains("could not connect"), "{warning}");
    let mut other = Process::start(&mut master.hello(2, 0, 1));
    assert_eq!([node.end().status, other.end().status], [Some(0); 2]);
}

#[test]
fn bad_flags_are_named() {
    for (flags, message) in [
        ("--nnodes 0", "one number from 1"),
        ("--nnodes 1:4", "one number from 1"),
        ("--nnodes 2", "need --master-addr"),
        ("--node-rank 1", "must be below --nnodes, 1"),
        ("--nnodes 2 --node-rank 2 --master-addr localhost", "must be below --nnodes, 2"),
        ("--nnodes 2 --master-addr localhost --master-port 0", "other than 0"),
        ("--master-port 65536", "a port"),
        ("--master-addr a/b", "a host"),
    ] {
        let mut command = allfold(&format!("run -n 1 {flags} -- true"));
        finish(command.env_remove("MASTER_ADDR")).assert_fails(2, message);
    }
}

#[test]
fn it_warns_if_the_environment_describes_a_larger_job() {
    let step = "SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_STEP_NUM_NODES=1";
    for (variables, flags, sign) in [
        ("SLURM_JOB_NUM_NODES=3", "", Some("SLURM_JOB_NUM_NODES is 3")),
        ("WORLD_SIZE=8", "", Some("WORLD_SIZE is 8")),
        ("RANK=1 WORLD_SIZE=2 MASTER_PORT=0", "", Some("as rank 1 of 2")),
        (&format!("{step} SLURM_NTASKS=4"), "", Some("as rank 1 of 4")),
        (&format!("{step} SLURM_NTASKS=1 SLURM_JOB_NUM_NODES=3"), "", None),
        ("SLURM_JOB_NUM_NODES=3", "--nnodes 1", None),
        ("WORLD_SIZE=2", "", None),
    ] {
        let mut command = script::run(&format!("-n 2 {flags}"), &["pid", "pid"]);
        let ended = finish(command.envs(variables.split(' ').filter_map(|it| it.split_once('='))));
        match sign {
            Some(sign) => ended.assert_fails(0, &format!("{sign}, but without --nnodes")),
            None => assert_eq!((ended.status, &*ended.errors), (Some(0), "")),
        }
    }
}
