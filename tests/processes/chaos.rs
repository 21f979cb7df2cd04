//! Ranks that are killed and stopped at random moments.
//!
//! `TEST_SEEDS=0..200` runs other rounds. A seed fixes a round's choices, though not its timing.

use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::job::{Job, LINKS, Venue, rdma_for_tcp};
use crate::process::{Process, rank_command};
use crate::random::Random;
use crate::{rounds, sys};

type Fault = (&'static str, fn(&mut Round));

const KILLS: [Fault; 5] = [
    ("killed", Round::kill),
    ("killed", Round::kill),
    ("killed and replaced", Round::kill_and_replace),
    ("two killed", Round::kill_two),
    ("killed in the rendezvous", Round::kill_in_the_rendezvous),
];
const STOPS: [Fault; 2] = [("stopped briefly", Round::pause), ("stopped too long", Round::freeze)];

#[test]
fn no_rank_hangs_or_blames_the_wrong_one() {
    let faults = [&KILLS[..], if sys::CAN_STOP { &STOPS } else { &[] }].concat();
    let delays = Mutex::new(Vec::new());
    rounds::play(14, |seed| {
        let (name, fault) = faults[seed % faults.len()];
        let mut round = Round::new(seed, LINKS[seed / faults.len() % 2]);
        fault(&mut round);
        round.job.finish();
        delays.lock().unwrap().extend(round.delays);
        name
    });
    let mut delays = delays.into_inner().unwrap();
    delays.sort();
    let (median, longest) = (delays.get(delays.len() / 2), delays.last());
    println!("from a kill to each of {} errors: median {median:?}, most {longest:?}", delays.len());
}

/// A survivor's last error, when it came, and the group that it made next.
#[derive(Debug)]
struct Recovery {
    error: Value,
    at: Instant,
    shrunk: Value,
}

struct Round {
    seed: usize,
    random: Random,
    venue: Venue,
    variables: String,
    job: Job,
    /// How long each survivor of a kill took to tell of it.
    delays: Vec<Duration>,
}

impl Round {
    fn new(seed: usize, link: &str) -> Self {
        let mut random = Random(seed as u64);
        let (size, hosts) = (3 + random.below(6), 1 + random.below(2));
        let venue = Venue::stand_alone();
        let streams = 1 + random.below(2);
        let variables = format!("{} {link} ALLFOLD_STREAMS={streams}", venue.variables);
        let rank = |rank| (rank_command(), format!("{variables} ALLFOLD_HOST_ID={}", rank % hosts));
        let job = Job::of((0..size).map(rank));
        Self { seed, random, venue, variables, job, delays: Vec::new() }
    }

    /// Sets the ranks to work, and returns at some moment from before their first dial onwards.
    fn begin(&mut self) {
        self.job.tell(&format!("endure {}", self.seed));
        // Half of the rounds get well past their dials.
        thread::sleep(Duration::from_millis(40 * self.random.below(2) as u64));
        self.random.pause(16);
    }

    /// Ends the work, which must meet no further failure.
    fn end(&mut self) {
        self.job.ranks[0].tell("enough");
        let steps: Vec<_> = self.job.ranks.iter_mut().map(Process::hear_success).collect();
        assert!(steps.iter().all(|it| it["steps"].is_u64() && *it == steps[0]), "{steps:?}");
    }

    /// Takes a rank out of the job.
    fn choose(&mut self) -> (usize, Process) {
        let rank = self.random.below(self.job.ranks.len());
        (rank, self.job.ranks.remove(rank))
    }

    /// Checks that each rank makes only errors that are `fair`, and then a group of just these.
    fn await_recovery(&mut self, fair: impl Fn(&Value) -> bool) -> Vec<Recovery> {
        let pids = json!(self.job.ranks.iter().map(Process::pid).collect::<Vec<_>>());
        let recover = |rank: &mut Process| loop {
            let error = rank.hear_error("");
            assert!(fair(&error), "{error}");
            let (at, shrunk) = (rank.answered, rank.hear_success());
            if shrunk["pids"] == pids {
                return Recovery { error, at, shrunk };
            }
        };
        self.job.ranks.iter_mut().map(recover).collect()
    }

    fn kill(&mut self) {
        self.job.ask("connect");
        self.begin();
        let (rank, mut victim) = self.choose();
        let killed = Instant::now();
        victim.kill();
        let recoveries =
            self.await_recovery(|error| error["pid"] == victim.pid() && error["ranks"][0] == rank);
        assert!(recoveries.iter().all(|it| it.shrunk == recoveries[0].shrunk), "{recoveries:?}");
        self.delays.extend(recoveries.iter().map(|it| it.at - killed));
        self.end();
    }

    fn kill_and_replace(&mut self) {
        self.kill();
        let variables = rdma_for_tcp(self.variables.clone(), usize::MAX);
        let mut newcomer = Process::rank(rank_command(), &variables);
        newcomer.tell("join");
        self.job.ask("grow");
        newcomer.hear_success();
        self.job.ranks.push(newcomer);
        self.job.ask("broadcast 100000");
        self.begin();
        self.end();
        assert_eq!(self.venue.store.as_ref().unwrap().key_count(), 0);
    }

    /// The second dies about when the others shrink.
    fn kill_two(&mut self) {
        self.job.ask("connect");
        self.begin();
        let pids = [(); 2].map(|()| {
            let (_, mut victim) = self.choose();
            victim.kill();
            self.random.pause(13);
            json!(victim.pid())
        });
        self.await_recovery(|error| pids.contains(&error["pid"]));
        self.end();
    }

    /// The others time out in the rendezvous, or else fail in their first call.
    fn kill_in_the_rendezvous(&mut self) {
        let limits = "ALLFOLD_TIMEOUT=3 ALLFOLD_PEER_TIMEOUT=2";
        let size = self.job.ranks.len();
        self.job = Job::start(size, &self.venue, &format!("{} {limits}", self.variables));
        self.job.tell("connect");
        self.random.pause(14);
        let (rank, _) = self.choose();
        let blamed = |survivor: &mut Process| {
            let mut answer = survivor.hear();
            if answer.is_null() {
                // Rank 0 may still be waiting for the victim to leave the store.
                survivor.ask("timeout 3600");
                survivor.tell("barrier");
                answer = survivor.hear();
            }
            assert_eq!(answer["ranks"], json!([rank]), "{answer}");
        };
        thread::scope(|scope| {
            for survivor in &mut self.job.ranks {
                scope.spawn(|| blamed(survivor));
            }
        });
    }

    /// Nobody fails, whether or not it is for long enough that the others ask after it.
    fn pause(&mut self) {
        self.job.ask("connect");
        self.begin();
        for _ in 0..3 {
            let victim = &self.job.ranks[self.random.below(self.job.ranks.len())];
            sys::stop(victim);
            thread::sleep(Duration::from_millis(self.random.below(500) as u64));
            sys::resume(victim);
            self.random.pause(14);
        }
        self.end();
    }

    /// The others time out and evict it, which it learns when it wakes.
    fn freeze(&mut self) {
        self.job.ask("connect");
        self.job.ask("timeout 3");
        self.begin();
        let (rank, mut victim) = self.choose();
        sys::stop(&victim);
        let recoveries = self.await_recovery(|error| error["call"].is_u64());
        // A rank that waits for the stopped one in an earlier call has not entered this one either.
        let mut entered: Vec<_> =
            recoveries.iter().map(|it| it.error["entered"].as_u64()).collect();
        entered.insert(rank, None);
        let missing = |error: &Value| -> Vec<Value> {
            let ranks = (0..entered.len()).filter(|&rank| entered[rank] < error["call"].as_u64());
            ranks.map(Value::from).collect()
        };
        for Recovery { error, .. } in &recoveries {
            assert_eq!(error["ranks"], json!(missing(error)), "{recoveries:?}");
        }
        sys::resume(&victim);
        // Its own limit has passed too, so it may call the roll, and count itself in.
        let error = victim.hear_error("timed out");
        let blamed = error["ranks"].as_array().unwrap();
        assert!(blamed.iter().all(|rank| missing(&error).contains(rank)), "{error}");
        victim.hear_error(&format!("rank {rank} was evicted"));
        self.end();
    }
}
