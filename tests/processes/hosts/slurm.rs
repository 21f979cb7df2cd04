//! Jobs under a real Slurm, with a controller and two compute nodes.

use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::Value;
use tempfile::TempDir;

use super::host::{Cluster, assert_has};
use super::launchers::{ALLFOLD, WORK, answers, assert_worked};
use crate::process::{PATIENCE, Process, rank_words};
use crate::rank::SCRIPT;

/// `node0` and `node1` compute. `node2` has the controller, and is where users log in.
struct Slurm {
    _daemons: Vec<Process>,
    cluster: Cluster<3>,
    directory: TempDir,
}

impl Slurm {
    fn start() -> Self {
        let (cluster, directory) = (Cluster::<3>::new().with_names(), tempfile::tempdir().unwrap());
        let at = directory.path().display().to_string();
        let configuration = format!(
            "ClusterName=test
            SlurmctldHost=node2(10.0.0.12)
            AuthInfo=socket={at}/munge
            SlurmUser=root
            StateSaveLocation={at}/state
            SlurmdSpoolDir={at}/spool-%n
            SlurmctldPidFile={at}/controller.pid
            SlurmdPidFile={at}/%n.pid
            ProctrackType=proctrack/linuxproc
            TaskPlugin=task/none
            MpiDefault=none
            SlurmdParameters=config_overrides
            NodeName=node[0-1] NodeAddr=10.0.0.[10-11] CPUs=4
            PartitionName=all Nodes=ALL Default=YES\n"
        );
        fs::write(format!("{at}/slurm.conf"), configuration).unwrap();
        let rank: Vec<_> =
            rank_words().iter().map(|word| format!("'{}'", word.display())).collect();
        fs::write(format!("{at}/rank"), format!("#!/bin/sh\nexec {}\n", rank.join(" "))).unwrap();
        fs::set_permissions(format!("{at}/rank"), PermissionsExt::from_mode(0o755)).unwrap();
        cluster.hosts[2].run(&format!("mungekey --create --keyfile {at}/key"));

        // Each daemon has process ids of its own, so all that it starts ends with it.
        let daemon = |host: usize, line: &str| {
            let line = format!("unshare --pid --kill-child --mount-proc {line}");
            let mut command = cluster.hosts[host].command(line.split(' '));
            command.current_dir(&at).env("SLURM_CONF", format!("{at}/slurm.conf"));
            Process::start(command)
        };
        let files = format!("--key-file {at}/key --pid-file {at}/munge.pid --seed-file {at}/seed");
        let mut daemons = vec![daemon(2, &format!("munged -F -f --socket {at}/munge {files}"))];
        until("munged listens", || directory.path().join("munge").exists());
        daemons.extend([
            daemon(2, "slurmctld -D -c"),
            daemon(0, "slurmd -D"),
            daemon(1, "slurmd -D"),
        ]);
        let idle = format!("SLURM_CONF={at}/slurm.conf sinfo -h -t idle -o %D || true");
        until("both nodes are idle", || cluster.hosts[2].run(&idle).trim() == "2");
        Self { _daemons: daemons, cluster, directory }
    }

    /// Starts a shell script on the login node. In it, `./rank` is a rank that does its [`WORK`].
    fn login(&self, script: &str) -> Process {
        let at = self.directory.path().display();
        let mut command =
            self.cluster.hosts[2].command(["sh", "-ec", &format!("cd {at}\n{script}")]);
        command.env("SLURM_CONF", format!("{at}/slurm.conf"));
        command.envs([("ALLFOLD_TIMEOUT", "20"), (SCRIPT, WORK)]);
        Process::start(command)
    }

    fn run(&self, script: &str) -> Vec<Value> {
        answers([self.login(script)])
    }

    /// Runs `script` as a batch job on both nodes.
    fn sbatch(&self, script: &str) -> Vec<Value> {
        fs::write(self.directory.path().join("job"), format!("#!/bin/sh -e\n{script}\n")).unwrap();
        self.run("trap 'cat job.out' EXIT; sbatch --wait -N 2 -n 4 -o job.out job")
    }

    /// Types `line` into the terminal of `command`.
    fn type_into(&self, command: &str, line: &str) -> Vec<Value> {
        let mut terminal = self.login(&format!("exec script -qec '{command}' /dev/null"));
        terminal.tell(&format!("{line}; exit"));
        answers([terminal])
    }
}

/// Slurm's daemons give no sign when they are ready, so this asks.
fn until(what: &str, is_so: impl Fn() -> bool) {
    let began = Instant::now();
    while !is_so() {
        assert!(began.elapsed() < PATIENCE, "it is still not so that {what}");
        thread::sleep(Duration::from_millis(100));
    }
}

#[track_caller]
fn assert_is_alone(reports: &[Value]) {
    assert_eq!(reports.len(), 1, "{reports:#?}");
    assert_has(&reports[0]["launcher"], "rank 0 of 1 (none detected)");
}

#[test]
#[ignore = "needs root and Slurm"]
fn srun_needs_nothing_on_one_node_or_two() {
    let slurm = Slurm::start();
    assert_worked(slurm.run("srun -N 1 -n 4 ./rank"), 1, "Slurm", "127.0.0.1");
    assert_worked(slurm.run("srun -N 2 -n 4 ./rank"), 2, "Slurm", "tcp://node0:");
    assert_worked(slurm.run("srun -N 2 -n 4 -m cyclic ./rank"), 2, "Slurm", "tcp://node0:");
    assert_worked(slurm.run("srun -N 2 -n 4 --mpi pmi2 ./rank"), 2, "MPICH", "tcp://node0:");
}

#[test]
#[ignore = "needs root and Slurm"]
fn rank_0_may_be_on_any_node() {
    let slurm = Slurm::start();
    let srun = "printf '%s\\n' node1 node0 node0 node1 >hosts
        SLURM_HOSTFILE=hosts srun -n 4 -m arbitrary ./rank";
    for (variables, store) in [
        ("", "tcp://node0:"),
        ("export MASTER_ADDR=node0 MASTER_PORT=29500", "tcp://node0:29500"),
        ("export MASTER_ADDR=node1", "tcp://node1:"),
    ] {
        let reports = slurm.run(&format!("{variables}\n{srun}"));
        let rank_0 = reports.iter().find(|report| report["rank"] == 0);
        assert_has(&rank_0.unwrap_or_else(|| panic!("{reports:#?}"))["publish"], "10.0.0.11:");
        assert_worked(reports, 2, "Slurm", store);
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_batch_script_is_alone_and_its_steps_are_jobs() {
    let slurm = Slurm::start();
    assert_is_alone(&slurm.sbatch("./rank"));
    assert_worked(slurm.sbatch("srun ./rank"), 2, "Slurm", "tcp://node0:");
    let run =
        format!("{ALLFOLD} run -n 2 --nnodes 2 --node-rank $SLURM_NODEID --master-addr node0");
    let launchers = format!("srun -n 2 --ntasks-per-node 1 sh -c '{run} ./rank'");
    assert_worked(slurm.sbatch(&launchers), 2, "torchrun", "tcp://node0:29500");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_program_typed_in_a_shell_is_alone_but_a_step_with_a_terminal_is_a_job() {
    let slurm = Slurm::start();
    let shell = "srun -N 2 -n 4 --pty bash --norc";
    assert_is_alone(&slurm.type_into(shell, "./rank"));
    assert_is_alone(&slurm.type_into("salloc -N 2 -n 4 bash --norc", "./rank"));
    let step = slurm.type_into(shell, "srun --overlap -n 4 ./rank </dev/null");
    assert_worked(step, 2, "Slurm", "tcp://node0:");
    // Only task 0's output is kept.
    let reports = slurm.type_into("srun -N 2 -n 4 --pty ./rank", "");
    assert_eq!(reports.len(), 1, "{reports:#?}");
    assert_has(&reports[0]["launcher"], "rank 0 of 4 (Slurm");
}
