//! A host is a network stack, a name and an `/etc/hosts`, which last as long as a process in them.

use std::ffi::OsStr;
use std::process::Command;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::Value;

use crate::job::Job;
use crate::process::{Process, rank_words};
use crate::rank::MARK;

/// Rank 0 hosts the store on the first of [`Cluster::new`]'s hosts.
pub const AT_NODE_0: &str = "MASTER_ADDR=10.0.0.10 MASTER_PORT=29500";

pub struct Host {
    pub name: String,
    keeper: Process,
}

impl Host {
    /// A host with only loopback, on which no name but `localhost` resolves.
    pub fn new(name: &str) -> Self {
        let script = format!(
            "hostname {name}
            ip link set lo up
            cover() {{ file=$(mktemp); echo \"$2\" >$file; chmod 644 $file; mount --bind $file $1; rm $file; }}
            cover /etc/hosts '127.0.0.1 localhost'
            cover /etc/nsswitch.conf 'hosts: files'
            cover /etc/host.conf 'multi on'
            echo '{MARK}null'
            exec cat"
        );
        let mut command = Command::new("unshare");
        command.args(["--net", "--uts", "--mount", "sh", "-ec", &script]);
        let mut keeper = Process::start(command);
        keeper.hear();
        Self { name: name.to_owned(), keeper }
    }

    /// A host that joins all that are plugged into it.
    pub fn switch() -> Self {
        let switch = Self::new("switch");
        switch.run("ip link add name fabric up type bridge");
        switch
    }

    /// The words that run a program here.
    pub fn entrance(&self) -> String {
        format!("nsenter --target {} --net --uts --mount", self.keeper.pid())
    }

    pub fn command(&self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = Command::new("nsenter");
        command.args(self.entrance().split(' ').skip(1)).args(words);
        command
    }

    /// What [`Job::of`] needs for a rank here.
    pub fn rank(&self, variables: &str) -> (Command, String) {
        (self.command(rank_words()), variables.to_owned())
    }

    /// Runs a shell script, and returns what it prints.
    pub fn run(&self, script: &str) -> String {
        let output = self.command(["sh", "-ec", script]).output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Adds an `interface` with these space-separated `addresses`, wired to `switch`.
    pub fn plug(&self, switch: &Self, interface: &str, addresses: &str) {
        static PORTS: AtomicUsize = AtomicUsize::new(0);
        let (port, pid) = (PORTS.fetch_add(1, Relaxed), self.keeper.pid());
        switch.run(&format!(
            "ip link add name port{port} up master fabric type veth peer name {interface} netns {pid}"
        ));
        self.run(&format!(
            "ip link set {interface} up
            for it in {addresses}; do ip address add $it dev {interface} nodad 2>/dev/null; done"
        ));
    }

    /// Adds an interface that leads nowhere, as Docker does.
    pub fn add_bridge(&self, address: &str) {
        self.run(&format!(
            "ip link add name docker0 up type veth peer name container
            ip link set container up
            ip address add {address} dev docker0"
        ));
    }

    /// Adds lines to `/etc/hosts`.
    pub fn resolve(&self, lines: &str) {
        self.run(&format!("echo '{lines}' >>/etc/hosts"));
    }

    /// Drops the arriving packets that match, other than on loopback.
    pub fn drop_packets(&self, matching: &str) {
        self.filter(&format!("{matching} drop"));
    }

    /// Answers the arriving packets that match with a reset.
    pub fn reject_packets(&self, matching: &str) {
        self.filter(&format!("{matching} reject with tcp reset"));
    }

    fn filter(&self, rule: &str) {
        self.run(&format!(
            "nft 'add table inet wall; add chain inet wall in {{ type filter hook input priority 0; }}
            add rule inet wall in iif != lo {rule}'"
        ));
    }

    pub fn stop_dropping_packets(&self) {
        self.run("nft add table inet wall; nft delete table inet wall");
    }

    /// Resets the connections to `address`, as a middlebox would, and says how many there were.
    pub fn reset_connections(&self, address: &str) -> usize {
        self.run(&format!("ss --kill -Htn state established dst {address}")).lines().count()
    }
}

/// Hosts on one switch.
pub struct Cluster<const N: usize> {
    pub hosts: [Host; N],
    pub _switch: Host,
}

impl<const N: usize> Cluster<N> {
    /// The hosts `node0`, `node1`, ... with `10.0.0.10`, `10.0.0.11`, ... on `eth0`. Each has a Docker
    /// bridge, with the same address, listed first.
    pub fn new() -> Self {
        let switch = Host::switch();
        let hosts = std::array::from_fn(|index| {
            let host = Host::new(&format!("node{index}"));
            host.add_bridge("172.17.0.1/16");
            host.plug(&switch, "eth0", &format!("10.0.0.1{index}/24"));
            host
        });
        Self { hosts, _switch: switch }
    }

    /// Lets every host find the others by name. Its own name means loopback, as on Debian.
    pub fn with_names(self) -> Self {
        for (own, host) in self.hosts.iter().enumerate() {
            let line = |index| match index == own {
                true => format!("127.0.1.1 node{index}\n"),
                false => format!("10.0.0.1{index} node{index}\n"),
            };
            host.resolve(&(0..N).map(line).collect::<String>());
        }
        self
    }

    /// Two ranks on each host, which have yet to connect.
    pub fn job(&self, variables: &str) -> Job {
        Job::of(self.hosts.iter().flat_map(|host| [host.rank(variables), host.rank(variables)]))
    }
}

/// Checks that each rank can dial each other, and returns their reports. Where both dial, one is
/// enough, so the pairs take turns in two jobs.
pub fn assert_all_can_dial(job: &mut Job) -> Vec<Value> {
    let size = job.ranks.len();
    for is_upwards in [true, false] {
        job.ask("drop");
        job.ask("connect");
        for (low, high) in (0..size).flat_map(|high| (0..high).map(move |low| (low, high))) {
            let (from, to) = if is_upwards { (low, high) } else { (high, low) };
            job.ranks[from].ask(&format!("send {to} 1"));
            job.ranks[to].ask(&format!("recv {from} 1"));
        }
        job.ask("all_reduce 100000");
    }
    job.ask("report")
}

#[track_caller]
pub fn assert_has(text: &Value, part: &str) {
    assert!(text.as_str().is_some_and(|text| text.contains(part)), "no {part:?} in {text}");
}
