//! A call in flight, which any number of Python threads may wait for.

use std::pin::Pin;
use std::sync::{PoisonError, RwLock};
use std::task::{self, Poll, Waker};
use std::time::Duration;

use allfold::{Outcome, Pending, Result};
use pyo3::prelude::*;

use crate::error::raise;
use crate::interrupt::{Detached, Seconds, in_slices};

pyo3::import_exception!(allfold._errors, UnfinishedError);

/// What a finished call gives Python.
#[derive(Clone, IntoPyObject)]
pub enum Value {
    /// The source, the whole elements and the bytes.
    Received((usize, usize, usize)),
    Bytes(Vec<u8>),
    BytesOfEachRank(Vec<Vec<u8>>),
}

/// A [`Pending`], whatever its buffers.
trait Call: Send + Sync {
    fn finishes_within(&self, limit: Duration) -> bool;
    fn cancel(&self);
    fn poll(&mut self, waker: &Waker) -> Poll<Result<Option<Value>>>;
}

struct Started<B, T> {
    pending: Pending<B, T>,
    value: fn(B, T) -> Option<Value>,
}

impl<B: Send, T: Outcome> Call for Started<B, T> {
    fn finishes_within(&self, limit: Duration) -> bool {
        self.pending.wait_for(limit).is_some()
    }

    fn cancel(&self) {
        self.pending.cancel();
    }

    fn poll(&mut self, waker: &Waker) -> Poll<Result<Option<Value>>> {
        let poll = Pin::new(&mut self.pending).poll(&mut task::Context::from_waker(waker));
        poll.map_ok(|(buffers, outcome)| (self.value)(buffers, outcome))
    }
}

enum State {
    Running(Box<dyn Call>),
    /// The buffers have been let go.
    Finished(Result<Option<Value>>),
}

/// Dropping it cancels its call. Its lock is taken only without the GIL.
#[pyclass(frozen, module = "allfold._native")]
pub struct Request(RwLock<State>);

impl Request {
    pub fn new<B: Send + 'static, T: Outcome + 'static>(
        pending: Pending<B, T>,
        value: fn(B, T) -> Option<Value>,
    ) -> Self {
        Self(RwLock::new(State::Running(Box::new(Started { pending, value }))))
    }

    /// The outcome if there is one. If not, `waker` is woken when there is.
    pub fn poll(&self, waker: &Waker) -> Option<Result<Option<Value>>> {
        let mut state = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let outcome = match &mut *state {
            State::Finished(outcome) => return Some(outcome.clone()),
            State::Running(call) => call.poll(waker),
        };
        let Poll::Ready(outcome) = outcome else { return None };
        *state = State::Finished(outcome.clone());
        Some(outcome)
    }

    fn outcome_within(&self, limit: Duration) -> Option<Result<Option<Value>>> {
        let is_finished = self.if_running(|call| call.finishes_within(limit)).unwrap_or(true);
        is_finished.then(|| self.poll(Waker::noop()))?
    }

    fn if_running<T>(&self, action: impl FnOnce(&dyn Call) -> T) -> Option<T> {
        match &*self.0.read().unwrap_or_else(PoisonError::into_inner) {
            State::Running(call) => Some(action(&**call)),
            State::Finished(_) => None,
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let state = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        if let State::Running(call) = std::mem::replace(state, State::Finished(Ok(None))) {
            // It may hold the last handle on its group, and closing that waits for peers.
            drop(Detached::from(call));
        }
    }
}

#[pymethods]
impl Request {
    /// Waits for the call. If `timeout` passes or a signal's handler raises, the call carries on.
    #[pyo3(signature = (timeout = Seconds(Duration::MAX)))]
    fn wait(&self, py: Python<'_>, timeout: Seconds) -> PyResult<Option<Value>> {
        let Seconds(limit) = timeout;
        let outcome = in_slices(py, limit, |slice| self.outcome_within(slice))?;
        let late = || UnfinishedError::new_err(format!("the call is unfinished after {limit:?}"));
        outcome.ok_or_else(late)?.map_err(raise)
    }

    fn done(&self, py: Python<'_>) -> bool {
        py.detach(|| self.outcome_within(Duration::ZERO).is_some())
    }

    fn cancel(&self, py: Python<'_>) {
        py.detach(|| self.if_running(|call| call.cancel()));
    }
}
