//! `allfold bench --device cuda`.

use std::process::{Command, Stdio};

use crate::job::{Job, on_mock_and_gpu};
use crate::windows::on_hosts;

fn bench(line: &str) -> Command {
    // The variable as it is now, in case the tests were built on another machine.
    let built = || env!("CARGO_BIN_EXE_allfold").into();
    let mut command = Command::new(std::env::var_os("CARGO_BIN_EXE_allfold").unwrap_or_else(built));
    command.args(["bench", "--device", "cuda"]).args(line.split(' ')).stdout(Stdio::piped());
    command
}

#[test]
fn what_is_missing_is_named() {
    for (line, cause) in [("all_reduce", "no GPU can be used"), ("scan", "cuda has no scan")] {
        let output = bench(line).env("ALLFOLD_NCCL_PATH", "/no/such/nccl").output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && errors.contains(cause), "{errors}");
    }
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn every_operation_passes_its_check() {
    let reductions = "all_reduce all_reduce_into reduce reduce_into reduce_scatter";
    let moves = "broadcast all_gather all_gather_in_place gather scatter all_to_all send_recv";
    // Two sizes and two dtypes, with the five reductions that NCCL has.
    for (operations, rows) in [(reductions, 20), (moves, 4)] {
        for operation in operations.split(' ') {
            let line =
                format!("{operation} --sizes 64,1M -d bf16,i32 -o all -r 1 --iters 2 --json");
            let ranks = Job::of(2).start(|| bench(&line));
            assert!(ranks.iter().all(|rank| rank.status.success()), "{operation}");
            let table = String::from_utf8_lossy(&ranks[0].stdout);
            assert_eq!(table.matches(r#""wrong":0"#).count(), rows, "{table}");
        }
    }
}

on_mock_and_gpu!(every_one_sided_pattern_passes_its_check);

fn every_one_sided_pattern_passes_its_check() {
    let ends = ["gpu,gpu", "host,gpu", "gpu,host", "host,host"].into_iter().cycle();
    let mut ends = ends.zip([2, 2, 2, 1, 1, 1, 1, 2].into_iter().cycle());
    for operation in ["put", "get", "signal", "put_signal"] {
        for pattern in ["ping", "ping-pong", "throughput"] {
            let ((memory, per_host), rows) = (ends.next().unwrap(), 2);
            let line = format!(
                "{operation} --pattern {pattern} --memory {memory} --sizes 8,1200K --iters 3 --json"
            );
            let ranks = on_hosts(2, per_host).start(|| bench(&line));
            assert!(ranks.iter().all(|rank| rank.status.success()), "{line}");
            let table = String::from_utf8_lossy(&ranks[0].stdout);
            assert_eq!(table.matches(r#""wrong":0"#).count(), rows, "{line}: {table}");
        }
    }
}
