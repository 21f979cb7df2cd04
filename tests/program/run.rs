use std::collections::BTreeSet;
use std::env::consts::EXE_SUFFIX;
use std::{env, fs};

use crate::script::{self, tell};
use crate::support::{ALLFOLD, Process, allfold, command, example, finish, words};
use crate::sys;

#[test]
fn a_failure_is_passed_on_with_its_rank() {
    let ended = finish(allfold("run -n 1").args(words(ALLFOLD)).arg("--no-such-flag"));
    ended.assert_fails(2, "rank 0 (pid ");
    ended.assert_fails(2, "exited with status 2");
}

#[test]
fn the_last_lines_list_every_failure_and_name_the_cause() {
    for departure in ["leave", "abort"] {
        let culprit = format!("connect,barrier,recv 3,{departure},listen");
        let victim = "connect,barrier,barrier";
        // Rank 3 must finish its barrier before the failure, and must not cause that by leaving.
        let scripts = [&culprit, victim, victim, "connect,barrier,send 0,outlast"];
        let mut job = Process::start(&mut script::run("-n 4 --grace none", &scripts));
        // Rank 0 exits only once the launcher has seen another rank fail.
        job.error_line_with("ended on this error");
        tell(&mut job, "exit 3");
        let ended = job.end();
        ended.assert_cause(3, "rank 0 (pid ");
        assert!(!ended.errors.contains("failed first"), "{ended:?}");
        let lines: Vec<_> = ended.errors.lines().rev().skip(1).take(3).collect();
        for (rank, status, line) in [(0, 3, lines[2]), (1, 1, lines[1]), (2, 1, lines[0])] {
            assert!(line.starts_with(&format!("allfold: rank {rank} (pid ")), "{ended:#?}");
            assert!(line.contains(&format!("exited with status {status}")), "{ended:#?}");
        }
    }
}

#[test]
fn a_rank_that_hangs_or_leaves_too_soon_is_named_by_its_peers_error() {
    let hangs = ["connect,barrier,hurry,barrier", "connect,barrier,hang"];
    let ended = finish(&mut script::run("-n 2 --grace 10ms", &hangs));
    ended.assert_cause(1, "rank 1 has not entered it");
    ended.assert_fails(1, "stopped rank 1\n");
    let leaves = ["connect,barrier,barrier", "connect,barrier,leave"];
    finish(&mut script::run("-n 2", &leaves)).assert_cause(1, "failed: rank 1 (");
}

#[test]
fn bound_ranks_divide_the_cpus_and_others_have_them_all() {
    let all = sys::cpus();
    if all.is_empty() {
        return finish(&mut script::run("-n 1 --bind", &["cpus"])).assert_fails(1, "only on Linux");
    }
    let shares = |ranks, flags| {
        let ended = finish(&mut script::run(&format!("-n {ranks} {flags}"), &vec!["cpus"; ranks]));
        let has_warned = ended.errors.contains("ranks share them");
        let share = |line: &String| serde_json::from_str(line.strip_prefix("cpus ")?).ok();
        (ended.ok().iter().filter_map(share).collect::<Vec<Vec<usize>>>(), has_warned)
    };
    assert_eq!(shares(2, ""), (vec![all.clone(); 2], false));
    let (bound, has_warned) = shares(all.len().min(2), "--bind");
    let mut taken = bound.concat();
    taken.sort();
    assert!(taken == all && bound.iter().all(|it| !it.is_empty()) && !has_warned, "{bound:?}");
    let (crowded, has_warned) = shares(all.len() + 1, "--bind");
    assert!(has_warned && crowded.iter().all(|it| it.len() == 1), "{crowded:?}");
    assert_eq!(BTreeSet::from_iter(crowded.concat()), BTreeSet::from_iter(all));
}

#[test]
fn a_program_on_the_path_comes_before_one_beside_the_launcher() {
    // An emulator does not search for a program.
    if words(ALLFOLD).len() > 1 {
        return;
    }
    let directory = || tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (beside, on_path, name) = (directory(), directory(), format!("program{EXE_SUFFIX}"));
    let launcher = beside.path().join(format!("allfold{EXE_SUFFIX}"));
    fs::hard_link(ALLFOLD, &launcher).unwrap();
    fs::hard_link(ALLFOLD, beside.path().join(&name)).unwrap();
    fs::hard_link(example("hello"), on_path.path().join(&name)).unwrap();
    let mut command = command(launcher);
    command.args(["run", "-n", "1", "program"]).env("PATH", on_path.path());
    assert_eq!(finish(&mut command).ok(), ["0 of 1: 0"]);
}

#[test]
fn a_misspelled_setting_gets_one_warning_without_its_value() {
    let ended = finish(script::run("-n 2", &["pid", "pid"]).env("ALLFOLD_SECRETS", "sesame"));
    let warning = "ALLFOLD_SECRETS is not a setting, and is ignored. Did you mean ALLFOLD_SECRET?";
    assert_eq!((ended.status, ended.errors), (Some(0), format!("allfold: warning: {warning}\n")));
}

#[test]
fn bad_input_is_named() {
    finish(&mut allfold("run -n 2 -- ./no-such-program")).assert_fails(127, "no-such-program");
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("fit.py"), "").unwrap();
    finish(allfold("run -n 2 -- fit.py").current_dir(&directory)).assert_fails(127, "python FILE");
    finish(&mut allfold("run -n 2")).assert_fails(2, "PROGRAM");
    finish(&mut allfold("run -- true")).assert_fails(2, "--ranks");
    finish(&mut allfold("run -n many -- true")).assert_fails(2, "from 1 to");
    finish(&mut allfold("run -n 2 --grace soon -- true")).assert_fails(2, "such as 30s");
}

#[test]
fn ranks_meet_with_a_secret_and_whatever_an_outer_launcher_left() {
    for (name, value) in [("ALLFOLD_SECRET", "open sesame"), ("RANK", "7"), ("MASTER_PORT", "0")] {
        let ended = finish(allfold("run -n 2 --").args(words(example("hello"))).env(name, value));
        assert_eq!(ended.sorted(), ["0 of 2: 1", "1 of 2: 1"]);
    }
}

#[test]
#[ignore = "needs PyTorch, in the Python that ALLFOLD_TEST_PYTHON names"]
fn pytorch_programs_work() {
    let python = std::env::var_os("ALLFOLD_TEST_PYTHON").expect("ALLFOLD_TEST_PYTHON is not set");
    let script = "import torch, torch.distributed as d; d.init_process_group('gloo'); \
                  t = torch.ones(1); d.all_reduce(t); d.destroy_process_group(); assert t.item() == 2";
    for secret in ["", "open sesame"] {
        let mut command = allfold("run -n 2 --");
        command.arg(&python).args(["-c", script]);
        finish(command.env("ALLFOLD_SECRET", secret).env("GLOO_SOCKET_IFNAME", "lo")).ok();
    }
}
