//! `ALLFOLD_TRACE` in real ranks, and what `allfold trace` makes of it.

use std::path::Path;
use std::time::Instant;
use std::{env, fs};

use allfold::Options;
use serde_json::Value;

use crate::job::{Job, Venue};
use crate::process::{PATIENCE, allfold, rank_command};

/// Each algorithm, after a collective that it serves.
const ALGORITHMS: [(&str, &str); 4] = [
    (
        "all_reduce 100",
        "doubling circulant ring binomial star direct one_shot shared_one_shot \
      shared_direct host_doubling host_circulant host_ring host_one_shot host_direct",
    ),
    ("broadcast 100", "binary_tree chain host_binomial host_binary_tree host_chain host_star"),
    ("all_to_all 10", "bruck pairwise"),
    ("barrier", "dissemination"),
];

fn start(size: usize, directory: &Path, variables: impl Fn(usize) -> String) -> Job {
    let venue = Venue::stand_alone();
    let mut job = Job::of((0..size).map(|rank| {
        let mut command = rank_command();
        command.env("ALLFOLD_TRACE", directory);
        (command, format!("{} {}", venue.variables, variables(rank)))
    }));
    job.ask("connect");
    job
}

/// The summary, and the events of calls.
fn trace(directory: &Path) -> (String, Vec<Value>) {
    let output = allfold().arg("trace").arg(directory).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let json: Value = fs::read_to_string(directory.join("trace.json")).unwrap().parse().unwrap();
    let calls = json["traceEvents"].as_array().unwrap().iter().filter(|it| it["ph"] == "X");
    (String::from_utf8(output.stdout).unwrap(), calls.cloned().collect())
}

fn assert_the_slow_rank_is_named(algorithm: &str, slow: usize, (steps, delay_ms): (usize, u64)) {
    let serves = |(_, names): &&(_, &str)| names.split(' ').any(|name| name == algorithm);
    let (order, _) = ALGORITHMS.iter().find(serves).expect("every algorithm is in the table");
    let (directory, hosts) =
        (tempfile::tempdir().unwrap(), if algorithm.starts_with("host_") { 4 } else { 1 });
    let variables =
        |rank| format!("ALLFOLD_ALGORITHM={algorithm} ALLFOLD_HOST_ID={}", rank % hosts);
    let mut job = start(16, directory.path(), variables);
    for (rank, process) in job.ranks.iter_mut().enumerate() {
        process
            .tell(&format!("repeat {steps} {} {order}", if rank == slow { delay_ms } else { 0 }));
    }
    job.ranks.iter_mut().for_each(|rank| _ = rank.hear_success());
    let pid = job.ranks[slow].pid();
    job.finish();

    let (summary, calls) = trace(directory.path());
    let verdict = summary.lines().nth(1).unwrap();
    println!("{algorithm}: {verdict}");
    assert!(verdict.starts_with(&format!("rank {slow} (")), "{summary}");
    assert!(verdict.contains(&format!("pid {pid}) is late")), "{summary}");
    assert_eq!(calls.len(), 16 * steps);
    assert!(calls.iter().all(|call| call["args"]["algorithm"] == algorithm), "{summary}");
}

/// The delay stands out even while other tests keep the cores busy.
#[test]
fn a_slow_rank_of_16_is_named() {
    for (algorithm, slow) in [("shared_one_shot", 0), ("host_ring", 11)] {
        assert_the_slow_rank_is_named(algorithm, slow, (20, 100));
    }
}

#[test]
#[ignore = "it needs an idle machine for a minute: .ci/processes stragglers"]
fn a_rank_of_16_that_is_5_ms_slow_is_named_under_every_algorithm() {
    let refusal = Options::from_variables(|name| (name == "ALLFOLD_ALGORITHM").then_some("?"));
    let refusal = refusal.unwrap_err().to_string();
    let first: usize = env::var("TEST_SLOW_RANK").map_or(5, |rank| rank.parse().unwrap());
    for (index, algorithm) in refusal.split_once("one of ").unwrap().1.split(", ").enumerate() {
        assert_the_slow_rank_is_named(algorithm, (first + 7 * index) % 16, (100, 5));
    }
}

#[test]
fn a_killed_job_leaves_its_calls_with_the_one_that_hung() {
    let directory = tempfile::tempdir().unwrap();
    let mut job = start(3, directory.path(), |_| String::new());
    job.ask("repeat 50 0 all_reduce 2");
    job.ranks[0].ask("send 2 30");
    job.ranks[2].ask("recv 0 30");
    job.ranks[..2].iter_mut().for_each(|rank| rank.tell("barrier"));
    // The ranks do nothing to have their calls written.
    let (began, expected) = (Instant::now(), 3 * 50 + 4);
    let has_begun =
        || allfold().arg("trace").arg(directory.path()).output().unwrap().status.success();
    while !has_begun() || trace(directory.path()).1.len() < expected {
        assert!(began.elapsed() < PATIENCE);
    }
    job.ranks.iter_mut().for_each(|rank| rank.kill());

    let (_, calls) = trace(directory.path());
    let last = |rank: usize| &calls.iter().rfind(|call| call["pid"] == rank).unwrap()["args"];
    assert_eq!(calls.len(), expected);
    assert_eq!(last(2)["call"], "recv(30 bytes, from rank 0, tag 0)");
    assert_eq!((&last(0)["call"], &last(0)["sequence"]), (&"barrier()".into(), &51.into()));
    assert_eq!(
        (&last(0)["outcome"], &last(0)["waited_for_rank"]),
        (&"unfinished".into(), &2.into())
    );
}
