//! Waits that Ctrl-C can end.

use std::cell::RefCell;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

/// How long a wait may go without running Python's signal handlers.
const SLICE: Duration = Duration::from_millis(100);

thread_local! {
    /// What a signal's handler has raised during this thread's call.
    static INTERRUPTION: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Runs `call` without the GIL. If a signal's handler raises while it waits, the library cancels it.
#[inline]
pub fn interruptible<T: Send>(py: Python<'_>, call: impl Send + FnOnce() -> T) -> PyResult<T> {
    let outcome = py.detach(|| allfold::__interruptible(is_interrupted, call));
    let Some(interruption) = INTERRUPTION.take() else { return Ok(outcome) };
    // A handler may raise anything, and this keeps its `ValueError` from passing for a bad argument.
    interruption.value(py).setattr("_interrupted_a_call", true).ok();
    Err(interruption)
}

/// The same, for a call that gives the library's errors.
pub fn try_interruptible<T: Send>(
    py: Python<'_>,
    call: impl Send + FnOnce() -> allfold::Result<T>,
) -> PyResult<T> {
    interruptible(py, call)?.map_err(crate::error::raise)
}

fn is_interrupted() -> bool {
    if INTERRUPTION.with_borrow(Option::is_none) {
        let raised = Python::try_attach(|py| py.check_signals().err());
        INTERRUPTION.set(raised.flatten());
    }
    INTERRUPTION.with_borrow(Option::is_some)
}

/// Calls `attempt` without the GIL, each time with how long it may block, until it gives a value or
/// `limit` has passed.
pub fn in_slices<T: Send>(
    py: Python<'_>,
    limit: Duration,
    mut attempt: impl FnMut(Duration) -> Option<T> + Send,
) -> PyResult<Option<T>> {
    let began = Instant::now();
    let mut left = limit;
    loop {
        if let Some(value) = py.detach(|| attempt(left.min(SLICE))) {
            return Ok(Some(value));
        }
        py.check_signals()?;
        left = limit.saturating_sub(began.elapsed());
        if left.is_zero() {
            return Ok(None);
        }
    }
}

/// Makes a call that the library cannot cancel. If the wait is interrupted, the call is left to
/// end by itself and its result is dropped.
pub fn on_a_thread<T: Send + 'static>(
    py: Python<'_>,
    call: impl FnOnce() -> allfold::Result<T> + Send + 'static,
) -> PyResult<T> {
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().name("allfold-call".into()).spawn(move || sender.send(call()))?;
    let result = in_slices(py, Duration::MAX, move |slice| match receiver.recv_timeout(slice) {
        Err(RecvTimeoutError::Timeout) => None,
        received => Some(received.ok()),
    })?;
    result
        .flatten()
        .ok_or_else(|| PyRuntimeError::new_err("allfold panicked"))?
        .map_err(crate::error::raise)
}
