//! Stopped peers, forks, and too few descriptors.

use std::thread;
use std::time::{Duration, Instant};

use allfold::store::{Store, TcpStore, TcpStoreOptions};

use crate::job::{Job, LINKS, Venue};
use crate::process::PATIENCE;
use crate::sys;

fn linked(size: usize, variables: &str) -> Job {
    let mut job = Job::start(size, &Venue::at_rank_0(), variables);
    job.ask("connect");
    job.ask("all_to_all 1");
    job
}

#[test]
fn a_rank_that_is_stopped_past_the_peer_timeout_is_not_dead() {
    let mut jobs = LINKS.map(|link| linked(3, &format!("{link} ALLFOLD_PEER_TIMEOUT=2")));
    for job in &mut jobs {
        sys::stop(&job.ranks[1]);
        job.tell("all_reduce 4000000");
    }
    thread::sleep(Duration::from_secs(4));
    for mut job in jobs {
        sys::resume(&job.ranks[1]);
        job.ranks.iter_mut().for_each(|rank| drop(rank.hear_success()));
        job.finish();
    }
}

#[test]
fn a_panic_does_not_wait_for_a_stopped_peer() {
    for link in LINKS {
        let mut job = linked(2, &format!("{link} ALLFOLD_PEER_TIMEOUT=1h"));
        sys::stop(&job.ranks[1]);
        job.ranks[0].ask("send 1 1000");
        job.ranks[0].ask("panic");
        sys::resume(&job.ranks[1]);
        job.ranks[1].ask("recv 0 1000");
        job.finish();
    }
}

#[test]
fn a_fork_that_exits_or_uses_the_context_does_its_parent_no_harm() {
    for link in LINKS {
        let mut job = linked(3, link);
        job.ranks[0].tell("all_reduce 100000");
        job.ranks[1].ask("fork_and_exit");
        let said = job.ranks[1].ask("fork_and_use");
        assert_eq!(said, "barrier failed: this process is a fork of the one that joined the job");
        job.ranks[1..].iter_mut().for_each(|rank| rank.tell("all_reduce 100000"));
        job.ranks.iter_mut().for_each(|rank| drop(rank.hear_success()));
        job.ask("all_to_all 100000");
        job.finish();
    }
}

#[test]
fn a_fork_that_lives_on_does_not_hide_its_parents_death() {
    for link in LINKS {
        let mut job = linked(3, link);
        let mut parent = job.ranks.remove(1);
        parent.ask("fork_and_linger");
        job.tell("barrier");
        parent.kill();
        job.ranks.iter_mut().for_each(|rank| drop(rank.hear_error("failed: rank 1 (")));
        job.finish();
    }
}

#[test]
fn a_rank_with_no_descriptor_for_a_link_has_its_limit_stated() {
    let mut job = Job::start(3, &Venue::at_rank_0(), "");
    job.ask("connect");
    job.ranks[1].ask("limit_descriptors 40");
    job.ranks[1].ask("waste_descriptors");
    job.tell("all_to_all 1");
    for rank in &mut job.ranks {
        rank.hear_error("limit of 40 descriptors (`ulimit -n`); a rank needs one for each peer");
    }
}

/// At each limit, rank 0 runs out at another point: in its device, its store or its store's client.
#[test]
fn a_rank_with_too_few_descriptors_to_meet_states_its_limit() {
    let meets_within = |limit: &usize| {
        let venue = Venue::at_rank_0();
        let mut job = Job::start(1, &venue, "WORLD_SIZE=2 ALLFOLD_TIMEOUT=1");
        job.ranks[0].ask(&format!("limit_descriptors {limit}"));
        job.tell("connect");
        let error = job.ranks[0].hear_error("")["error"].to_string();
        let has_waited = error.contains("rank 1 has not entered it");
        assert!(has_waited || error.contains(&format!("limit of {limit} descriptors")), "{error}");
        assert!(!error.contains("could not connect within"), "{error}");
        has_waited
    };
    assert!((4..64).find(meets_within).unwrap() > 8);
}

#[test]
fn a_store_with_too_few_descriptors_for_its_ranks_tells_those_left_out() {
    let venue = Venue::at_rank_0();
    let mut job = Job::start(2, &venue, "WORLD_SIZE=3");
    job.ranks[0].ask("limit_descriptors 64");
    job.ranks[0].tell("connect");
    let port = venue.variables.rsplit('=').next().unwrap().parse().unwrap();
    let mut options = TcpStoreOptions::default();
    options.timeout = PATIENCE;
    let connect = || TcpStore::connect("127.0.0.1", port, &options);
    // Rank 0 has all its own descriptors once it has put a key in its store.
    let first = connect().unwrap();
    first.wait(&["allfold/0-/meet/door"], PATIENCE).unwrap();
    let others: Vec<_> = std::iter::from_fn(|| connect().ok()).collect();
    assert!((1..64).contains(&others.len()));
    job.ranks[1].tell("connect");
    job.ranks[1].hear_error("limit of 64 descriptors (`ulimit -n`)");
    drop(others);
    let began = Instant::now();
    while let Err(error) = connect() {
        assert!(began.elapsed() < PATIENCE, "{error}");
    }
}
