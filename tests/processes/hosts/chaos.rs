//! Resets, outages, cuts and deaths at random moments, between hosts.
//!
//! `TEST_SEEDS=0..200` runs other rounds. A seed fixes a round's choices, though not its timing.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use super::host::{Cluster, Host};
use super::outages::pids;
use crate::job::Job;
use crate::process::Process;
use crate::random::Random;
use crate::rounds;

/// The hosts after those of the ranks.
const NEWCOMER: usize = 5;
const STORE: usize = 6;
const PEER_TIMEOUT: Duration = Duration::from_secs(6);

type Fault = (&'static str, fn(&mut Round));

const FAULTS: [Fault; 8] = [
    ("resets", Round::resets),
    ("short outage", Round::short_outage),
    ("long outage", Round::long_outage),
    ("one-way cut", |round| round.cut(1)),
    ("two-way cut", |round| round.cut(2)),
    ("resets and a death", Round::resets_and_a_death),
    ("death in shrink", Round::death_in_shrink),
    ("death in grow", Round::death_in_grow),
];

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn no_result_is_wrong_every_call_ends_and_one_group_goes_on() {
    rounds::play(FAULTS.len(), |seed| {
        let (name, fault) = FAULTS[seed % FAULTS.len()];
        fault(&mut Round::new(seed));
        name
    });
}

fn address(host: usize) -> String {
    format!("10.0.0.1{host}")
}

struct Store(Child);

impl Store {
    /// Returns it with its URL.
    fn start(host: &Host) -> (Self, String) {
        let words = [env!("CARGO_BIN_EXE_allfold"), "store", "--listen"];
        let mut command = host.command(words);
        let child = command.arg(format!("{}:0", address(STORE))).stdout(Stdio::piped()).spawn();
        let mut store = Self(child.unwrap());
        let url = BufReader::new(store.0.stdout.as_mut().unwrap()).lines().next();
        (store, url.unwrap().unwrap())
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// At first rank `r` is on host `r`.
struct Round {
    seed: usize,
    random: Random,
    job: Job,
    variables: String,
    _store: Store,
    cluster: Cluster<7>,
}

impl Round {
    fn new(seed: usize) -> Self {
        let (mut random, cluster) = (Random(seed as u64), Cluster::new());
        let (store, url) = Store::start(&cluster.hosts[STORE]);
        let (size, streams) = (3 + random.below(3), 1 + random.below(2));
        let variables = format!(
            "ALLFOLD_STORE={url} ALLFOLD_STREAMS={streams} ALLFOLD_PEER_TIMEOUT={}",
            PEER_TIMEOUT.as_secs()
        );
        let mut job = Job::of(cluster.hosts[..size].iter().map(|host| host.rank(&variables)));
        job.ask("connect");
        // Half of the rounds meet their fault with few links, or none.
        if random.below(2) == 0 {
            job.ask("all_to_all 1");
        }
        Self { seed, random, job, variables, _store: store, cluster }
    }

    fn begin(&mut self) {
        self.job.tell(&format!("work {}", self.seed));
    }

    /// Ends the work, which must have met no failure.
    fn end(&mut self) {
        self.job.ranks[0].tell("enough");
        let steps: Vec<_> = self.job.ranks.iter_mut().map(Process::hear_success).collect();
        assert!(steps.iter().all(|it| it["steps"].is_u64() && *it == steps[0]), "{steps:?}");
    }

    fn pair(&mut self) -> [usize; 2] {
        let size = self.job.ranks.len();
        let first = self.random.below(size);
        [first, (first + 1 + self.random.below(size - 1)) % size]
    }

    fn kill_one(&mut self) -> u32 {
        let mut victim = self.job.ranks.remove(self.random.below(self.job.ranks.len()));
        victim.kill();
        victim.pid()
    }

    fn answers(&mut self) -> Vec<Value> {
        self.job.ranks.iter_mut().map(Process::hear).collect()
    }

    fn hear_errors(&mut self) -> Vec<Value> {
        self.job.ranks.iter_mut().map(|rank| rank.hear_error("")).collect()
    }

    /// Checks that `shrunk` is one group of just the job's ranks, and that it works.
    fn assert_all_go_on(&mut self, shrunk: &[Value]) {
        let pids = pids(&self.job);
        assert!(shrunk.iter().all(|it| it["pids"] == pids && *it == shrunk[0]), "{shrunk:?}");
        self.job.ask("all_to_all 10000");
    }

    fn shrink(&mut self) {
        let shrunk = self.job.ask("shrink");
        self.assert_all_go_on(&shrunk);
    }

    /// Hears the ranks out, once they have been told to shrink. A failure as `shrink` ends leaves some
    /// ranks in it, waiting for those that have returned. So each carries on at once, as a program would.
    fn settle(&mut self) -> (Vec<Value>, Vec<Value>) {
        self.job.tell("settle");
        let [shrunk, settled]: [Vec<_>; 2] =
            [(); 2].map(|()| self.job.ranks.iter_mut().map(Process::hear_success).collect());
        assert!(shrunk.iter().all(|it| it["completed"] == shrunk[0]["completed"]), "{shrunk:?}");
        assert!(settled.iter().all(|it| it["pids"] == pids(&self.job)), "{settled:?}");
        self.job.ask("all_to_all 10000");
        (shrunk, settled)
    }

    fn reset_some(&mut self) {
        for _ in 0..1 + self.random.below(12) {
            let [near, far] = self.pair();
            self.cluster.hosts[near].reset_connections(&address(far));
            self.random.pause(17);
        }
    }

    fn resets(&mut self) {
        self.begin();
        self.reset_some();
        self.end();
    }

    /// Unplugs a host, or drops its packets, around the work's start. Returns the host.
    fn begin_with_an_outage(&mut self) -> usize {
        let victim = self.random.below(self.job.ranks.len());
        let is_amid_work = self.random.below(2) == 0;
        if is_amid_work {
            self.begin();
        }
        match self.random.below(2) {
            0 => drop(self.cluster.hosts[victim].run("ip link set eth0 down")),
            _ => self.cluster.hosts[victim].drop_packets("meta l4proto tcp"),
        }
        if !is_amid_work {
            self.begin();
        }
        victim
    }

    fn end_outage(&self, victim: usize) {
        self.cluster.hosts[victim].run("ip link set eth0 up");
        self.cluster.hosts[victim].stop_dropping_packets();
    }

    fn short_outage(&mut self) {
        let victim = self.begin_with_an_outage();
        thread::sleep(PEER_TIMEOUT.mul_f64(self.random.below(45) as f64 / 100.0));
        self.end_outage(victim);
        self.end();
    }

    /// Afterwards a shrink gathers everyone, though some links time out only then.
    fn long_outage(&mut self) {
        let victim = self.begin_with_an_outage();
        self.hear_errors();
        self.end_outage(victim);
        self.job.tell("shrink");
        let (shrunk, _) = self.settle();
        assert!(shrunk.iter().all(|it| it["pids"] == pids(&self.job)), "{shrunk:?}");
    }

    /// Two ranks cannot reach each other, so the shrink leaves out one of them.
    fn cut(&mut self, directions: usize) {
        let pair = self.pair();
        self.begin();
        for (near, far) in [(pair[0], pair[1]), (pair[1], pair[0])].into_iter().take(directions) {
            self.cluster.hosts[near].drop_packets(&format!("ip saddr {}", address(far)));
        }
        self.hear_errors();
        self.job.tell("shrink");
        let mut shrunk = self.answers();
        let left_out = shrunk.iter().position(|it| it["error"].is_string());
        let left_out = left_out.filter(|it| pair.contains(it));
        let left_out = left_out.unwrap_or_else(|| panic!("{pair:?}: {shrunk:?}"));
        let _still_running = (shrunk.remove(left_out), self.job.ranks.remove(left_out));
        self.assert_all_go_on(&shrunk);
    }

    fn resets_and_a_death(&mut self) {
        self.begin();
        self.reset_some();
        let pid = self.kill_one();
        let errors = self.hear_errors();
        assert!(errors.iter().all(|error| error["pid"] == pid), "{errors:?}");
        self.shrink();
    }

    /// The second victim may be in the first new group. It is not in the next.
    fn death_in_shrink(&mut self) {
        self.begin();
        self.kill_one();
        self.hear_errors();
        self.job.tell("shrink");
        self.random.pause(13);
        let pid = json!(self.kill_one());
        let (shrunk, settled) = self.settle();
        for (shrunk, settled) in shrunk.iter().zip(&settled) {
            let had_victim = shrunk["pids"].as_array().unwrap().contains(&pid);
            assert_eq!(settled["shrinks"], u64::from(had_victim), "{shrunk}");
        }
    }

    fn death_in_grow(&mut self) {
        let (command, variables) = self.cluster.hosts[NEWCOMER].rank(&self.variables);
        let mut newcomer = Process::rank(command, &format!("{variables} ALLFOLD_TIMEOUT=10"));
        newcomer.ask("ready");
        newcomer.tell("join");
        self.job.ask("timeout 10");
        self.job.tell("grow");
        self.random.pause(15);
        self.kill_one();
        let grown = self.answers();
        assert!(grown.iter().all(|it| it.is_null() == grown[0].is_null()), "{grown:?}");
        let joined = newcomer.hear();
        assert_eq!(joined.is_null(), grown[0].is_null(), "{joined} after {grown:?}");
        if joined.is_null() {
            self.job.ranks.push(newcomer);
        }
        self.job.tell("barrier");
        self.hear_errors();
        self.shrink();
    }
}
