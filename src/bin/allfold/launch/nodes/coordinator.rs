//! Node 0's part: it serves the store, starts the job once all nodes have come, and tells them of
//! its first failure and its end.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use allfold::Options;
use allfold::store::TcpStoreServer;
use tokio::sync::mpsc::UnboundedSender;

use super::mailbox::{self, LINGER, Mailbox, RECONNECT_TIME};
use super::{JoinRequest, LauncherId, Notice, Report, WARNING_DELAY, member};
use crate::launch::MAX_RANKS;
use crate::launch::failure::{Failure, Failures};
use crate::launch::meeting::{Layout, Meeting};
use crate::{Result, output};

/// How often it checks the time, and that the other launchers are still connected.
const TICK: Duration = Duration::from_millis(100);

pub struct Coordinator {
    layout: Layout,
    options: Options,
    server: TcpStoreServer,
    /// A job of one node has none.
    mailbox: Option<Arc<Mailbox>>,
    own: LauncherId,
    own_notices: UnboundedSender<Notice>,
    /// Every launcher that has asked to join, whether it was refused or not.
    launchers: BTreeMap<LauncherId, Launcher>,
    began: Instant,
    /// How long after `began` the first of the launchers gives up.
    limit: Duration,
    has_started: bool,
    failures: Failures,
}

struct Launcher {
    node: usize,
    ranks: usize,
    state: State,
    notices_sent: usize,
    /// When it was last seen connected, and how long it may then be absent.
    last_seen: (Instant, Duration),
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Running,
    Finished,
    Lost,
    Refused,
}

impl Coordinator {
    /// Starts the store, and the threads that pass the other launchers' reports to `reports`.
    pub fn start(
        layout: Layout,
        ranks: usize,
        options: Options,
        own: LauncherId,
        own_notices: UnboundedSender<Notice>,
        reports: &mpsc::Sender<(LauncherId, Report)>,
    ) -> Result<Self> {
        // Some schedulers call node 0 `localhost` there, and by its real name on the other nodes.
        let bind = match layout.nodes > 1 && layout.host.eq_ignore_ascii_case("localhost") {
            true => TcpStoreServer::__bind_everywhere,
            false => TcpStoreServer::bind,
        };
        let server = bind(&layout.host, layout.port, &(&options).into())?;
        let host = if server.listens_widely() { "localhost" } else { &layout.host };
        let create = || Mailbox::create(host, layout.port, &options, own).map(Arc::new);
        let mailbox = (layout.nodes > 1).then(create).transpose()?;
        if let Some(mailbox) = mailbox.clone() {
            let (sender, layout, options) = (reports.clone(), layout.clone(), options.clone());
            thread::Builder::new().spawn(move || {
                let refusal = member::find_other_node_zero(&layout, ranks, &options, own);
                refusal.map(|failure| sender.send((own, Report::Failed(failure))).is_ok())
            })?;
            let sender = reports.clone();
            thread::Builder::new().spawn(move || {
                for number in 0.. {
                    let report = mailbox
                        .receive_report(number)
                        .unwrap_or_else(|error| (own, Report::Failed(Failure::launcher(error))));
                    let is_last = report.0 == own;
                    if sender.send(report).is_err() || is_last {
                        return;
                    }
                }
            })?;
        }
        Ok(Self {
            launchers: [(own, Launcher::new(0, ranks, State::Running, Duration::MAX))].into(),
            began: Instant::now(),
            limit: options.timeout,
            has_started: false,
            failures: Failures::default(),
            layout,
            options,
            server,
            mailbox,
            own,
            own_notices,
        })
    }

    pub fn run(mut self, reports: &mpsc::Receiver<(LauncherId, Report)>) {
        self.gather(reports);
        while self.has_started && !self.launchers_in(&[State::Running]).is_empty() {
            self.step(reports);
        }
        let (ended, own) = (Notice::Ended(self.failures.clone()), self.own);
        let mut others = self.launchers_in(&[State::Running, State::Finished]);
        others.retain(|&id| id != own);
        // One that was taken for lost may yet come back.
        for id in [others.clone(), self.launchers_in(&[State::Lost])].concat() {
            self.tell(id, &ended);
        }
        others.extend(self.launchers_in(&[State::Refused]));
        if let Some(mailbox) = &self.mailbox {
            let _ = mailbox.await_done(&others, LINGER);
        }
        // The port must be free before this launcher exits.
        drop(self.server);
        let _ = self.own_notices.send(ended);
    }

    /// Waits for every node, and starts the job, unless it fails first.
    fn gather(&mut self, reports: &mpsc::Receiver<(LauncherId, Report)>) {
        let mut has_warned = false;
        while self.failures.first().is_none() {
            let running = self.launchers.values().filter(|it| it.state == State::Running);
            let ranks: BTreeMap<_, _> = running.map(|it| (it.node, it.ranks)).collect();
            let missing: Vec<_> =
                (0..self.layout.nodes).filter(|it| !ranks.contains_key(it)).collect();
            if missing.is_empty() {
                return self.start_job(ranks.into_values().collect());
            }
            let (missing, waited) = (output::list("node", &missing), self.began.elapsed());
            if waited >= self.limit {
                let (place, seconds) = (self.describe_address(), waited.as_secs_f64());
                let what =
                    format!("timed out after {seconds:.1}s waiting for {missing} to join {place}");
                return self.fail(Failure::launcher(what));
            }
            if waited >= WARNING_DELAY && !std::mem::replace(&mut has_warned, true) {
                output::warn(format!("waiting for {missing} to join {}", self.describe_address()));
            }
            self.step(reports);
        }
    }

    fn describe_address(&self) -> String {
        let url = self.layout.url(self.layout.port);
        match self.server.address().ip().is_loopback() {
            true => format!("at {url}, which other hosts cannot reach"),
            false => format!("at {url}"),
        }
    }

    fn start_job(&mut self, ranks: Vec<usize>) {
        match Meeting::new(&self.server, &self.options, ranks) {
            Ok(meeting) => {
                self.has_started = true;
                self.tell_running(&Notice::Start(meeting));
            }
            Err(error) => self.fail(Failure::launcher(format!("could not start a job: {error}"))),
        }
    }

    /// Takes the reports that have come, or waits a tick for one, and looks for lost launchers.
    fn step(&mut self, reports: &mpsc::Receiver<(LauncherId, Report)>) {
        for (id, report) in reports.recv_timeout(TICK).into_iter().chain(reports.try_iter()) {
            let sender = self.launchers.get_mut(&id).map(|it| &mut it.state);
            match (report, sender) {
                (Report::Join(request), None) => self.admit(id, &request),
                (Report::Failed(failure), Some(State::Running)) => self.fail(failure),
                (Report::Finished(failures), Some(state @ State::Running)) => {
                    *state = State::Finished;
                    self.failures.append(failures);
                }
                _ => {}
            }
        }
        for id in self.launchers_in(&[State::Running]) {
            let launcher = self.launchers.get_mut(&id).expect("it has just been listed");
            if mailbox::is_present(&self.server, id) {
                launcher.last_seen = (Instant::now(), RECONNECT_TIME);
            } else if launcher.last_seen.0.elapsed() > launcher.last_seen.1 {
                launcher.state = State::Lost;
                let what = format!("the launcher of node {} was lost", launcher.node);
                self.fail(Failure::launcher(what + ": it was killed, or its host is out of reach"));
            }
        }
    }

    fn admit(&mut self, id: LauncherId, request: &JoinRequest) {
        // This job is about to end. The launcher will join the next one on this port.
        if self.failures.first().is_some() {
            return;
        }
        let JoinRequest { node, ranks, time_left, .. } = *request;
        let refusal = self.refusal(request).map(Failure::launcher);
        let state = if refusal.is_some() { State::Refused } else { State::Running };
        self.launchers.insert(id, Launcher::new(node, ranks, state, self.options.peer_timeout));
        let Some(refusal) = refusal else {
            self.limit = self.limit.min(self.began.elapsed().saturating_add(time_left));
            return;
        };
        self.tell(id, &Notice::Ended(refusal.clone().into()));
        // A stray launcher must not end a job that runs.
        if !self.has_started {
            self.fail(refusal);
        } else if let Some(mailbox) = &self.mailbox {
            let _ = mailbox.dismiss(id);
        }
    }

    fn refusal(&self, &JoinRequest { node, nodes, ranks, .. }: &JoinRequest) -> Option<String> {
        let is_taken =
            self.launchers.values().any(|it| it.node == node && it.state != State::Refused);
        if self.has_started {
            Some(format!("another job is running at {}", self.layout.url(self.layout.port)))
        } else if nodes != self.layout.nodes {
            Some(format!("--nnodes is {} on node 0, but {nodes} on node {node}", self.layout.nodes))
        } else if is_taken {
            Some(format!("two launchers have --node-rank {node}"))
        } else if node >= nodes || !(1..=MAX_RANKS).contains(&ranks) {
            Some(format!("a launcher asked for {ranks} ranks on node {node}"))
        } else {
            None
        }
    }

    fn fail(&mut self, failure: Failure) {
        if self.has_started && self.failures.first().is_none() {
            self.tell_running(&Notice::Failed(failure.clone()));
        }
        self.failures.add(failure);
    }

    fn tell_running(&mut self, notice: &Notice) {
        self.launchers_in(&[State::Running]).into_iter().for_each(|id| self.tell(id, notice));
    }

    fn tell(&mut self, id: LauncherId, notice: &Notice) {
        if id == self.own {
            let _ = self.own_notices.send(notice.clone());
        } else if let (Some(mailbox), Some(launcher)) = (&self.mailbox, self.launchers.get_mut(&id))
        {
            match mailbox.send_notice(id, launcher.notices_sent, notice) {
                Ok(()) => launcher.notices_sent += 1,
                Err(error) => {
                    launcher.state = State::Lost;
                    let what = format!("could not write to node {}: {error}", launcher.node);
                    self.fail(Failure::launcher(what));
                }
            }
        }
    }

    /// The launchers that are in any of these states.
    fn launchers_in(&self, states: &[State]) -> Vec<LauncherId> {
        self.launchers
            .iter()
            .filter(|(_, it)| states.contains(&it.state))
            .map(|(id, _)| *id)
            .collect()
    }
}

impl Launcher {
    fn new(node: usize, ranks: usize, state: State, time_to_connect: Duration) -> Self {
        Self { node, ranks, state, notices_sent: 0, last_seen: (Instant::now(), time_to_connect) }
    }
}
