//! A launcher that reaches the coordinator through the store.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use allfold::store::TcpStore;
use allfold::{Error, Options};
use tokio::sync::mpsc::UnboundedSender;

use super::mailbox::Mailbox;
use super::{JoinRequest, LauncherId, Notice, Report};
use crate::Result;
use crate::launch::failure::Failure;
use crate::launch::meeting::Layout;
use crate::launch::random;

/// How long past its limit a launcher waits to hear which nodes are missing.
const OVERRUN: Duration = Duration::from_secs(5);

/// Joins the job, and then carries reports and notices until the last notice.
pub fn run(
    layout: &Layout,
    ranks: usize,
    options: &Options,
    reports: mpsc::Receiver<(LauncherId, Report)>,
    notices: &UnboundedSender<Notice>,
) {
    let last = Member::join(layout, ranks, options)
        .and_then(|(member, first)| member.follow(first, reports, notices))
        .unwrap_or_else(|error| Notice::Ended(Failure::launcher(error).into()));
    let _ = notices.send(last);
}

/// Detects a second launcher with `--node-rank 0`. If the coordinator at the master's address is not
/// `own`, this asks it to join as node 0. It refuses, so both launchers learn of the mistake.
pub fn find_other_node_zero(
    layout: &Layout,
    ranks: usize,
    options: &Options,
    own: LauncherId,
) -> Option<Failure> {
    let store = TcpStore::connect(&layout.host, layout.port, &options.into()).ok()?;
    let mailbox = Mailbox::open(store, &layout.host, layout.port, options).ok()?;
    let member = (mailbox.coordinator != own).then(|| Member::new(mailbox))?;
    let Ok(Notice::Ended(failures)) = member.request_join(layout, ranks, options.timeout) else {
        return None;
    };
    member.mailbox.leave(member.id);
    failures.first().cloned()
}

#[derive(Clone)]
struct Member {
    mailbox: Arc<Mailbox>,
    id: LauncherId,
}

impl Member {
    fn new(mailbox: Mailbox) -> Self {
        Self { mailbox: Arc::new(mailbox), id: random() }
    }

    /// Returns the coordinator's first notice too.
    fn join(layout: &Layout, ranks: usize, options: &Options) -> Result<(Self, Notice)> {
        let (&Layout { node, ref host, port, .. }, began) = (layout, Instant::now());
        let failed = |why: String| format!("node {node} could not join node 0: {why}");
        let mut shortened = options.clone();
        loop {
            let store = TcpStore::connect(host, port, &(&shortened).into())
                .map_err(|error| failed(error.to_string()))?;
            let joined = Mailbox::open(store, host, port, &shortened).and_then(|mailbox| {
                let member = Self::new(mailbox);
                let time_left = options.timeout.saturating_sub(began.elapsed());
                member.request_join(layout, ranks, time_left).map(|first| (member, first))
            });
            match joined {
                Ok(joined) => return Ok(joined),
                // That was the store of an earlier job, which has just ended.
                Err(Error::Store { .. }) if began.elapsed() < options.timeout => {
                    shortened.timeout = options.timeout.saturating_sub(began.elapsed());
                }
                Err(Error::StoreTimedOut { .. }) => {
                    let (url, limit) = (layout.url(port), options.timeout);
                    let why =
                        format!("{url} is a store, but no launcher there answered in {limit:?}");
                    return Err(failed(why).into());
                }
                Err(error) => return Err(failed(error.to_string()).into()),
            }
        }
    }

    /// Asks for a place in the job, and waits for the answer.
    fn request_join(
        &self,
        layout: &Layout,
        ranks: usize,
        time_left: Duration,
    ) -> allfold::Result<Notice> {
        let Self { mailbox, id } = self.clone();
        // This wait is what shows the coordinator that we are alive.
        thread::spawn(move || mailbox.await_done(&[id], Duration::MAX));
        let request = JoinRequest { node: layout.node, nodes: layout.nodes, ranks, time_left };
        self.mailbox.send_report(id, &Report::Join(request))?;
        self.mailbox.receive_notice(id, 0, time_left.saturating_add(OVERRUN))
    }

    /// Passes on every notice from `notice` on but the last, which it returns.
    fn follow(
        &self,
        mut notice: Notice,
        reports: mpsc::Receiver<(LauncherId, Report)>,
        notices: &UnboundedSender<Notice>,
    ) -> Result<Notice> {
        let Self { mailbox, id } = self.clone();
        thread::Builder::new().spawn(move || {
            reports.iter().try_for_each(|(_, report)| mailbox.send_report(id, &report))
        })?;
        let mut number = 0;
        while !matches!(notice, Notice::Ended(_)) {
            let _ = notices.send(notice);
            number += 1;
            notice = (self.mailbox.receive_notice(id, number, Duration::MAX))
                .map_err(|error| format!("the launcher of node 0 was lost: {error}"))?;
        }
        self.mailbox.leave(id);
        Ok(notice)
    }
}
