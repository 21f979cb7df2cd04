//! No process outlives its launcher, on any system. `Process::end` returns only when nothing holds
//! the job's output open, so a survivor would fail its test.

use std::time::Duration;
use std::{env, io, process, thread};

use crate::support::{Process, allfold, command, words};
use crate::sys::{KILLED, kill};

const ROLE: &str = "ALLFOLD_TEST_ROLE";

/// Two ranks, each with a child, and rank 1's process id. They run the calling test again. Only
/// rank 0 has a live input, and it exits when that closes.
fn family() -> (Process, u32) {
    let this_test = thread::current().name().unwrap().to_owned();
    let (program, again) = (env::current_exe().unwrap(), ["--nocapture", "--exact", &this_test]);
    match env::var(ROLE).as_deref() {
        Ok("rank") => {
            #[expect(clippy::zombie_processes, reason = "the launcher must end it")]
            let _child = command(program).args(again).env(ROLE, "child").spawn().unwrap();
            if env::var("RANK").unwrap() == "0" {
                io::stdin().lines().for_each(drop);
                process::exit(7);
            }
            println!("a rank is ready, pid={}", process::id());
        }
        Ok(_) => println!("a child is ready"),
        Err(_) => {
            let mut launcher = allfold("run -n 2 --grace 10ms --");
            launcher.args(words(program)).args(again).env(ROLE, "rank");
            let mut job = Process::start(launcher.stdin(process::Stdio::piped()));
            let lines = [(); 3].map(|()| job.line_with("ready"));
            let pid = lines.iter().find_map(|line| line.split_once("pid=")).unwrap().1;
            return (job, pid.parse().unwrap());
        }
    }
    thread::sleep(Duration::from_secs(300));
    process::exit(0)
}

#[test]
fn a_rank_that_fails_ends_all_the_rest() {
    let (mut job, _) = family();
    drop(job.child.stdin.take());
    job.end().assert_fails(7, "rank 0 (pid ");
}

#[test]
fn a_rank_that_is_killed_ends_all_the_rest() {
    let (mut job, pid) = family();
    let _input = job.child.stdin.take();
    kill(pid);
    job.end().assert_fails(KILLED, &format!("rank 1 (pid {pid})"));
}

#[test]
fn a_launcher_that_is_killed_ends_them_all() {
    let (mut job, _) = family();
    let _input = job.child.stdin.take();
    job.child.kill().unwrap();
    let ended = job.end();
    assert!(ended.status != Some(0) && !ended.errors.contains("failed first"), "{ended:?}");
}
