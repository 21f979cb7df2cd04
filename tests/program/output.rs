//! `--label` and `--log-dir`.

use std::fs;
use std::io::{self, Read};

use crate::script::{self, CHATTER, chatter};
use crate::support::{Process, count, finish};

/// Checks that `text` has all that `rank` wrote to `stream`, whole and in order, each line after `label`.
#[track_caller]
fn assert_has_chatter(text: &str, label: &str, rank: usize, stream: &str) {
    let start = format!("{label}{stream} ");
    let lines = text.lines().filter(|line| line.starts_with(&start));
    let expected = (0..CHATTER).map(|number| format!("{label}{}", chatter(rank, stream, number)));
    assert!(lines.eq(expected), "rank {rank}'s {stream} is garbled");
}

#[test]
fn labelled_lines_are_whole_even_when_both_streams_are_one_pipe() {
    let (mut reader, writer) = io::pipe().unwrap();
    let mut command = script::run("-n 4 --label", &["chatter"; 4]);
    let mut job = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
    drop(command);
    let mut text = String::new();
    reader.read_to_string(&mut text).unwrap();
    assert!(job.wait().unwrap().success());
    assert!(text.lines().all(|line| line.starts_with('[')));
    for (rank, stream) in (0..4).flat_map(|rank| [(rank, "out"), (rank, "err")]) {
        assert_has_chatter(&text, &format!("[{rank}] "), rank, stream);
    }
}

#[test]
fn each_rank_has_a_log_and_its_streams_stay_apart() {
    let directory = tempfile::tempdir().unwrap();
    let mut command = script::run("-n 2 --label --log-dir new/logs", &["chatter"; 2]);
    let ended = finish(command.current_dir(&directory));
    for rank in 0..2 {
        let log = fs::read_to_string(directory.path().join(format!("new/logs/rank-{rank}.log")));
        let (log, label) = (log.unwrap(), format!("[{rank}] "));
        for (stream, shown) in [("out", &ended.lines.join("\n")), ("err", &ended.errors)] {
            assert_has_chatter(&log, "", rank, stream);
            assert_has_chatter(shown, &label, rank, stream);
        }
    }
}

#[test]
fn a_log_is_written_as_the_job_runs_and_a_later_job_adds_to_it() {
    let directory = tempfile::tempdir().unwrap();
    for jobs in 1..=2 {
        let mut command = script::run("-n 1 --log_dir .", &["pid,listen"]);
        let mut job = Process::start(command.current_dir(&directory));
        assert!(job.line_with("pid=").starts_with("pid="));
        let log = fs::read_to_string(directory.path().join("rank-0.log")).unwrap();
        assert_eq!(log.matches("pid=").count(), jobs);
        script::tell(&mut job, "exit 0");
        job.end().ok();
    }
}

#[test]
fn a_log_that_cannot_be_opened_is_named_and_no_rank_starts() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("taken"), "").unwrap();
    let ended = finish(script::run("-n 1 --log-dir taken", &["pid"]).current_dir(&directory));
    ended.assert_cause(1, "could not open the log taken");
    assert_eq!(count(&ended.lines, "pid="), 0);
}

#[test]
fn the_launchers_last_lines_come_after_the_ranks_output() {
    let ended = finish(&mut script::run("-n 2 --label --grace none", &["chatter,exit 4"; 2]));
    ended.assert_cause(4, "exited with status 4");
    assert_has_chatter(&ended.errors, "[1] ", 1, "err");
}
