//! `allfold trace`, on files whose truth is known.

mod file;

use std::fs;
use std::path::Path;

use serde_json::Value;
use tempfile::{TempDir, tempdir};

use self::file::{File, What};
use crate::support::{Ended, allfold, count, finish};

const MS: u64 = 1_000_000;

fn trace(directory: &TempDir, flags: &str) -> Ended {
    finish(allfold(&format!("trace {flags}")).arg(directory.path()))
}

fn events(directory: &TempDir, phase: &str) -> Vec<Value> {
    let text = fs::read_to_string(directory.path().join("trace.json")).unwrap();
    let events = text.parse::<Value>().unwrap()["traceEvents"].as_array().unwrap().clone();
    events.into_iter().filter(|event| event["ph"] == phase).collect()
}

fn written(files: impl IntoIterator<Item = File>) -> TempDir {
    let directory = tempdir().unwrap();
    files.into_iter().for_each(|file| file.write(directory.path()));
    directory
}

/// A rank of four in group `id`. Each step takes 10 ms, and rank `slow` enters it 5 ms late.
fn stepping(host: &str, (id, rank): (u64, u32), slow: u32, steps: u64) -> File {
    let late = if rank == slow { 5 * MS } else { 0 };
    let step = |step| (id, What::AllReduce(step + 1), step * 10 * MS + late, (step * 10 + 6) * MS);
    File { calls: (0..steps).map(step).collect(), ..File::new(host, &[(id, rank, 4)]) }
}

fn has_words(lines: &[String], words: &str) -> bool {
    lines.iter().any(|line| line.split_whitespace().eq(words.split(' ')))
}

#[test]
fn clocks_that_differ_and_drift_are_aligned_whichever_host_is_slow() {
    // The second host may be the first after its clock was set.
    for (slow, other, offset) in [(1, "b", 3000), (3, "b", -4), (2, "a", 40_i64)] {
        let directory = written((0..4).map(|rank| {
            let mut file = stepping(if rank < 2 { "a" } else { other }, (7, rank), slow, 1000);
            if rank >= 2 {
                file.epoch = file.epoch.wrapping_add_signed(offset * MS as i64);
                let drift = |time: u64| time + time / 10_000;
                file.calls.iter_mut().for_each(|it| (it.2, it.3) = (drift(it.2), drift(it.3)));
            }
            file
        }));
        let lines = trace(&directory, "").ok();
        assert!(lines[1].starts_with(&format!("rank {slow} (")), "{lines:#?}");
        assert!(
            has_words(&lines, &format!("all_reduce - 4000 19s 15s (79%) rank {slow} (100%)")),
            "{lines:#?}"
        );
        for event in events(&directory, "X") {
            let step = event["args"]["sequence"].as_f64().unwrap() - 1.0;
            let truth = step * 10_000.0 + if event["pid"] == slow { 5000.0 } else { 0.0 };
            assert!((event["ts"].as_f64().unwrap() - truth).abs() < 100.0, "{event}");
        }
    }
}

#[test]
fn a_rank_that_is_late_because_it_waited_passes_the_blame_on() {
    let mut files = [0, 1, 2, 3].map(|rank| File::new("a", &[(7, rank, 4)]));
    (0..3).for_each(|rank| files[rank].groups.push((8, rank as u32, 3)));
    for step in 0..10 {
        let (at, reduce) = (|ms| (step * 10 + ms) * MS, What::AllReduce(step + 1));
        files[3].calls.push((7, What::SendTo(2), at(5), at(6)));
        files[2].calls.extend([(7, What::ReceiveFrom(3), at(0), at(6)), (8, reduce, at(7), at(8))]);
        files[..2].iter_mut().for_each(|file| file.calls.push((8, reduce, at(0), at(8))));
    }
    let lines = trace(&written(files), "").ok();
    assert!(lines[1].starts_with("rank 3 (a, pid 103) is late"), "{lines:#?}");
    assert!(has_words(&lines, "recv - 10 60ms 50ms (83%) rank 3 (100%)"), "{lines:#?}");
    assert!(has_words(&lines, "all_reduce - 30 170ms 140ms (82%) rank 3 (100%)"), "{lines:#?}");
}

#[test]
fn a_hang_is_put_down_to_the_rank_that_waits_for_nobody_whichever_file_ends_first() {
    for ends in [[900, 950, 1000], [1000, 950, 900]] {
        // Rank 3 sleeps. Rank 4's file ends early, as if its disk had filled.
        let mut files = [0, 1, 2, 3, 4].map(|rank| File::new("a", &[(7, rank, 5)]));
        files[..4].iter_mut().for_each(|file| file.calls.push((7, What::AllReduce(1), 0, MS)));
        let calls = [What::AllReduce(2), What::ReceiveFrom(2), What::ReceiveFrom(3)];
        for ((file, what), end) in files.iter_mut().zip(calls).zip(ends) {
            file.calls.push((7, what, 2 * MS, end * MS));
            file.hangs = true;
        }
        let lines = trace(&written(files), "").ok();
        assert!(lines[1].starts_with("rank 3 (a, pid 103) is late"), "{lines:#?}");
        assert_eq!(count(&lines, "rank 3 (100%)"), 2, "{lines:#?}");
    }
}

#[test]
fn a_receive_that_is_posted_long_before_it_is_needed_is_no_wait() {
    let directory = written((0..4).map(|rank| {
        let mut file = stepping("a", (7, rank), 2, 100);
        match rank {
            0 => file.calls.extend((1..4).map(|to| {
                let start = 997 * MS + u64::from(to);
                (7, What::SendTo(to), start, start + 1)
            })),
            _ => file.calls.insert(0, (7, What::ReceiveFrom(0), 1, 998 * MS)),
        }
        file
    }));
    let lines = trace(&directory, "").ok();
    assert!(lines[1].starts_with("rank 2 (a, pid 102) is late"), "{lines:#?}");
    assert!(has_words(&lines, "recv - 3 6.0ms 3.0ms (50%) rank 0 (100%)"), "{lines:#?}");
}

#[test]
fn messages_are_still_paired_when_the_first_calls_are_left_out() {
    let mut files = [0, 1].map(|rank| File::new("a", &[(7, rank, 2)]));
    for step in 0..100_u64 {
        let at = |ms| (step * 10 + ms) * MS;
        files[0].calls.push((7, What::ReceiveFrom(1), at(0), at(6)));
        files[1]
            .calls
            .extend([(7, What::SendTo(0), at(5), at(6)), (7, What::SendTo(1), at(7), at(8))]);
    }
    let ended = trace(&written(files), "--max-calls 40");
    ended.assert_fails(0, "the first 260 calls are left out");
    assert!(has_words(&ended.lines, "recv - 20 120ms 50ms (42%) rank 1 (100%)"), "{ended:#?}");
}

#[test]
fn files_that_make_no_sense_get_a_summary_all_the_same() {
    let mut state = 1_u64;
    let mut below = |bound: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 32) % bound
    };
    for _ in 0..40 {
        let scale = [1, MS, 1 << 56][below(3) as usize];
        let directory = written((0..3).map(|rank| {
            let mut file = File::new(["a", "b"][below(2) as usize], &[(7, rank, 3), (8, 0, 2)]);
            (file.epoch, file.hangs) = (below(32) * scale, below(2) == 0);
            for _ in 0..below(20) {
                let (number, peer, start) = (below(4), below(4) as u32, below(32) * scale);
                let (reduce, send) = (What::AllReduce(number), What::SendTo(peer));
                let all = [reduce, What::Broadcast(number), send, What::ReceiveFrom(peer)];
                let end = start + below(32) * scale;
                file.calls.push((7 + below(3), all[below(4) as usize], start, end));
            }
            file
        }));
        let ended = trace(&directory, "");
        ended.assert_fails(0, "");
        assert!(ended.lines[0].starts_with("3 ranks on "), "{ended:#?}");
    }
}

#[test]
fn a_rank_that_falls_behind_is_named_though_nobody_waits_for_it() {
    let lines = trace(
        &written((0..4).map(|rank| {
            let pace = if rank == 2 { 6 * MS } else { MS };
            let call = |step| (7, What::Broadcast(step), step * pace, step * pace + 1000);
            File { calls: (1..100).map(call).collect(), ..File::new("a", &[(7, rank, 4)]) }
        })),
        "",
    )
    .ok();
    assert!(lines[1].starts_with("rank 2 (a, pid 102) is late"), "{lines:#?}");
}

#[test]
fn the_end_of_a_slow_chain_of_broadcasts_is_not_blamed_for_a_rank_in_its_middle() {
    // Rank 1 takes 5 ms for each step, and each later hop takes 3 ms.
    let directory = written((0..8).map(|rank| {
        let end = |step: u64| (step * 6 + 3 * u64::from(rank)) * MS;
        let gap = if rank == 1 { 5 * MS } else { 1000 };
        let call = |step| (7, What::Broadcast(step), end(step - 1) + gap, end(step));
        File { calls: (1..100).map(call).collect(), ..File::new("a", &[(7, rank, 8)]) }
    }));
    let lines = trace(&directory, "").ok();
    assert!(lines[1].starts_with("rank 1 (a, pid 101) is late"), "{lines:#?}");
}

#[test]
fn a_rank_that_the_algorithm_lets_go_last_is_not_blamed_for_that() {
    let directory = written((0..4).map(|rank| {
        let (leaves, works) = [(0_u64, 1_u64), (0, 6), (0, 1), (8, 1)][rank as usize];
        let start = |step: u64| if step == 0 { 0 } else { (step * 20 + leaves + works) * MS };
        let call =
            |step| (7, What::AllReduce(step + 1), start(step), (step * 20 + 20 + leaves) * MS);
        File { calls: (0..11).map(call).collect(), ..File::new("a", &[(7, rank, 4)]) }
    }));
    let lines = trace(&directory, "").ok();
    assert!(has_words(&lines, "rank 1 (a, pid 101) 100ms (100%) 0 of 11"), "{lines:#?}");
}

#[test]
fn ranks_that_take_turns_at_being_late_are_not_blamed() {
    let lines = trace(
        &written((0..4).map(|rank| {
            let mut file = stepping("a", (7, rank), 9, 100);
            file.calls.iter_mut().skip(rank as usize).step_by(4).for_each(|call| call.2 += 5 * MS);
            file
        })),
        "",
    )
    .ok();
    assert!(lines[1].starts_with("No rank stands out"), "{lines:#?}");
}

#[test]
fn calls_that_overlap_get_threads_of_their_own_and_the_json_can_be_limited() {
    let mut file = File::new("a", &[(7, 0, 1)]);
    let spans = [(0, 4), (1, 5), (4, 6), (7, 8)];
    file.calls.extend(
        (1..).zip(spans).map(|(it, span)| (7, What::AllReduce(it), span.0 * MS, span.1 * MS)),
    );
    let directory = written([file]);
    trace(&directory, "").ok();
    let threads: Vec<_> = events(&directory, "X").iter().map(|it| it["tid"].as_u64()).collect();
    assert!(threads[0] != threads[1] && threads[2..] == [threads[0]; 2], "{threads:?}");
    assert_eq!(count(&trace(&directory, "--max-events 3").ok(), "with the last 3 calls"), 1);
    assert_eq!(events(&directory, "X").len(), 3);
}

#[test]
fn a_name_stays_text_on_the_terminal_and_in_both_files() {
    let host = "<b>&\"\u{1b}[2J\n</text><script>";
    let directory = written((0..4).map(|rank| stepping(host, (7, rank), 1, 3)));
    let lines = trace(&directory, "").ok();
    assert!(lines[1].starts_with(r#"rank 1 (<b>&"\u{1b}[2J\n</text><script>, pid 101) is late"#));
    assert_eq!(events(&directory, "M")[0]["args"]["name"], format!("rank 0 ({host}, pid 100)"));
    let picture = fs::read_to_string(directory.path().join("trace.svg")).unwrap();
    assert!(picture.contains(r#"&lt;b&gt;&amp;"\u{1b}[2J\n&lt;/text&gt;&lt;script&gt;"#));
    assert!(!["<b>", "<script", "\u{1b}"].iter().any(|markup| picture.contains(markup)));
}

#[test]
fn torn_foreign_and_missing_files_are_named_and_the_rest_is_used() {
    let directory = written((0..3).map(|rank| stepping("a", (7, rank), 1, 3)));
    let path = |name| directory.path().join(name);
    let whole = fs::read(path("7-0.trace")).unwrap();
    fs::write(path("7-0.trace"), [&whole[..], &[9, 0, 0]].concat()).unwrap();
    fs::write(path("other.trace"), "{\"traceEvents\": []}").unwrap();
    fs::write(path("new.trace"), b"allfoldtrace\x02\0\0\0").unwrap();
    fs::write(path("empty.trace"), "").unwrap();
    fs::copy(path("7-1.trace"), path("copy.trace")).unwrap();
    let ended = trace(&directory, "");
    for words in [
        &format!("7-0.trace is cut short after byte {}. The calls before", whole.len()),
        "other.trace is not a trace of allfold's",
        "new.trace has format 2, but this allfold reads format 1",
        "empty.trace is cut short",
        "there is no file for rank 3",
    ] {
        ended.assert_fails(0, words);
    }
    assert!(ended.lines[0].starts_with("3 ranks on 1 host made 9 calls"), "{ended:#?}");

    trace(&tempdir().unwrap(), "")
        .assert_fails(1, "has no rank's trace. Run the job with ALLFOLD_TRACE");
    finish(allfold("trace").arg(path("absent"))).assert_fails(1, "could not read the directory");
}

#[test]
fn of_several_jobs_in_a_directory_the_latest_is_read_unless_another_is_named() {
    let job = |id, slow, later: u64| {
        (0..4).map(move |rank| {
            let file = stepping("a", (id, rank), slow, 3);
            File { epoch: file.epoch + later, ..file }
        })
    };
    let directory = written(job(7, 1, 1000 * MS).chain(job(8, 2, 0)));
    let latest = trace(&directory, "");
    latest.assert_fails(0, "has 2 jobs, and this is the latest");
    assert!(latest.lines[1].starts_with("rank 1 ("));
    assert!(trace(&directory, "--job-number 1").ok()[1].starts_with("rank 2 ("));
    trace(&directory, "--job-number 3").assert_fails(1, "there is no job 3");
}

/// Real ranks wrote these files, in the first version of the format. They must never be replaced.
#[test]
fn stored_files_are_still_read() {
    let (directory, stored) = (tempdir().unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")));
    for file in fs::read_dir(stored.join("tests/program/trace/format_1")).unwrap().flatten() {
        fs::copy(file.path(), directory.path().join(file.file_name())).unwrap();
    }
    let ended = trace(&directory, "");
    assert_eq!(ended.errors, "");
    assert!(
        ended.lines[0].starts_with("job sample: 2 ranks on 1 host made 10 calls in "),
        "{ended:#?}"
    );
    let calls = events(&directory, "X");
    let facts = |call: &Value| {
        let args = &call["args"];
        format!(
            "{} {} {} {} {}",
            call["pid"], args["call"], args["sequence"], args["algorithm"], args["outcome"]
        )
    };
    assert_eq!(
        Vec::from_iter(calls.iter().map(facts)),
        [
            r#"0 "all_reduce(100 x u32, sum)" 1 "ring" null"#,
            r#"0 "all_reduce(100 x u32, sum)" 2 "ring" null"#,
            r#"0 "broadcast(7 x u32, root 0)" 3 "binomial" null"#,
            r#"0 "send(30 bytes, to rank 1, tag 0)" null null null"#,
            r#"0 "barrier()" 4 null "unfinished""#,
            r#"1 "all_reduce(100 x u32, sum)" 1 "ring" null"#,
            r#"1 "all_reduce(100 x u32, sum)" 2 "ring" null"#,
            r#"1 "broadcast(7 x u32, root 0)" 3 "binomial" null"#,
            r#"1 "recv(30 bytes, from rank 0, tag 0)" null null null"#,
            r#"1 "send(1 bytes, to rank 9, tag 0)" null null "failed""#,
        ]
    );
    assert_eq!(calls[4]["args"]["waited_for_rank"], 1);
}
