//! What ranks are given, and how they end. `Process::end` returns only when nothing holds the
//! job's output open, so each `sleep` here that survived would fail its test.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Command, Stdio};

use libc::{SIGINT, SIGKILL, SIGTERM, SIGUSR1};

use crate::support::{Process, allfold, count, finish};
use crate::sys::signal;

fn shell(options: &str, script: &str) -> Command {
    let mut command = allfold(&format!("run {options} -- sh -c"));
    command.arg(script);
    command
}

/// Two ranks that have each printed `ready`.
fn ready(script: &str) -> Process {
    let mut job = Process::start(&mut shell("-n 2", script));
    job.line_with("ready");
    job.line_with("ready");
    job
}

#[test]
fn each_rank_gets_the_launcher_variables() {
    let script = "echo $RANK $LOCAL_RANK $WORLD_SIZE $LOCAL_WORLD_SIZE $MASTER_ADDR";
    assert_eq!(
        finish(&mut shell("-n 2", script)).sorted(),
        ["0 0 2 2 127.0.0.1", "1 1 2 2 127.0.0.1"]
    );
    let ids = || finish(&mut shell("-n 2", "echo $TORCHELASTIC_RUN_ID")).ok();
    let (first, second) = (ids(), ids());
    assert!(first[0] == first[1] && first[0] != second[0], "{first:?} {second:?}");
}

#[test]
fn arguments_pass_untouched() {
    let arguments = ["-n", "--", "", "two words", "$HOME", "*", "--help", "'\""];
    let expected = arguments.map(|argument| format!("<{argument}>"));
    for line in ["run -n 1 -- printf", "run -n 1 printf"] {
        assert_eq!(finish(allfold(line).arg("<%s>\\n").args(arguments)).ok(), expected);
    }
}

#[test]
fn only_rank_0_reads_the_input() {
    let mut job = Process::start(shell("-n 2", "echo $RANK:$(cat)").stdin(Stdio::piped()));
    job.child.stdin.take().unwrap().write_all(b"text").unwrap();
    assert_eq!(job.end().sorted(), ["0:text", "1:"]);
}

#[test]
fn the_first_failure_gives_the_status_and_the_rest_are_stopped() {
    for (failure, status, words) in [("exit 7", 7, "status 7"), ("kill -9 $$", 137, "SIGKILL")] {
        let script = format!("trap 'exit 3' TERM; [ $RANK = 2 ] && {failure}; sleep 600 & wait");
        let ended = finish(&mut shell("-n 3 --grace 10ms", &script));
        ended.assert_fails(status, "rank 2 (pid ");
        ended.assert_fails(status, words);
    }
}

#[test]
fn the_others_have_time_to_say_what_they_saw() {
    let script = "[ $RANK = 1 ] && exit 5; read _; sleep 0.2; echo my peer has gone >&2; exit 6";
    let mut job = Process::start(shell("-n 2 --grace 60s", script).stdin(Stdio::piped()));
    job.error_line_with("failed first");
    drop(job.child.stdin.take());
    job.end().assert_fails(5, "my peer has gone");
}

#[test]
fn a_job_that_succeeds_leaves_nothing_behind() {
    finish(&mut shell("-n 2", "sleep 600 &")).ok();
}

// Only Linux can follow a process out of its session.
#[cfg(target_os = "linux")]
#[test]
fn nor_does_one_that_starts_a_daemon() {
    // An emulator refuses to adopt orphans.
    if std::env::var_os("TEST_CHILD_RUNNER").is_none() {
        finish(&mut shell("-n 2", "setsid sh -c 'sleep 600 &'")).ok();
    }
}

#[test]
fn a_signal_reaches_the_ranks_and_ends_the_job() {
    for (number, name) in [(SIGINT, "INT"), (SIGTERM, "TERM")] {
        let mut job =
            ready(&format!("trap 'echo told; exit' {name}; sleep 600 & echo ready; wait"));
        signal(job.child.id(), number);
        let ended = job.end();
        assert_eq!(
            (ended.status, count(&ended.lines, "told")),
            (Some(128 + number), 2),
            "{ended:?}"
        );
    }
}

#[test]
fn a_user_signal_is_only_passed_on() {
    let mut job = ready("trap 'exit 0' USR1; sleep 600 & echo ready; wait");
    signal(job.child.id(), SIGUSR1);
    job.end().ok();
}

#[test]
fn ranks_that_ignore_a_signal_are_killed() {
    let mut job = ready("trap '' TERM; sleep 600 & echo ready; wait");
    signal(job.child.id(), SIGTERM);
    assert_eq!(job.end().status, Some(128 + SIGTERM));
}

#[test]
fn killing_the_launcher_kills_ranks_and_their_children() {
    let mut job = ready("sleep 600 & echo ready; wait");
    signal(job.child.id(), SIGKILL);
    assert_eq!(job.end().status, None);
}

#[test]
fn labels_keep_any_bytes_and_a_last_line_with_no_newline() {
    let output = shell("-n 1 --label", r"printf 'a\377\r\n\nb'; printf c >&2").output().unwrap();
    assert_eq!(output.stdout, b"[0] a\xff\r\n[0] \n[0] b\n");
    assert_eq!(output.stderr, b"[0] c\n");
}

#[test]
fn labelled_ranks_learn_that_their_reader_has_gone() {
    let mut launcher = shell("-n 2 --label", "exec yes");
    let mut job = launcher.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    drop(job.stdout.take());
    assert_eq!(job.wait().unwrap().code(), Some(128 + libc::SIGPIPE));
}

#[test]
fn a_reader_that_stalls_does_not_keep_a_signal_from_ending_the_job() {
    let mut job = shell("-n 1 --label", "exec yes").stdout(Stdio::piped()).spawn().unwrap();
    job.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    signal(job.id(), SIGTERM);
    assert_eq!(job.wait().unwrap().code(), Some(128 + SIGTERM));
}

#[test]
fn a_reader_that_stalls_does_not_keep_a_failure_from_ending_the_job() {
    let directory = tempfile::tempdir().unwrap();
    finish(Command::new("mkfifo").arg("alive").current_dir(&directory)).ok();
    let script = "[ $RANK = 0 ] && { read _; exit 3; }
        exec 3>alive; printf '%04000000d\\n' 0; exec sleep 600";
    let mut launcher = shell("-n 2 --label --grace 10ms", script);
    launcher.current_dir(&directory).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut job = launcher.spawn().unwrap();
    let mut alive = File::open(directory.path().join("alive")).unwrap();
    // No pipe holds that line, so the launcher is now stuck in writing it.
    job.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    drop(job.stdin.take());
    assert_eq!(alive.read(&mut [0]).unwrap(), 0);
    signal(job.id(), SIGTERM);
    assert_eq!(job.wait().unwrap().code(), Some(3));
}
