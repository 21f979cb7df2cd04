//! The processes of this host's ranks.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::{env, fs};

use tokio::process::Command;
use tokio::task::JoinSet;

use super::failure::Failure;
use super::meeting::Meeting;
use super::relay::Relays;
use super::{Job, cores};
use crate::sys::{self, ProcessTree};
use crate::{Result, output};

const FILE_ADVICE: &str = ". To run that file, put its interpreter first, as in `python FILE`, or \
                           make it executable and write `./FILE`";

#[derive(Default)]
pub struct LocalRanks {
    running: BTreeMap<usize, Rank>,
    exits: JoinSet<(usize, io::Result<ExitStatus>)>,
}

struct Rank {
    pid: u32,
    place: String,
    error_file: ErrorFile,
}

impl LocalRanks {
    /// Starts the ranks, up to the first that cannot be started.
    pub fn start(
        &mut self,
        job: &Job,
        meeting: &Meeting,
        tree: &mut ProcessTree,
        relays: &mut Relays,
    ) -> Result<(), Failure> {
        let (node, has_peers) = (job.layout.node, job.layout.nodes > 1);
        let on_node = if has_peers { format!(" on node {node}") } else { String::new() };
        let shares = job.bind.then(|| share_cpus(job.ranks)).transpose().map_err(|error| {
            Failure::launcher(format!("could not bind the ranks{on_node}: {error}"))
        })?;
        for local_rank in 0..job.ranks {
            let (rank, error_file) = (meeting.rank(node, local_rank), ErrorFile::new());
            let relay = relays.open(rank).map_err(Failure::launcher)?;
            let mut command = Command::new(&job.command[0]);
            command.args(&job.command[1..]).envs(meeting.variables(&job.layout, local_rank));
            command.env("ALLFOLD_ERROR_FILE", &error_file.0);
            if let Some(library) = &job.mpi {
                command.envs(library.variables());
                command.envs(meeting.jax_process(&job.layout, local_rank).variables());
            }
            relay.capture(&mut command);
            let spawned = input(rank == 0 && job.reads_input).and_then(|input| {
                command.stdin(input);
                let mut spawn = || tree.spawn(&mut command);
                match &shares {
                    Some(shares) => sys::on_cpus(&shares[local_rank], spawn)?,
                    None => spawn(),
                }
            });
            let mut child = spawned.map_err(|error| Failure::Launcher {
                status: crate::status_of_failed_start(&error),
                what: format!(
                    "could not start {} as rank {rank}{on_node}: {error}{}",
                    job.command[0].display(),
                    if Path::new(&job.command[0]).is_file() { FILE_ADVICE } else { "" }
                ),
            })?;
            relays.start(relay, &mut child);
            let pid = child.id().unwrap_or_default();
            self.running
                .insert(rank, Rank { pid, place: format!("pid {pid}{on_node}"), error_file });
            self.exits.spawn(async move { (rank, child.wait().await) });
        }
        Ok(())
    }

    pub fn running(&self) -> impl Iterator<Item = usize> {
        self.running.keys().copied()
    }

    /// Waits for the next rank to end, unless none is left.
    pub async fn next_exit(&mut self) -> Result<Option<Exit>> {
        let Some(ended) = self.exits.join_next().await else { return Ok(None) };
        let (rank, status) = ended?;
        let Rank { pid, place, error_file } = self.running.remove(&rank).expect("it ends once");
        let (status, how) = sys::describe(status?);
        let failure = (status != 0).then(|| Failure::Rank {
            rank,
            place,
            status,
            how,
            error: error_file.read(),
        });
        Ok(Some(Exit { rank, pid, failure }))
    }
}

pub struct Exit {
    pub rank: usize,
    pub pid: u32,
    pub failure: Option<Failure>,
}

fn input(is_wanted: bool) -> io::Result<Stdio> {
    match is_wanted {
        false => Ok(Stdio::null()),
        true if io::stdin().is_terminal() => ProcessTree::terminal_input(),
        true => Ok(Stdio::inherit()),
    }
}

fn share_cpus(ranks: usize) -> io::Result<Vec<Vec<usize>>> {
    let cores = sys::cores()?;
    let cpus = cores.concat().len();
    if cpus < ranks {
        output::warn(format!(
            "warning: --bind has {cpus} CPUs for {ranks} ranks, so ranks share them"
        ));
    }
    Ok(cores::divide(&cores, ranks))
}

/// Where a rank's allfold writes the first error that blames another rank. It exists only then.
struct ErrorFile(PathBuf);

impl ErrorFile {
    fn new() -> Self {
        Self(env::temp_dir().join(format!("allfold-error-{:016x}", super::random())))
    }

    fn read(&self) -> Option<String> {
        fs::read_to_string(&self.0).ok().map(|text| text.replace(char::is_control, " "))
    }
}

impl Drop for ErrorFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
