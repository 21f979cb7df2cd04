//! Waits for a job's ranks, and stops them after a failure or a signal.

use std::time::Duration;

use tokio::process::Child;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::sys::{self, ProcessTree, Signal, Signals};
use crate::{Result, Status, output};

/// How long ranks have between being asked to stop and being killed.
const KILL_DELAY: Duration = Duration::from_secs(3);

/// The status of whichever came first: a rank's failure, or a signal to this process.
pub async fn until_all_end(
    children: Vec<Child>,
    tree: &mut ProcessTree,
    mut signals: Signals,
    grace: Duration,
) -> Result<Status> {
    let mut running = JoinSet::new();
    for (rank, mut child) in children.into_iter().enumerate() {
        let pid = child.id().unwrap_or_default();
        running.spawn(async move { (rank, pid, child.wait().await) });
    }
    let (mut first, mut is_stopping) = (None, false);
    let mut timer = Box::pin(sleep(Duration::MAX));
    loop {
        let signal = tokio::select! {
            biased;
            signal = signals.next(tree) => signal,
            ended = running.join_next() => {
                let Some(ended) = ended else { break };
                let (rank, pid, status) = ended?;
                tree.forget(pid);
                let (status, how) = sys::describe(status?);
                if status != 0 && first.is_none() {
                    output::warn(format!("rank {rank} (pid {pid}) failed first: it {how}"));
                    first = Some(status);
                    timer.set(sleep(grace));
                }
                continue;
            }
            () = &mut timer => Signal::TERMINATE,
        };
        let status = *first.get_or_insert(signal.status());
        if is_stopping {
            return Ok(status);
        }
        tree.ask_to_stop(signal);
        is_stopping = true;
        timer.set(sleep(KILL_DELAY));
    }
    Ok(first.unwrap_or(0))
}
