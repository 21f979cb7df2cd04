//! Starts ranks on this host, and sees that they all end.

mod cores;
mod failure;
mod meeting;
mod nodes;
mod ranks;
mod relay;
mod supervise;

use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::time::Duration;

pub use self::meeting::Layout;
use self::supervise::Supervisor;
use crate::mpi::Library;
use crate::sys::ProcessTree;
use crate::{Invocation, Result, Status};

/// More processes than this on one machine are surely a typing mistake.
const MAX_RANKS: usize = 4096;
/// The flag that a command gives the ranks that it starts from itself, as its first.
pub const LAUNCHED: &str = "--launched";

pub fn parse_ranks(text: &str) -> Result<usize, String> {
    let ranks = text.trim().parse().ok().filter(|ranks| (1..=MAX_RANKS).contains(ranks));
    ranks.ok_or_else(|| format!("expected a number from 1 to {MAX_RANKS}"))
}

/// The `-n` of a command that is otherwise one rank of a job.
#[derive(clap::Args)]
pub struct Ranks {
    /// Start this many ranks here. Without it, be one rank of whatever launched this process
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_ranks)]
    ranks: Option<usize>,
    /// This process is one of those that `-n` started.
    #[arg(long, hide = true)]
    launched: bool,
}

impl Ranks {
    /// Repeats this process's command line on each of the ranks asked for, or else calls `rank`.
    pub fn run(
        &self,
        invocation: Invocation,
        grace: Duration,
        rank: impl FnOnce() -> Result<Status>,
    ) -> Result<Status> {
        let Some(ranks) = self.ranks.filter(|_| !self.launched) else { return rank() };
        let Invocation { itself, mut arguments } = invocation;
        let executable = || std::env::current_exe().map(|path| vec![path.into()]);
        arguments.insert(1, LAUNCHED.into());
        let command = [itself.map_or_else(executable, Ok)?, arguments].concat();
        Job { command: &command, ranks, grace, ..Job::default() }.run()
    }
}

/// This host's part of a job.
#[derive(Default)]
pub struct Job<'a> {
    /// The program, then its arguments.
    pub command: &'a [OsString],
    pub ranks: usize,
    /// How long the other ranks may run after one fails.
    pub grace: Duration,
    /// Whether rank 0 gets our standard input.
    pub reads_input: bool,
    /// Whether each line of output starts with its rank.
    pub label: bool,
    pub log_dir: Option<&'a Path>,
    /// Whether each rank gets cores of its own.
    pub bind: bool,
    /// The library that takes the place of the program's own MPI.
    pub mpi: Option<Library>,
    pub layout: Layout,
}

impl Job<'_> {
    /// Returns once the ranks have ended, and all that they started.
    pub fn run(&self) -> Result<Status> {
        // It comes before any thread or socket, which its watchdog would inherit.
        let tree = ProcessTree::new().map_err(|error| format!("could not start a job: {error}"))?;
        // On Windows, each read of a rank's output takes a thread, as each write does everywhere.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .max_blocking_threads(4 * MAX_RANKS)
            .enable_all()
            .build()?;
        let status = runtime.block_on(async { Supervisor::new(self)?.run(tree).await });
        // Idle threads end before the process does. A read or a write may be blocked for ever.
        runtime.shutdown_timeout(Duration::from_millis(100));
        status
    }
}

/// A number that no other process can guess.
fn random() -> u64 {
    RandomState::new().hash_one(0)
}
