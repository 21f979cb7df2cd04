//! Waiting with a limit, for libraries that offer only polling or waiting for ever.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use allfold_transport::log;

use crate::{Error, Operation, Result};

/// How long each step of a clean-up may hold up its caller.
pub(super) const GRACE: Duration = Duration::from_secs(3);

/// Polls `is_done` until it says so or fails, or `limit` has passed.
pub(super) fn poll(
    operation: Operation,
    limit: Duration,
    mut is_done: impl FnMut() -> Result<bool>,
) -> Result<()> {
    const YIELD_TIME: Duration = Duration::from_millis(2);
    const LONGEST_SLEEP: Duration = Duration::from_millis(4);
    let start = Instant::now();
    while !is_done()? {
        match start.elapsed() {
            waited if waited >= limit => {
                return Err(Error::TimedOut { operation, after: limit, ranks: Vec::new() });
            }
            waited if waited < YIELD_TIME => thread::yield_now(),
            // Oversleeping adds about 3% to a wait at most.
            waited => thread::sleep((waited / 32).min(LONGEST_SLEEP)),
        }
    }
    Ok(())
}

/// Runs `jobs` at once, each on a thread, and leaves behind those that outlast [`GRACE`].
///
/// Whatever frees GPU memory waits for every kernel, among them any that wait for a dead rank.
pub(super) fn clean_up(
    jobs: impl IntoIterator<Item = impl FnOnce() -> Result<()> + Send + 'static>,
) {
    if !within_grace(jobs) {
        log!(WARN, "the GPU is still busy after {GRACE:?}: freeing goes on in the background");
    }
}

/// Like [`clean_up`], and says whether all the jobs have ended.
pub(super) fn within_grace(
    jobs: impl IntoIterator<Item = impl FnOnce() -> Result<()> + Send + 'static>,
) -> bool {
    let (running, finished) = mpsc::channel::<()>();
    for job in jobs {
        let running = running.clone();
        let spawned = spawn("allfold-cleanup", move || {
            if let Err(error) = job() {
                log!(WARN, "{error}");
            }
            drop(running);
        });
        if let Err(error) = spawned {
            log!(WARN, "GPU resources are leaked, for want of a thread to free them: {error}");
        }
    }
    drop(running);
    finished.recv_timeout(GRACE) != Err(mpsc::RecvTimeoutError::Timeout)
}

pub(super) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let spawned = thread::Builder::new().name(name.into()).spawn(body);
    spawned.map_err(|error| Error::system("start a thread", &error))
}
