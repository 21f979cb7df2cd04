//! Ranks that die while they meet, or while their group grows.

use std::time::{Duration, Instant};

use allfold::store::{Store, TcpStore, TcpStoreOptions};
use serde_json::json;

use crate::job::{Job, Venue};
use crate::process::{Process, rank_command};

/// Far less than the peer timeout.
const PROMPTLY: Duration = Duration::from_secs(15);
const NO_PEER_TIMEOUT: &str = "ALLFOLD_PEER_TIMEOUT=3600";

/// Waits until the rendezvous of ranks 0 and 1 holds both.
fn await_two_ranks(venue: &Venue) {
    let port = venue.variables.rsplit([':', '=']).next().unwrap().parse().unwrap();
    let store = TcpStore::connect("127.0.0.1", port, &TcpStoreOptions::default()).unwrap();
    store.wait(&["allfold/0-/meet/door"], PROMPTLY).unwrap();
    let lease = store.get("allfold/0-/meet/door").unwrap().unwrap();
    let session = u128::from_le_bytes(*lease.first_chunk().unwrap());
    store.wait(&[&format!("allfold/0-/meet/{session:032x}/count")], PROMPTLY).unwrap();
    while store.add(&format!("allfold/0-/meet/{session:032x}/count"), 0).unwrap() == 0 {}
    // The leader renews its lease twice, and reads the registration meanwhile.
    for _ in 0..3 {
        let lease = store.get("allfold/0-/meet/door").unwrap();
        while store.get("allfold/0-/meet/door").unwrap() == lease {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

#[test]
fn a_rank_that_dies_in_the_rendezvous_holds_nobody_up() {
    let venue = Venue::stand_alone();
    let mut job = Job::start(3, &venue, NO_PEER_TIMEOUT);
    job.ranks[0].tell("connect");
    while venue.store.as_ref().unwrap().key_count() == 0 {
        std::thread::yield_now();
    }
    job.ranks[1].tell("connect");
    await_two_ranks(&venue);
    let (pid, since) = (job.ranks.remove(1).pid(), Instant::now());
    job.ranks[1].tell("connect");
    job.tell("barrier");
    for rank in &mut job.ranks {
        rank.hear_success();
        assert_eq!(rank.hear_error("rank 1 (")["pid"], pid);
    }
    assert!(since.elapsed() < PROMPTLY);
}

#[test]
fn a_store_host_that_dies_in_the_rendezvous_is_named_at_once() {
    let venue = Venue::at_rank_0();
    let mut job = Job::start(3, &venue, NO_PEER_TIMEOUT);
    job.ranks[..2].iter_mut().for_each(|rank| rank.tell("connect"));
    await_two_ranks(&venue);
    job.ranks[0].kill();
    let since = Instant::now();
    assert_eq!(job.ranks[1].hear_error("rank 0")["ranks"], json!([0]));
    assert!(since.elapsed() < PROMPTLY);
}

#[test]
fn a_death_during_grow_leaves_one_group() {
    for victim in [0, 3] {
        let venue = Venue::stand_alone();
        let mut job = Job::start(4, &venue, "");
        job.ask("connect");
        job.tell("grow");
        while venue.store.as_ref().unwrap().key_count() == 0 {
            std::thread::yield_now();
        }
        job.ranks.remove(victim);
        let variables = format!("{} ALLFOLD_TIMEOUT=2", venue.variables);
        let mut newcomer = Process::rank(rank_command(), &variables);
        newcomer.tell("join");
        job.ranks.iter_mut().for_each(|rank| drop(rank.hear_error(&format!("rank {victim} ("))));
        let pids = json!(job.ranks.iter().map(Process::pid).collect::<Vec<_>>());
        job.ask("shrink").iter().for_each(|shrunk| assert_eq!(shrunk["pids"], pids));
        job.ask("all_to_all 10");
        newcomer.hear_error("rendezvous failed");
    }
}
