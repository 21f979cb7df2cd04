//! How far the two ends have got in connecting their queue pairs.

use std::io;

use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::oneshot::{Receiver, Sender};

use crate::sys::rdma::Connect;
use crate::wire::Malformed;

/// Connecting can block, and a link must not. So a task does it, and then has the link's
/// `handle_readable` called.
pub struct Setup {
    /// Present until the peer's address has come.
    task: Option<Sender<Connect>>,
    /// Present until this end is connected.
    outcome: Option<Receiver<io::Result<()>>>,
    is_peer_ready: bool,
}

impl Setup {
    pub fn new(task: Sender<Connect>, outcome: Receiver<io::Result<()>>) -> Self {
        Self { task: Some(task), outcome: Some(outcome), is_peer_ready: false }
    }

    #[inline]
    pub(super) fn is_done(&self) -> bool {
        self.outcome.is_none() && self.is_peer_ready
    }

    /// The peer's address has come, and `connect` connects to it.
    pub(super) fn begin(&mut self, connect: impl FnOnce() -> Connect) -> Result<(), Malformed> {
        let task = self.task.take().ok_or(Malformed("it sent a second RDMA address"))?;
        // If the task is gone, `poll` says so.
        let _ = task.send(connect());
        Ok(())
    }

    pub(super) fn handle_peer_ready(&mut self) {
        self.is_peer_ready = true;
    }

    /// True, once, when this end has been connected.
    pub(super) fn poll(&mut self) -> io::Result<bool> {
        match self.outcome.as_mut().map(Receiver::try_recv) {
            None | Some(Err(TryRecvError::Empty)) => return Ok(false),
            Some(Err(TryRecvError::Closed)) => return Err(io::ErrorKind::Interrupted.into()),
            Some(Ok(outcome)) => outcome?,
        }
        self.outcome = None;
        Ok(true)
    }
}
