//! Starts ranks on this machine, and sees that they all end.

mod meeting;
mod supervise;

use std::ffi::OsString;
use std::io::{self, ErrorKind, IsTerminal};
use std::process::Stdio;
use std::time::Duration;

use tokio::process::{Child, Command};

use self::meeting::Meeting;
use crate::sys::{ProcessTree, Signals};
use crate::{Invocation, Result, Status, output};

/// More processes than this on one machine are a slip of the finger.
const MAX_RANKS: usize = 4096;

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
        arguments.insert(1, "--launched".into());
        let command = [itself.map_or_else(executable, Ok)?, arguments].concat();
        Job { command: &command, ranks, grace, reads_input: false }.run()
    }
}

pub struct Job<'a> {
    /// The program, then its arguments.
    pub command: &'a [OsString],
    pub ranks: usize,
    /// How long the other ranks may run after one fails.
    pub grace: Duration,
    /// Whether rank 0 gets our standard input.
    pub reads_input: bool,
}

impl Job<'_> {
    /// Returns once the ranks have ended, and all that they started.
    pub fn run(&self) -> Result<Status> {
        // It comes before any thread or socket, and is dropped after them.
        let mut tree =
            ProcessTree::new().map_err(|error| format!("could not start a job: {error}"))?;
        let meeting = Meeting::host(self.ranks)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            let signals = Signals::new()?;
            let mut children = Vec::new();
            for rank in 0..self.ranks {
                match self.start(rank, &meeting, &mut tree) {
                    Ok(child) => children.push(child),
                    Err(error) => {
                        let program = self.command[0].display();
                        output::warn(format!("could not start {program} as rank {rank}: {error}"));
                        // As a shell would.
                        return Ok(if error.kind() == ErrorKind::NotFound { 127 } else { 126 });
                    }
                }
            }
            supervise::until_all_end(children, &mut tree, signals, self.grace).await
        })
    }

    fn start(&self, rank: usize, meeting: &Meeting, tree: &mut ProcessTree) -> io::Result<Child> {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).envs(meeting.variables(rank));
        if rank != 0 || !self.reads_input {
            command.stdin(Stdio::null());
        } else if io::stdin().is_terminal() {
            command.stdin(ProcessTree::terminal_input()?);
        }
        tree.spawn(&mut command)
    }
}
