//! `allfold status`. It asks every job of its user on its host, so each test has hosts of its own.

use std::env;
use std::time::Instant;

use serde_json::{Value, json};

use super::host::{AT_NODE_0, Cluster, Host, assert_has};
use crate::job::Job;
use crate::process::{ALLFOLD, PATIENCE};
use crate::sys;

const NO_JOB: &str = "no allfold job of this user is running on this host\n";

fn status(host: &Host, flags: &[&str]) -> String {
    let output = host.command([ALLFOLD, "status"]).args(flags).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn silent_ranks(group: &Value) -> Vec<usize> {
    let ranks = group["ranks"].as_array().into_iter().flatten().enumerate();
    ranks.filter(|(_, rank)| rank["state"] == "silent").map(|(rank, _)| rank).collect()
}

/// Asks until the ranks have got as far as `is_there` wants.
#[track_caller]
fn status_once(host: &Host, is_there: impl Fn(&Value) -> bool) -> Value {
    let began = Instant::now();
    loop {
        let asked = Instant::now();
        let status = status(host, &["--json"]).parse().unwrap();
        if is_there(&status) {
            println!("answered in {:?}", asked.elapsed());
            return status;
        }
        assert!(began.elapsed() < PATIENCE, "{status}");
    }
}

/// `TEST_RANKS=64` makes it a larger job.
#[test]
#[ignore = "it needs root"]
fn a_rank_that_sleeps_or_is_stopped_or_is_in_another_call_is_named_from_any_host() {
    let size: usize = env::var("TEST_RANKS").map_or(16, |size| size.parse().unwrap());
    let (cluster, late) = (Cluster::<4>::new(), size / 4);
    let variables = format!("{AT_NODE_0} ALLFOLD_JOB_ID=night");
    let mut job = Job::of((0..size).map(|rank| cluster.hosts[4 * rank / size].rank(&variables)));
    job.ask("connect");
    job.ask("barrier");
    let others: Vec<_> = (0..size).filter(|&rank| rank != late).collect();
    others.iter().for_each(|&rank| job.ranks[rank].tell("all_reduce 10"));
    let name = format!("rank {late} (node1, pid {})", job.ranks[late].pid());
    let assert_named = |(late, silent): (&[usize], &[usize]), words: [&str; 2]| {
        for host in [&cluster.hosts[3], &cluster.hosts[1]] {
            let status = status_once(host, |status| {
                let group = &status["groups"][0];
                let activity = group["ranks"][size / 4]["activity"].as_str();
                group["calls"][0]["waiting"] == json!(others)
                    && activity.unwrap().contains(words[1])
            });
            let [group] = &status["groups"].as_array().unwrap()[..] else { panic!("{status}") };
            assert_eq!(
                (&group["calls"][0]["late"], &silent_ranks(group)[..]),
                (&json!(late), silent)
            );
            assert_eq!((&group["job_id"], &group["size"]), (&json!("night"), &json!(size)));
            assert_eq!(group["calls"][0]["call"], "all_reduce(10 x u32, sum)");
        }
        let text = json!(status(&cluster.hosts[0], &[]));
        println!("{}", text.as_str().unwrap());
        ["all_reduce #2 has waited ", words[0], words[1], &name]
            .into_iter()
            .for_each(|part| assert_has(&text, part));
    };

    let has_not_entered = format!(": rank {late} has not entered it\n");
    assert_named((&[late], &[]), [&has_not_entered, "since barrier #1"]);

    sys::stop(&job.ranks[late]);
    assert_named((&[], &[late]), [&format!(": rank {late} does not answer\n"), "does not answer"]);
    let here = status_once(&cluster.hosts[1], |status| !status["processes"][0].is_null());
    let stopped = json!([{ "pid": job.ranks[late].pid(), "activity": "does not answer" }]);
    assert_eq!(here["processes"], stopped);
    sys::resume(&job.ranks[late]);

    job.ranks[late].tell(&format!("recv {late} 1"));
    assert_named((&[late], &[]), [&has_not_entered, &format!("in recv(from rank {late}, tag 0)")]);
}

#[test]
#[ignore = "it needs root"]
fn it_disturbs_no_call_and_listens_on_no_network() {
    let cluster = Cluster::<2>::new();
    let mut job = cluster.job(AT_NODE_0);
    job.ask("connect");
    assert_eq!(cluster.hosts[1].run("ss -Hltun").lines().count(), 2, "one listener for each rank");
    job.tell("work 1");
    for host in cluster.hosts.iter().cycle().take(20) {
        status_once(host, |status| {
            status["groups"][0]["size"] == 4 && silent_ranks(&status["groups"][0]).is_empty()
        });
    }
    job.tell("ready");
    // Each rank's last order may have ended the work, or may follow it.
    job.ranks.iter_mut().for_each(|rank| _ = rank.hear_success());
    job.finish();
}

#[test]
#[ignore = "it needs root"]
fn it_shows_a_rendezvous_and_then_a_death_and_after_a_kill_nothing() {
    let host = Host::new("node0");
    let mut job = Job::of([(); 3].map(|()| host.rank("MASTER_ADDR=127.0.0.1 MASTER_PORT=29500")));
    assert_eq!(status(&host, &[]), NO_JOB);
    job.ranks[..2].iter_mut().for_each(|rank| rank.tell("connect"));
    status_once(&host, |it| {
        it.to_string().contains("in the rendezvous: rank 2 has not entered it")
    });
    job.ranks[2].tell("connect");
    job.ranks.iter_mut().for_each(|rank| _ = rank.hear_success());
    job.ask("barrier");

    // The child outlives its parent, and has inherited its descriptors.
    job.ranks[2].ask("fork_and_linger");
    job.ranks[2].kill_alone();
    let after = status_once(&host, |status| silent_ranks(&status["groups"][0]) == [2]);
    assert_eq!(after["processes"], json!([]));
    job.ranks[..2].iter_mut().for_each(|rank| rank.kill());
    assert_eq!(status(&host, &[]), NO_JOB);
}

#[test]
#[ignore = "it needs root"]
fn another_user_gets_nothing() {
    let host = Host::new("node0");
    let (mut job, mut caller) = (Job::of([host.rank("")]), Job::of([host.rank("")]));
    job.ask("connect");
    assert_eq!(caller.ask("call_local_sockets"), [json!([true])]);
    caller.ask("become_user 4321");
    assert_eq!(caller.ask("call_local_sockets"), [json!([false])]);

    // Its own job is hidden from the first user in turn.
    job.ask("drop");
    caller.ask("connect");
    assert_eq!(status(&host, &[]), NO_JOB);
}
