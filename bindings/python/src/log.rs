//! Passes the library's log to Python's `logging`.
//!
//! Any thread may log, and most must not wait for the GIL. So events are queued, and a thread that
//! lasts only until the queue is empty takes them to Python.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use allfold_transport::log::{Level, set_default};
use pyo3::prelude::*;

use crate::callback::{PerProcess, call_back};

/// Events beyond this many are dropped, while Python's handlers are stuck.
const MOST_QUEUED: usize = 1024;

static QUEUE: PerProcess<Mutex<Queue>> = PerProcess::new();
/// The least of `logging`'s levels that is wanted.
static LEAST: AtomicU8 = AtomicU8::new(0);

#[derive(Default)]
struct Queue {
    events: VecDeque<(u8, String)>,
    has_thread: bool,
}

fn queue() -> MutexGuard<'static, Queue> {
    QUEUE.get().lock().unwrap_or_else(PoisonError::into_inner)
}

/// From now on, events of `logging`'s level `least` and above go to the logger `allfold`.
#[pyfunction]
pub fn forward_log(least: u8) {
    LEAST.store(least, Relaxed);
    set_default(Level::DEBUG, enqueue);
}

/// Logs at the level `info`, beside the library's own events.
#[pyfunction]
pub fn log(message: &str) {
    allfold_transport::log!(INFO, "{message}");
}

fn enqueue(level: Level, module: &str, text: &str) {
    let level = match level {
        Level::ERROR => 40,
        // This is a failure in the engine's own terms. The call that meets it logs it in words.
        Level::WARN if module == "allfold_transport::engine::notice" => 20,
        Level::WARN => 30,
        Level::INFO => 20,
        _ => 10,
    };
    if level < LEAST.load(Relaxed) {
        return;
    }
    let mut queue = queue();
    if queue.events.len() < MOST_QUEUED {
        queue.events.push_back((level, text.to_owned()));
    }
    if !queue.has_thread {
        let thread = std::thread::Builder::new().name("allfold-log".into());
        queue.has_thread = thread.spawn(|| call_back(deliver)).is_ok();
    }
}

/// Empties the queue into `logging`.
pub fn deliver(py: Python<'_>) {
    let next = || {
        let mut queue = queue();
        queue.has_thread &= !queue.events.is_empty();
        queue.events.pop_front()
    };
    while let Some(event) = next() {
        if let Err(error) = py.import("allfold._log").and_then(|it| it.call_method1("emit", event))
        {
            error.write_unraisable(py, None);
        }
    }
}
