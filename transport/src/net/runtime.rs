//! A tokio runtime on a thread of its own.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, mem};

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::sys::Birth;

/// A runtime, and the state `S` that its tasks share. It may be used and dropped inside another
/// runtime. Dropping it cancels the tasks, and waits for the one that is running.
pub struct RuntimeThread<S> {
    /// Taken only by `drop`.
    running: Option<Running<S>>,
    birth: Birth,
}

struct Running<S> {
    state: Arc<S>,
    handle: Handle,
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl<S> RuntimeThread<S> {
    /// Starts a thread called `name`.
    pub fn start(name: &str, state: S) -> io::Result<Self> {
        let (stop, stopped) = oneshot::channel();
        let (report, started) = mpsc::sync_channel(1);
        // tokio forbids dropping a runtime inside another, so this one never leaves its thread.
        let thread = thread::Builder::new().name(name.to_owned()).spawn(move || {
            match Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    let _ = report.send(Ok(runtime.handle().clone()));
                    let _ = runtime.block_on(stopped);
                    // A name lookup cannot be interrupted, and must not delay the owner's drop.
                    runtime.shutdown_background();
                }
                Err(error) => drop(report.send(Err(error))),
            }
        })?;
        let handle = started.recv().map_err(io::Error::other)??;
        let running = Running { state: Arc::new(state), handle, stop, thread };
        Ok(Self { running: Some(running), birth: Birth::now() })
    }

    /// Calls `action` on this thread, inside the runtime, so that it can make sockets and spawn
    /// tasks. Returns `None` in a forked child, which has no runtime thread.
    pub fn enter<T>(&self, action: impl FnOnce(&Arc<S>) -> T) -> Option<T> {
        let running = self.in_this_process()?;
        let _entered = running.handle.enter();
        Some(action(&running.state))
    }

    /// Runs a task on the runtime's thread, and waits for its result. Returns `None` in a forked
    /// child, or if the task panics.
    pub fn block_on<F>(&self, task: impl FnOnce(Arc<S>) -> F) -> Option<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.block_on_until(Duration::MAX, || false, task)
    }

    /// The same, but after each `slice` it asks whether to `give_up`, which ends the task.
    pub fn block_on_until<F>(
        &self,
        slice: Duration,
        give_up: impl Fn() -> bool,
        task: impl FnOnce(Arc<S>) -> F,
    ) -> Option<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let running = self.in_this_process()?;
        let (sender, result) = mpsc::sync_channel(1);
        let task = task(running.state.clone());
        let task = running.handle.spawn(async move { sender.send(task.await) });
        loop {
            match result.recv_timeout(slice) {
                Err(mpsc::RecvTimeoutError::Timeout) if !give_up() => {}
                outcome => return outcome.inspect_err(|_| task.abort()).ok(),
            }
        }
    }

    /// The shared state, or `None` in a forked child.
    pub fn state(&self) -> Option<&S> {
        self.in_this_process().map(|running| &*running.state)
    }

    fn in_this_process(&self) -> Option<&Running<S>> {
        self.running.as_ref().filter(|_| !self.birth.is_forked())
    }
}

impl<S> Drop for RuntimeThread<S> {
    fn drop(&mut self) {
        let Some(running) = self.running.take() else { return };
        if self.birth.is_forked() {
            // A forked child shares the poller with its parent. Dropping a socket here would
            // deregister it there, and dropping `stop` would wake the parent's thread.
            return mem::forget(running);
        }
        drop(running.stop);
        // A task may drop the last owner, and a thread cannot join itself.
        if running.thread.thread().id() != thread::current().id() {
            let _ = running.thread.join();
        }
    }
}
