//! `Context::from_env` under real launchers, on one host and on two.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::{env, iter};

use serde_json::Value;
use tempfile::TempDir;

use super::host::{Cluster, Host, assert_has};
use crate::process::{Process, rank_words};
use crate::rank::SCRIPT;

pub const ALLFOLD: &str = env!("CARGO_BIN_EXE_allfold");
/// Every rank meets twice, since a launcher may offer its way to meet only once.
pub const WORK: &str = "connect,all_to_all:1000,connect,all_reduce:100000,report";

/// Starts `launcher`, which is to start ranks that follow `script`.
pub fn launch(host: &Host, launcher: &str, script: &str) -> Process {
    let mut command = host.command(launcher.split_whitespace());
    command.args(["env", "ALLFOLD_TIMEOUT=60", &format!("{SCRIPT}={script}")]).args(rank_words());
    Process::start(command)
}

/// All that the ranks under these launchers have answered, other than plain success.
pub fn answers(launchers: impl IntoIterator<Item = Process>) -> Vec<Value> {
    let answers = |mut launcher: Process| {
        let answers: Vec<_> = iter::from_fn(|| launcher.next_answer()).collect();
        launcher.finish();
        answers
    };
    launchers.into_iter().flat_map(answers).filter(|answer| !answer.is_null()).collect()
}

/// Checks that four ranks on so many `hosts` did their [`WORK`], and how they met.
#[track_caller]
pub fn assert_worked(mut reports: Vec<Value>, hosts: usize, launcher: &str, store: &str) {
    reports.sort_by_key(|report| report["rank"].as_u64());
    assert_eq!(reports.len(), 4, "{reports:#?}");
    for (rank, report) in reports.iter().enumerate() {
        assert_has(&report["launcher"], &format!("rank {rank} of 4 ({launcher}"));
        assert_has(&report["store"], store);
        assert_eq!(report["local_size"], 4 / hosts);
        if hosts == 1 {
            assert_has(&report["listen"], "127.0.0.1:");
        }
    }
}

fn setting(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set"))
}

fn torchrun(arguments: &str) -> String {
    let python = setting("ALLFOLD_TEST_PYTHON");
    format!("{python} -m torch.distributed.run --no-python {arguments}")
}

/// A directory with `ssh`, which runs a command on one of these hosts in a bare environment.
fn remote_shell(hosts: &[Host]) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    let cases: String = hosts
        .iter()
        .map(|host| format!("{}) enter='{}';;\n", host.name, host.entrance()))
        .collect();
    let script = format!(
        "#!/bin/sh -e
        while [ \"${{1#-}}\" != \"$1\" ]; do shift; done
        case $1 in {cases} *) exit 255;; esac
        shift
        exec $enter env -i PATH=\"$PATH\" HOME=\"$HOME\" sh -c \"$*\""
    );
    let path = directory.path().join("ssh");
    fs::write(&path, script).unwrap();
    fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    directory
}

#[test]
#[ignore = "needs root, and PyTorch in the Python that ALLFOLD_TEST_PYTHON names"]
fn torchrun_restarts_a_job_that_fails_while_it_meets_and_while_it_works() {
    let (cluster, directory) = (Cluster::<1>::new().with_names(), tempfile::tempdir().unwrap());
    let wrapper = directory.path().join("attempt");
    let script = format!(
        "shift 3
        case $TORCHELASTIC_RESTART_COUNT:$RANK in
            0:1) sleep 1; exit 1;;
            1:0) script=connect,barrier,exit:1;;
            2:*) script={WORK};;
            *) script=connect,barrier,barrier;;
        esac
        ALLFOLD_TIMEOUT=60 {SCRIPT}=$script exec \"$@\""
    );
    fs::write(&wrapper, script).unwrap();
    let arguments = format!("--nproc-per-node 4 --max-restarts 2 sh {}", wrapper.display());
    let answers = answers([launch(&cluster.hosts[0], &torchrun(&arguments), WORK)]);
    let (errors, reports): (Vec<_>, _) = answers.into_iter().partition(|it| it["rank"].is_null());
    errors.iter().for_each(|error| assert_has(&error["error"], "failed: rank "));
    assert_worked(reports, 1, "torchrun", "the launcher's own");
}

#[test]
#[ignore = "needs root, and PyTorch in the Python that ALLFOLD_TEST_PYTHON names"]
fn torchrun_spans_two_hosts() {
    let cluster = Cluster::<2>::new().with_names();
    let agent = |(index, host)| {
        let arguments = format!("--nnodes 2 --node-rank {index} --nproc-per-node 2");
        launch(host, &torchrun(&format!("{arguments} --master-addr node0")), WORK)
    };
    let agents: Vec<_> = cluster.hosts.iter().enumerate().map(agent).collect();
    assert_worked(answers(agents), 2, "torchrun", "the launcher's own");
}

#[test]
#[ignore = "needs root, and Open MPI's launcher in ALLFOLD_TEST_MPIRUN"]
fn open_mpi_needs_nothing_on_one_host_and_names_the_setting_for_two() {
    let cluster = Cluster::<2>::new().with_names();
    let shell = remote_shell(&cluster.hosts);
    let mpirun =
        format!("{} --allow-run-as-root --oversubscribe -n 4", setting("ALLFOLD_TEST_MPIRUN"));
    let run = |more: &str, script| {
        answers([launch(&cluster.hosts[0], &format!("{mpirun} {more}"), script)])
    };
    assert_worked(run("", WORK), 1, "Open MPI", "the launcher's directory");

    let spread = format!(
        "--host node0:2,node1:2 --map-by node --prtemca plm_ssh_agent {}/ssh \
         --prtemca prte_if_include eth0",
        shell.path().display()
    );
    let errors = run(&spread, "connect");
    assert_eq!(errors.len(), 4);
    errors.iter().for_each(|error| assert_has(&error["error"], "MASTER_ADDR is not set"));
    assert_worked(run(&format!("{spread} -x MASTER_ADDR=node0"), WORK), 2, "Open MPI", "derived");
}

#[test]
#[ignore = "needs root, and MPICH's launcher in ALLFOLD_TEST_MPIEXEC"]
fn mpich_needs_nothing_on_one_host_or_two() {
    let cluster = Cluster::<2>::new().with_names();
    let shell = remote_shell(&cluster.hosts);
    let mpiexec = format!("{} -n 4", setting("ALLFOLD_TEST_MPIEXEC"));
    let run = |more: &str| answers([launch(&cluster.hosts[0], &format!("{mpiexec} {more}"), WORK)]);
    assert_worked(run(""), 1, "MPICH", "PMI");
    let spread = format!("-hosts node0:2,node1:2 -launcher-exec {}/ssh", shell.path().display());
    assert_worked(run(&spread), 2, "MPICH", "PMI");
}

#[test]
#[ignore = "needs root and iproute2"]
fn paddles_variables_serve_on_one_host_or_two() {
    let cluster = Cluster::<2>::new();
    for hosts in [1, 2] {
        let host_of = |rank| rank * hosts / 4;
        let endpoint = |rank| format!("10.0.0.1{}:{}", host_of(rank), 6170 + rank);
        let endpoints = [0, 1, 2, 3].map(endpoint).join(",");
        let start = |rank| {
            let variables = format!(
                "env PADDLE_TRAINER_ID={rank} PADDLE_TRAINERS_NUM=4 PADDLE_MASTER=10.0.0.10:6169 \
                 PADDLE_TRAINER_ENDPOINTS={endpoints}"
            );
            launch(&cluster.hosts[host_of(rank)], &variables, WORK)
        };
        assert_worked(answers([0, 1, 2, 3].map(start)), hosts, "Paddle", "derived");
    }
}
