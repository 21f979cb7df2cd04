//! The warnings of calls that wait long.

use crate::job::{Job, LINKS, Venue};
use crate::process::Process;

const VARIABLES: &str = "ALLFOLD_LOG=warn ALLFOLD_STALL_WARNING=200ms";

/// Starts a job in which every rank has left one barrier.
fn connected(size: usize, variables: &str) -> Job {
    let mut job = Job::start(size, &Venue::stand_alone(), &format!("{VARIABLES} {variables}"));
    job.ask("connect");
    job.ask("barrier");
    job
}

/// Waits until one of the ranks has printed a line with all these `words`.
#[track_caller]
fn await_warning(ranks: &mut [Process], words: &[&str]) -> String {
    Process::await_line(ranks, |line| words.iter().all(|word| line.contains(word)))
}

/// Ends the job. Gives each rank's warnings that start so, as what each says that it has waited.
fn waits(job: &mut Job, start: &str) -> Vec<Vec<String>> {
    let wait = |line: &str| Some(line.split_once(start)?.1.split_once(':')?.0.to_owned());
    job.ranks.iter_mut().map(|rank| rank.finish().lines().filter_map(wait).collect()).collect()
}

#[test]
fn a_collective_warns_of_the_late_rank_from_few_ranks_and_ever_more_rarely_and_goes_on() {
    for link in LINKS {
        let mut job = connected(8, link);
        let late = format!("pid {}) has not entered it", job.ranks[2].pid());
        (0..8).filter(|&rank| rank != 2).for_each(|rank| job.ranks[rank].tell("all_reduce 10"));
        let warning =
            await_warning(&mut job.ranks, &["all_reduce #2 has waited 1.6s: rank 2 (", &late]);
        assert!(warning.contains("Rank 2 has made no call for "), "{warning}");
        job.ranks[2].tell("all_reduce 10");
        job.ranks.iter_mut().for_each(|rank| _ = rank.hear_success());

        let waits = waits(&mut job, "all_reduce #2 has waited ");
        assert!(waits.iter().filter(|waits| !waits.is_empty()).count() <= 3, "{waits:?}");
        let doubling = ["200ms", "400ms", "800ms", "1.6s", "3.2s", "6.4s"];
        for waits in waits {
            let mut later = doubling.iter();
            assert!(waits.iter().all(|wait| later.any(|it| it == wait)), "{waits:?}");
        }
    }
}

#[test]
fn a_receive_warns_of_the_rank_at_the_end_of_the_waits() {
    let mut job = connected(6, "");
    (0..5).for_each(|rank| job.ranks[rank].tell(&format!("recv {} 1", rank + 1)));
    let idle = format!("pid {})", job.ranks[5].pid());
    await_warning(&mut job.ranks, &["recv has waited ", &idle, "has made no call", "barrier #1"]);
    for rank in (0..5).rev() {
        job.ranks[rank + 1].ask(&format!("send {rank} 1"));
        job.ranks[rank].hear_success();
    }
    let waits = waits(&mut job, "recv has waited ");
    assert!(waits.iter().filter(|waits| !waits.is_empty()).count() < 5, "{waits:?}");
}

#[test]
fn a_rendezvous_warns_of_the_missing_rank_even_if_that_should_host_the_store() {
    for (venue, absent) in [(Venue::stand_alone(), 2), (Venue::at_rank_0(), 0)] {
        let mut job = Job::start(4, &venue, VARIABLES);
        (0..4).filter(|&rank| rank != absent).for_each(|rank| job.ranks[rank].tell("connect"));
        let words = format!(": rank {absent} has not entered it");
        await_warning(&mut job.ranks, &["rendezvous has waited ", &words]);
        job.ranks[absent].tell("connect");
        job.ranks.iter_mut().for_each(|rank| _ = rank.hear_success());
        job.ask("barrier");
    }
}

#[test]
fn rank_0_warns_of_the_missing_rank_though_another_leads_the_rendezvous() {
    let mut job = Job::start(3, &Venue::stand_alone(), VARIABLES);
    for rank in [1, 0] {
        job.ranks[rank].tell("connect");
        await_warning(&mut job.ranks[rank..=rank], &["rendezvous has waited ", "2 ha"]);
    }
}

#[test]
fn a_newcomer_warns_that_no_group_admits_it() {
    let mut job = Job::start(1, &Venue::stand_alone(), VARIABLES);
    job.tell("join");
    await_warning(&mut job.ranks, &["rendezvous has waited ", "no group has admitted it"]);
}

#[test]
fn a_rank_whose_warnings_are_off_leaves_them_to_the_others() {
    let venue = Venue::stand_alone();
    let own = ["ALLFOLD_STALL_WARNING=never", "ALLFOLD_LOG=off", "", ""];
    let rank =
        |own| (crate::process::rank_command(), format!("{} {VARIABLES} {own}", venue.variables));
    let mut job = Job::of(own.map(rank));
    job.ask("connect");
    job.ranks[..3].iter_mut().for_each(|rank| rank.tell("barrier"));
    await_warning(&mut job.ranks[2..3], &["barrier #1 has waited 800ms: rank 3 ("]);
    job.ranks[3].tell("barrier");
    job.ranks.iter_mut().for_each(|rank| _ = rank.hear_success());
    assert_eq!([0, 1].map(|rank| job.ranks[rank].finish()), ["", ""]);
}
