use std::io::{BufRead, BufReader};
use std::process::Stdio;

use allfold::{DType, Precision};
use serde_json::Value;

use crate::support::{allfold, count, finish, on_ranks};

fn rows(ranks: usize, line: &str) -> Vec<Value> {
    let lines = finish(&mut on_ranks(ranks, &format!("bench {line} --json"))).ok();
    lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn every_operation_is_right_for_every_dtype_and_reduction() {
    let dtypes = DType::ALL.len();
    let floats = DType::ALL.iter().filter(|dtype| dtype.is_float()).count();
    // Floats have no bitwise reductions, the others no premultiplied sum, and bool no average.
    let reductions = 7 * floats + 9 * (dtypes - floats) - 1;
    let groups = [
        ("all_reduce all_reduce_into all_reduce_many reduce reduce_into", reductions),
        ("reduce_scatter reduce_scatter_uneven", reductions),
        ("scan exclusive_scan", reductions - (dtypes - 1)),
        ("broadcast all_gather all_gather_in_place all_gather_uneven gather gather_uneven", dtypes),
        ("scatter scatter_uneven all_to_all all_to_all_uneven send_recv", dtypes),
        ("broadcast_bytes all_gather_bytes barrier", 1),
    ];
    for (operations, variants) in groups {
        for operation in operations.split(' ') {
            let rows =
                rows(3, &format!("{operation} -d all -o all -r 1 --sizes 8,1000 -w 0 --iters 1"));
            assert_eq!(rows.len(), 2 * variants, "{operation}");
            for row in rows {
                assert_eq!((row["op"].as_str(), row["wrong"].as_u64()), (Some(operation), Some(0)));
            }
        }
    }
}

#[test]
fn sums_are_right_in_every_precision() {
    for precision in Precision::ALL {
        for operation in ["all_reduce", "reduce", "reduce_scatter"] {
            let flags = "-d f32,bf16 -o sum,avg --sizes 8,100K -w 0 --iters 1";
            let mut job = on_ranks(3, &format!("bench {operation} {flags}"));
            job.envs([("ALLFOLD_TRANSPORT", "tcp"), ("ALLFOLD_PRECISION", precision.name())]);
            finish(&mut job).ok();
        }
    }
}

#[test]
fn json_gives_the_size_asked_for_and_the_bandwidth_of_what_moved() {
    for (operation, elements, factor) in
        [("all_reduce", 256, 4.0 / 3.0), ("all_gather", 255, 2.0 / 3.0), ("broadcast", 256, 1.0)]
    {
        let row = &rows(3, &format!("{operation} --sizes 1K"))[0];
        let number = |name: &str| row[name].as_f64().unwrap();
        assert_eq!((number("bytes"), number("count")), (1024.0, f64::from(elements)));
        let algbw = f64::from(elements) * 4.0 / number("time_us") / 1e3;
        assert!((number("algbw_gbps") / algbw - 1.0).abs() < 1e-9, "{row}");
        assert!((number("busbw_gbps") / algbw - factor).abs() < 1e-9, "{row}");
    }
    assert!(rows(2, "barrier --sizes 0 -c 0 --iters 1")[0]["wrong"].is_null());
}

#[test]
fn every_pattern_is_right_on_both_links() {
    for (ranks, transport) in [(2, "tcp"), (4, "auto")] {
        for operation in ["put", "get", "signal", "put_signal", "send_recv"] {
            for pattern in ["ping", "ping-pong", "throughput"] {
                let flags = "-d f32,bool --sizes 0,8,300K --iters 5 --json";
                let mut command =
                    on_ranks(ranks, &format!("bench {operation} --pattern {pattern} {flags}"));
                let lines = finish(command.env("ALLFOLD_TRANSPORT", transport)).ok();
                assert_eq!(lines.len(), if operation == "signal" { 3 } else { 6 });
                for row in lines.iter().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
                    let number = |name: &str| row[name].as_f64().unwrap();
                    assert_eq!((row["pattern"].as_str(), number("wrong")), (Some(pattern), 0.0));
                    assert_eq!(
                        number("count") == 0.0,
                        operation == "signal" || number("bytes") == 0.0
                    );
                    assert!(
                        (number("messages_per_s") * number("time_us") - 1e6).abs() < 1.0,
                        "{row}"
                    );
                }
            }
        }
    }
    let lines = finish(&mut on_ranks(2, "bench PutSignal --sizes 8 --iters 1")).ok();
    assert_eq!(
        (count(&lines, "put_signal (ping)"), count(&lines, "(Mmsg/s)")),
        (1, 1),
        "{lines:#?}"
    );
}

#[test]
fn the_table_names_ranks_links_and_kernels() {
    let mut command =
        on_ranks(2, "bench AllReduce -b 1k -e 1MiB -f 32 -d Float16 -o MEAN --iters 2");
    let lines = finish(command.env("ALLFOLD_TRANSPORT", "tcp")).ok();
    assert_eq!((count(&lines, "kernels"), count(&lines, "links 1 tcp")), (2, 2), "{lines:#?}");
    let rows: Vec<_> = (lines.iter().filter(|line| !line.starts_with('#')))
        .map(|line| line.split_whitespace().collect::<Vec<_>>())
        .map(|cells| [&cells[..5], &cells[8..]].concat().join(" "))
        .collect();
    let expected =
        ["1024 512 f16 avg -1 0", "32768 16384 f16 avg -1 0", "1048576 524288 f16 avg -1 0"];
    assert_eq!(rows, expected);
}

#[test]
fn with_no_launcher_it_is_a_world_of_one() {
    let lines = finish(&mut allfold("bench send_recv --sizes 1M --iters 1")).ok();
    assert_eq!((count(&lines, "world size 1"), count(&lines, "0 OK")), (1, 1), "{lines:#?}");
}

#[test]
fn a_closed_output_ends_it_quietly() {
    // Left alone, this would run for hours.
    let mut command = on_ranks(2, "bench all_reduce -b 8 -e 1M -i 8");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(0), ""));
}

#[test]
fn bad_input_is_named() {
    for (line, status, message) in [
        ("bench all_reduse", 2, "all_reduce"),
        ("bench all_reduce -d f33", 2, "one of f32, f64"),
        ("bench all_reduce -o median", 2, "premul, custom"),
        ("bench all_reduce --sizes 8,lots", 2, "a whole number of bytes"),
        ("bench all_reduce --sizes 8 -e 16", 2, "cannot be used with"),
        ("bench all_reduce -f 1", 2, "--stepfactor"),
        ("bench all_reduce -i 0", 2, "above zero"),
        ("bench all_reduce --iters 0", 2, "--iters"),
        ("bench all_reduce -n 0", 2, "from 1 to"),
        ("bench all_reduce -b 1M -e 1K", 1, "more than -e"),
        ("bench all_reduce -o bxor", 1, "refused"),
        ("bench all_reduce --sizes 8000000T", 1, "no memory"),
        ("bench broadcast -r 1", 1, "the root is 1"),
        ("bench put --pattern pong", 2, "ping, ping-pong, throughput"),
        ("bench all_reduce --pattern ping", 1, "--pattern is for put"),
        ("bench send_recv --pattern ping --device cuda", 1, "needs --device cpu"),
        ("bench get", 1, "ping needs ranks in pairs, but the world size is 1"),
    ] {
        finish(&mut allfold(line)).assert_fails(status, message);
    }
    let mut command = on_ranks(2, "bench barrier");
    finish(command.env("ALLFOLD_TRANSPORT", "pigeon")).assert_fails(1, "ALLFOLD_TRANSPORT");
}
