//! The signals that a launcher passes on, and those that end a rank.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::task::Poll;

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, c_int};
use tokio::signal::unix::{self, SignalKind};

use super::ProcessTree;
use crate::Status;

#[derive(Clone, Copy)]
pub struct Signal(pub(super) c_int);

impl Signal {
    pub const TERMINATE: Self = Self(SIGTERM);

    /// What a shell reports for a process that this has ended.
    pub fn status(self) -> Status {
        128 + self.0
    }
}

pub struct Signals(Vec<(c_int, unix::Signal)>);

impl Signals {
    pub fn new() -> io::Result<Self> {
        let mut numbers = vec![SIGINT, SIGTERM, SIGQUIT, SIGTSTP, SIGUSR1, SIGUSR2, SIGCHLD];
        // SAFETY: it installs no code.
        let is_under_nohup = unsafe { libc::signal(SIGHUP, libc::SIG_IGN) } == libc::SIG_IGN;
        if !is_under_nohup {
            numbers.push(SIGHUP);
        }
        let listen = |number| Ok((number, unix::signal(SignalKind::from_raw(number))?));
        numbers.into_iter().map(listen).collect::<io::Result<_>>().map(Self)
    }

    /// The next request to stop. Other signals are dealt with meanwhile, in `tree` if it is
    /// still there.
    pub async fn next(&mut self, tree: Option<&ProcessTree>) -> Signal {
        let send = |number| tree.iter().for_each(|tree| tree.send(number));
        loop {
            match self.any().await {
                SIGCHLD => tree.iter().for_each(|tree| tree.orphans.reap_ended(&tree.running)),
                SIGTSTP => {
                    send(SIGTSTP);
                    // SAFETY: it takes no pointers, and returns when this process is continued.
                    unsafe { libc::raise(libc::SIGSTOP) };
                    send(libc::SIGCONT);
                }
                number @ (SIGUSR1 | SIGUSR2) => send(number),
                number => return Signal(number),
            }
        }
    }

    async fn any(&mut self) -> c_int {
        std::future::poll_fn(|task| {
            let mut streams = self.0.iter_mut();
            let ready =
                streams.find_map(|(number, it)| it.poll_recv(task).is_ready().then_some(*number));
            ready.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

pub fn describe(status: ExitStatus) -> (Status, String) {
    match (status.signal(), status.code().unwrap_or(1)) {
        (Some(signal), _) => (Signal(signal).status(), format!("was ended by {status}")),
        (None, code) => (code, format!("exited with status {code}")),
    }
}
