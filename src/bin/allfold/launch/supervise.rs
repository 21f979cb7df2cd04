//! Takes a job from its start to its last lines, and stops its ranks after a failure or a signal.

use std::time::Duration;

use tokio::select;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::Job;
use super::failure::{Failure, Failures};
use super::meeting::Meeting;
use super::nodes::{Nodes, Notice, WARNING_DELAY, warn_if_unreachable};
use super::ranks::{Exit, LocalRanks};
use super::relay::Relays;
use crate::sys::{ProcessTree, Signal, Signals};
use crate::{Result, Status, output};

/// How long ranks have between being asked to stop and being killed.
const KILL_DELAY: Duration = Duration::from_secs(3);
/// How long a launcher that has had a signal takes to pass on output and to tell the other nodes.
const EXIT_LIMIT: Duration = Duration::from_secs(3);

pub struct Supervisor<'a> {
    job: &'a Job<'a>,
    signals: Signals,
    nodes: Nodes,
    relays: Relays,
    failures: Failures,
    /// This launcher's own failure, if a signal came before any other.
    interruption: Option<Failure>,
    is_signalled: bool,
}

impl<'a> Supervisor<'a> {
    pub fn new(job: &'a Job<'a>) -> Result<Self> {
        Ok(Self {
            job,
            signals: Signals::new()?,
            nodes: Nodes::join(&job.layout, job.ranks)?,
            relays: Relays::new(job.label, job.log_dir),
            failures: Failures::default(),
            interruption: None,
            is_signalled: false,
        })
    }

    pub async fn run(mut self, mut tree: ProcessTree) -> Result<Status> {
        let mut ranks = LocalRanks::default();
        if let Some(meeting) = self.await_start(&tree).await {
            match ranks.start(self.job, &meeting, &mut tree, &mut self.relays) {
                Ok(()) => self.await_ranks(&mut ranks, &mut tree).await?,
                Err(failure) => self.fail(failure),
            }
        }
        ranks.running().for_each(|rank| self.failures.add(Failure::Stopped { rank }));
        drop((tree, ranks));
        self.await_end().await;
        // Whoever sent the signal knows the cause, and may have stopped reading our output.
        if self.interruption.is_none() {
            self.print_failures().await;
        }
        Ok(self.interruption.as_ref().map_or_else(|| self.failures.status(), Failure::status))
    }

    /// Waits until all nodes have come, unless the job fails first.
    async fn await_start(&mut self, tree: &ProcessTree) -> Option<Meeting> {
        let mut warning_delay = WARNING_DELAY;
        while self.failures.first().is_none() {
            select! {
                biased;
                signal = self.signals.next(Some(tree)) => self.note_signal(signal),
                notice = self.nodes.next() => match notice {
                    Notice::Start(meeting) => return Some(meeting),
                    notice => self.note(notice),
                },
                // Node 0 says which nodes it waits for.
                () = sleep(warning_delay), if self.job.layout.node > 0 => {
                    let url = self.job.layout.url(self.job.layout.port);
                    output::warn(format!("waiting for the other nodes at {url}"));
                    warn_if_unreachable(&self.job.layout);
                    warning_delay = Duration::MAX;
                }
            }
        }
        None
    }

    /// Waits until this host's ranks have ended, or must be killed.
    async fn await_ranks(&mut self, ranks: &mut LocalRanks, tree: &mut ProcessTree) -> Result<()> {
        let (mut timer, mut is_stopping) = (Box::pin(sleep(Duration::MAX)), false);
        loop {
            let was_healthy = self.failures.first().is_none();
            let signal = select! {
                biased;
                signal = self.signals.next(Some(tree)) => {
                    self.note_signal(signal);
                    Some(signal)
                }
                exit = ranks.next_exit() => {
                    let Some(Exit { rank, pid, failure }) = exit? else { return Ok(()) };
                    tree.forget(pid);
                    match failure {
                        Some(_) if is_stopping => self.failures.add(Failure::Stopped { rank }),
                        Some(failure) => self.fail(failure),
                        None => {}
                    }
                    None
                }
                notice = self.nodes.next() => {
                    self.note(notice);
                    None
                }
                () = &mut timer => Some(Signal::TERMINATE),
            };
            match (signal, self.failures.first()) {
                (Some(_), _) if is_stopping => return Ok(()),
                (Some(signal), _) => {
                    tree.ask_to_stop(signal);
                    is_stopping = true;
                    timer.set(sleep(KILL_DELAY));
                }
                (None, Some(first)) if was_healthy => {
                    let first = first.clone();
                    self.relays.print_between_lines(move || first.announce());
                    timer.set(sleep(self.job.grace));
                }
                (None, _) => {}
            }
        }
    }

    /// Waits until the ranks' output has been passed on, and the other nodes have ended too.
    async fn await_end(&mut self) {
        let limit = self.exit_limit();
        let (job_end, output_end) =
            (self.nodes.finish(self.failures.clone()), self.relays.finish());
        select! {
            biased;
            signal = self.signals.next(None) => self.note_signal(signal),
            () = sleep(limit) => {}
            (failures, ()) = async { tokio::join!(job_end, output_end) } => {
                // Node 0's order is the same for all nodes, so all name one cause.
                let own = std::mem::replace(&mut self.failures, failures);
                self.failures.append(own);
            }
        }
    }

    /// A signal ends this too, since whoever reads our output may have stalled.
    async fn print_failures(&mut self) {
        let (failures, limit) = (self.failures.clone(), self.exit_limit());
        select! {
            _ = spawn_blocking(move || failures.print()) => {}
            _ = self.signals.next(None) => {}
            () = sleep(limit) => {}
        }
    }

    fn exit_limit(&self) -> Duration {
        if self.is_signalled { EXIT_LIMIT } else { Duration::MAX }
    }

    fn note(&mut self, notice: Notice) {
        match notice {
            Notice::Start(_) => {}
            Notice::Failed(failure) => self.failures.add(failure),
            Notice::Ended(failures) => self.failures.append(failures),
        }
    }

    fn note_signal(&mut self, signal: Signal) {
        self.is_signalled = true;
        if self.failures.first().is_none() {
            let (node, status) = (self.job.layout.node, signal.status());
            let what = format!("the launcher of node {node} got signal {}", status - 128);
            let failure = Failure::Launcher { status, what };
            self.interruption = Some(failure.clone());
            self.fail(failure);
        }
    }

    /// Takes note of a failure on this node. The other nodes hear of the first one at once.
    fn fail(&mut self, failure: Failure) {
        if self.failures.first().is_none() {
            self.nodes.report_failure(failure.clone());
        }
        self.failures.add(failure);
    }
}
