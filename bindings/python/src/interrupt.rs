//! Waits that Ctrl-C can end.

use std::cell::RefCell;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDelta;

/// How long a wait may go without running Python's signal handlers.
const SLICE: Duration = Duration::from_millis(100);

thread_local! {
    /// What a signal's handler has raised during this thread's call.
    static INTERRUPTION: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// A time limit: seconds or a `timedelta`. `None` and infinity are no limit.
pub struct Seconds(pub Duration);

impl FromPyObject<'_, '_> for Seconds {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let seconds: Option<f64> = match object.extract() {
            Err(_) if object.is_instance_of::<PyDelta>() => {
                object.call_method0("total_seconds")?.extract()?
            }
            seconds => seconds?,
        };
        match seconds.unwrap_or(f64::INFINITY) {
            seconds @ 0.0.. => {
                Ok(Self(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)))
            }
            seconds => Err(PyValueError::new_err(format!(
                "a timeout is a number of seconds from 0, or None for no limit, not {seconds}"
            ))),
        }
    }
}

/// A time limit as a number of seconds, or `None` for no limit.
#[pyfunction]
pub fn seconds(limit: Seconds) -> Option<f64> {
    (limit.0 != Duration::MAX).then(|| limit.0.as_secs_f64())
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
pub fn attend<T: Send>(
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

/// A handle whose drop may wait for peers, and so must not hold the GIL.
pub struct Detached<T: Send>(Option<T>);

impl<T: Send> From<T> for Detached<T> {
    fn from(handle: T) -> Self {
        Self(Some(handle))
    }
}

impl<T: Send> std::ops::Deref for Detached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is empty only while it is dropped")
    }
}

impl<T: Send> Drop for Detached<T> {
    fn drop(&mut self) {
        Python::try_attach(|py| py.detach(|| self.0 = None));
    }
}
