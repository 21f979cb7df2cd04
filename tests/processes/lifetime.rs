//! Ranks that leave early, abruptly, or without ever having been dialled.

use crate::job::{Job, LINKS, Venue};
use crate::process::Process;

#[test]
fn ranks_may_exit_as_soon_as_they_have_met() {
    for _ in 0..5 {
        let venue = Venue::at_rank_0();
        let mut job = Job::start(6, &venue, "");
        job.tell("connect\nexit 0");
        job.ranks.iter_mut().for_each(|rank| drop(rank.hear_success()));
        job.finish();
    }
}

#[test]
fn the_stores_host_may_end_before_the_others_have_begun_its_last_call() {
    for link in LINKS {
        let venue = Venue::at_rank_0();
        let mut job = Job::start(5, &venue, link);
        job.ask("connect");
        let mut root = job.ranks.remove(0);
        root.ask("broadcast 1000");
        assert_eq!(root.finish(), "");
        job.ask("broadcast 1000");
        job.finish();
    }
}

#[test]
fn what_a_killed_rank_had_sent_arrives_and_the_rest_is_an_error() {
    for link in LINKS {
        let venue = Venue::stand_alone();
        let mut job = Job::start(2, &venue, link);
        job.ask("connect");
        job.ranks[0].ask("send 1 1000");
        job.ranks[0].tell("send 1 100000000");
        job.ranks[0].kill();
        job.ranks[1].ask("recv 0 1000");
        job.ranks[1].tell("recv 0 100000000");
        job.ranks[1].hear_error("recv failed: rank 0 (");
    }
}

#[test]
fn a_receive_from_any_rank_can_hear_of_a_death() {
    for link in LINKS {
        let venue = Venue::stand_alone();
        let mut job = Job::start(3, &venue, link);
        job.ask("connect");
        job.ranks[2].ask("send 0 1000");
        job.ranks[0].tell("recv_from_any\nrecv_from_any");
        job.ranks[2].kill();
        job.ranks[0].hear_success();
        job.ranks[0].hear_error("recv failed: rank 2 (");
    }
}

#[test]
fn a_rank_that_nobody_has_dialled_is_named_with_its_host_and_process() {
    for link in LINKS {
        let venue = Venue::at_rank_0();
        let mut job = Job::start(7, &venue, link);
        job.ask("connect");
        let (host, pid) = (allfold_transport::sys::host_name(), job.ranks.remove(0).pid());
        job.tell("all_reduce 1");
        for rank in &mut job.ranks {
            rank.hear_error(&format!("all_reduce #1 failed: rank 0 ({host}, pid {pid}) is gone"));
        }
        job.finish();
    }
}

#[test]
fn a_job_restarts_in_the_store_of_one_that_was_killed_while_it_met() {
    let venue = Venue::stand_alone();
    let mut killed = Job::start(4, &venue, "ALLFOLD_JOB_ID=same");
    killed.ranks[..3].iter_mut().for_each(|rank| rank.tell("connect"));
    while venue.store.as_ref().unwrap().key_count() < 2 {
        std::thread::yield_now();
    }
    drop(killed);
    let mut job = Job::start(4, &venue, "ALLFOLD_JOB_ID=same");
    job.ask("connect");
    job.ask("all_to_all 10");
    job.finish();
}

#[test]
fn the_log_tells_of_a_failure_and_never_of_the_secret() {
    let venue = Venue::at_rank_0();
    let mut job = Job::start(3, &venue, "ALLFOLD_LOG=trace ALLFOLD_SECRET=open-sesame");
    job.ask("connect");
    job.ask("all_to_all 10");
    job.ranks.pop();
    job.tell("barrier");
    job.ranks.iter_mut().for_each(|rank| drop(rank.hear_error("rank 2 (")));
    for log in job.ranks.iter_mut().map(Process::finish) {
        assert!(log.contains("listen: 127.0.0.1:") && log.contains("failed: rank 2 ("), "{log}");
        assert!(!log.contains('\x1b'), "a log file has no use for colours");
        let as_bytes = format!("{:?}", b"sesame");
        assert!(!log.contains("sesame") && !log.contains(as_bytes.trim_matches(['[', ']'])));
    }
}

#[test]
fn a_program_may_install_its_subscriber_after_the_log_has_begun() {
    let mut job = Job::start(2, &Venue::stand_alone(), "ALLFOLD_LOG=info ALLFOLD_SECRETS=sesame");
    for order in ["connect", "subscribe", "connect"] {
        job.ask(order);
    }
    for log in job.ranks.iter_mut().map(Process::finish) {
        // The program's subscriber leaves out the level.
        let listens = log.lines().filter(|line| line.contains("listen: 127.0.0.1:"));
        let has_level: Vec<_> = listens.map(|line| line.contains(" INFO ")).collect();
        assert_eq!(has_level, [true, false], "{log}");
        assert_eq!(log.matches("Did you mean ALLFOLD_SECRET?").count(), 1, "{log}");
        assert!(!log.contains("sesame"), "{log}");
    }
}
