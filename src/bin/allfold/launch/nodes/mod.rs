//! Keeps the launchers of a job's nodes in step.
//!
//! Each launcher sends [`Report`]s to a coordinator in node 0's launcher, and gets [`Notice`]s back.
//! Node 0's own travel over channels. The other nodes' travel through the store, so a job needs no
//! second port, and its secret and TLS cover them too.

mod coordinator;
mod mailbox;
mod member;

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use allfold::Options;
use allfold::store::TcpStore;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use self::coordinator::Coordinator;
use super::failure::{Failure, Failures};
use super::meeting::{Layout, Meeting};
use crate::{Result, output, store};

/// How long a launcher waits for the others before it prints that it is waiting.
pub const WARNING_DELAY: Duration = Duration::from_secs(5);
const PROBE_TIME: Duration = Duration::from_secs(1);

/// Names one launcher's attempt to join. Node numbers cannot, since two may claim the same.
type LauncherId = u64;

#[derive(Serialize, Deserialize)]
enum Report {
    Join(JoinRequest),
    /// The first failure on the sender's node.
    Failed(Failure),
    /// The sender's ranks have all ended.
    Finished(Failures),
}

/// What a launcher's command line says about the job.
#[derive(Serialize, Deserialize)]
struct JoinRequest {
    node: usize,
    nodes: usize,
    ranks: usize,
    /// How much longer it will wait for the job to start.
    time_left: Duration,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Notice {
    Start(Meeting),
    /// The job's first failure.
    Failed(Failure),
    /// The last notice: all nodes have finished, or this one is cut off from them.
    Ended(Failures),
}

/// This launcher's connection to the others.
pub struct Nodes {
    reports: mpsc::Sender<(LauncherId, Report)>,
    notices: UnboundedReceiver<Notice>,
    id: LauncherId,
    /// Whether the coordinator has this node in the job.
    is_member: bool,
    ended: Option<Failures>,
}

impl Nodes {
    /// Starts to join the job. On node 0, that starts the store.
    pub fn join(layout: &Layout, ranks: usize) -> Result<Self> {
        let options = options(layout)?;
        let (reports, inbox) = mpsc::channel();
        let (outbox, notices) = unbounded_channel();
        let (id, layout, is_member) = (super::random(), layout.clone(), layout.node == 0);
        if layout.node == 0 {
            let coordinator = Coordinator::start(layout, ranks, options, id, outbox, &reports)?;
            thread::Builder::new().spawn(move || coordinator.run(&inbox))?;
        } else {
            thread::Builder::new()
                .spawn(move || member::run(&layout, ranks, &options, inbox, &outbox))?;
        }
        Ok(Self { reports, notices, id, is_member, ended: None })
    }

    /// The next notice. After the last, it waits for ever.
    pub async fn next(&mut self) -> Notice {
        if self.ended.is_some() {
            return std::future::pending().await;
        }
        let broken =
            || Notice::Ended(Failure::launcher("a thread of the launcher panicked").into());
        let notice = self.notices.recv().await.unwrap_or_else(broken);
        match &notice {
            Notice::Start(_) => self.is_member = true,
            Notice::Failed(_) => {}
            Notice::Ended(failures) => self.ended = Some(failures.clone()),
        }
        notice
    }

    pub fn report_failure(&self, failure: Failure) {
        self.report(Report::Failed(failure));
    }

    /// Reports that this node's ranks have ended, waits for the other nodes, and returns the
    /// failures of all.
    pub async fn finish(&mut self, failures: Failures) -> Failures {
        self.report(Report::Finished(failures));
        while self.is_member && self.ended.is_none() {
            self.next().await;
        }
        self.ended.clone().unwrap_or_default()
    }

    fn report(&self, report: Report) {
        // Nothing listens after the last notice.
        let _ = self.reports.send((self.id, report));
    }
}

/// Prints why node 0's store cannot be reached, if it cannot. The attempt to join says that only at
/// its time limit, which is a long wait for a mistyped name.
pub fn warn_if_unreachable(layout: &Layout) {
    let (Ok(mut options), host, port) = (options(layout), layout.host.clone(), layout.port) else {
        return;
    };
    options.timeout = PROBE_TIME;
    thread::spawn(move || {
        if let Err(error) = TcpStore::connect(&host, port, &(&options).into()) {
            output::warn(format!("still trying to reach node 0: {error}"));
        }
    });
}

/// A launcher with no peers waits for nothing, so it leaves the time limits to its ranks.
fn options(layout: &Layout) -> allfold::Result<Options> {
    store::options(if layout.nodes > 1 {
        &["ALLFOLD_TIMEOUT", "ALLFOLD_PEER_TIMEOUT"]
    } else {
        &[]
    })
}
