//! A thread that runs a store's sockets, so that callers may block even inside a runtime of theirs.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::{io, mem};

use allfold_transport::sys::Birth;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::store::rules::OPERATION;
use crate::{Error, Result};

/// A runtime on its own thread, and the state `S` that its tasks share.
pub(super) struct Worker<S> {
    /// Taken only by `drop`.
    running: Option<Running<S>>,
    birth: Birth,
}

struct Running<S> {
    state: Arc<S>,
    runtime: Handle,
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl<S> Worker<S> {
    pub fn start(name: &str, state: S) -> Result<Self> {
        let running = Running::start(name, state)
            .map_err(|error| Error::system("start the store's thread", &error))?;
        Ok(Self { running: Some(running), birth: Birth::now() })
    }

    /// The shared state, unless this process is a fork.
    pub fn state(&self) -> Option<&S> {
        self.own().map(|running| &*running.state)
    }

    /// Runs a task on the thread, and blocks until it has finished.
    pub fn run<T, F>(&self, task: impl FnOnce(Arc<S>) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let running = self.own().ok_or(Error::Forked { operation: OPERATION })?;
        let (sender, result) = mpsc::sync_channel(1);
        let task = task(running.state.clone());
        running.runtime.spawn(async move { sender.send(task.await) });
        result.recv().unwrap_or(Err(Error::Cancelled { operation: OPERATION }))
    }

    fn own(&self) -> Option<&Running<S>> {
        self.running.as_ref().filter(|_| !self.birth.is_forked())
    }
}

impl<S> Running<S> {
    fn start(name: &str, state: S) -> io::Result<Self> {
        let (stop, stopped) = oneshot::channel();
        let (report, started) = mpsc::sync_channel(1);
        // A runtime may not be dropped inside another, so it never leaves its thread.
        let thread = thread::Builder::new().name(name.to_owned()).spawn(move || {
            match Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    let _ = report.send(Ok(runtime.handle().clone()));
                    let _ = runtime.block_on(stopped);
                    // A name lookup cannot be interrupted, and must not hold up the owner.
                    runtime.shutdown_background();
                }
                Err(error) => drop(report.send(Err(error))),
            }
        })?;
        let runtime = started.recv().map_err(io::Error::other)??;
        Ok(Self { state: Arc::new(state), runtime, stop, thread })
    }
}

impl<S> Drop for Worker<S> {
    fn drop(&mut self) {
        let Some(running) = self.running.take() else { return };
        if !self.birth.is_forked() {
            drop(running.stop);
            let _ = running.thread.join();
        } else {
            // A fork has no such thread, and shares the poller with its parent: dropping a socket
            // here would take it out of the parent's.
            mem::forget(running);
        }
    }
}
