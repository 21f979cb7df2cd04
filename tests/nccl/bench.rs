//! `allfold bench --device cuda`.

use std::process::{Command, Stdio};

use crate::job;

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
            let ranks = job::start(2, || bench(&line));
            assert!(ranks.iter().all(|rank| rank.status.success()), "{operation}");
            let table = String::from_utf8_lossy(&ranks[0].stdout);
            assert_eq!(table.matches(r#""wrong":0"#).count(), rows, "{table}");
        }
    }
}
