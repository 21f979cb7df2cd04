//! A call in flight, which any number of Python threads may wait for.

use std::pin::Pin;
use std::sync::{Mutex, PoisonError, RwLock};
use std::task::{self, Poll, Waker};
use std::time::Duration;

use allfold::{Error, InFlight, Outcome, Pending};
use pyo3::prelude::*;

use crate::call::Value;
use crate::detached::Detached;
use crate::error::Failure;
use crate::interrupt::in_slices;
use crate::memory::Buffers;
use crate::seconds::Seconds;

pyo3::import_exception!(allfold._errors, UnfinishedError);

type Ending = Result<Option<Value>, Failure>;

/// A [`Pending`], whatever its buffers.
trait Call: Send + Sync {
    fn finishes_within(&self, limit: Duration) -> bool;
    fn cancel(&self);
    fn in_flight(&self) -> &dyn InFlight;
    fn poll(&mut self, waker: &Waker) -> Poll<Ending>;
}

struct Started<B, T> {
    pending: Pending<B, T>,
    value: fn(B, T) -> Option<Value>,
}

impl<B: Buffers, T: Outcome> Call for Started<B, T> {
    fn finishes_within(&self, limit: Duration) -> bool {
        self.pending.wait_for(limit).is_some()
    }

    fn cancel(&self) {
        self.pending.cancel();
    }

    fn in_flight(&self) -> &dyn InFlight {
        &self.pending
    }

    fn poll(&mut self, waker: &Waker) -> Poll<Ending> {
        let poll = Pin::new(&mut self.pending).poll(&mut task::Context::from_waker(waker));
        poll.map(|ending| {
            let (mut buffers, outcome) = ending?;
            buffers.write_back()?;
            Ok((self.value)(buffers, outcome))
        })
    }
}

enum State {
    Running(Box<dyn Call>),
    /// The buffers have been let go.
    Finished(Ending),
}

/// Dropping it cancels its call. Its locks are taken only without the GIL.
#[pyclass(frozen, module = "allfold._native")]
pub struct Request {
    state: RwLock<State>,
    watcher: Mutex<Option<Waker>>,
    /// Whether its result reaches an array only when somebody finds that it has finished.
    #[pyo3(get)]
    is_staged: bool,
}

impl Request {
    pub fn new<B: Buffers, T: Outcome + 'static>(
        pending: Pending<B, T>,
        value: fn(B, T) -> Option<Value>,
        is_staged: bool,
    ) -> Self {
        let state = RwLock::new(State::Running(Box::new(Started { pending, value })));
        Self { state, watcher: Mutex::default(), is_staged }
    }

    /// Wakes `watcher`, in place of any earlier one, once the call has finished.
    pub fn watch(&self, watcher: Waker) {
        *self.watcher.lock().unwrap_or_else(PoisonError::into_inner) = Some(watcher);
        self.register_watcher();
    }

    fn register_watcher(&self) {
        let watcher = self.watcher.lock().unwrap_or_else(PoisonError::into_inner).clone();
        if let Some(watcher) = watcher
            && self.poll(&watcher).is_some()
        {
            watcher.wake();
        }
    }

    /// The outcome if there is one. If not, `waker` is woken when there is.
    fn poll(&self, waker: &Waker) -> Option<Ending> {
        let mut state = self.state.write().unwrap_or_else(PoisonError::into_inner);
        let outcome = match &mut *state {
            State::Finished(outcome) => return Some(outcome.clone()),
            State::Running(call) => call.poll(waker),
        };
        let Poll::Ready(outcome) = outcome else { return None };
        let call = std::mem::replace(&mut *state, State::Finished(outcome.clone()));
        // Dropping its buffers may wait for the GIL.
        drop(state);
        drop(call);
        Some(outcome)
    }

    fn outcome_within(&self, limit: Duration) -> Option<Ending> {
        let is_finished = self.if_running(|call| call.finishes_within(limit)).unwrap_or(true);
        is_finished.then(|| self.poll(Waker::noop()))?
    }

    fn if_running<T>(&self, action: impl FnOnce(&dyn Call) -> T) -> Option<T> {
        match &*self.state.read().unwrap_or_else(PoisonError::into_inner) {
            State::Running(call) => Some(action(&**call)),
            State::Finished(_) => None,
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let state = self.state.get_mut().unwrap_or_else(PoisonError::into_inner);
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
        Ok(outcome.ok_or_else(late)??)
    }

    /// Raises now if the library has refused the call, which it does before the call starts.
    fn raise_refusal(&self, py: Python<'_>) -> PyResult<()> {
        match py.detach(|| self.poll(Waker::noop())) {
            Some(Err(Failure::Library(error)))
                if matches!(*error, Error::Refused { .. } | Error::Limit { .. }) =>
            {
                Err(Failure::Library(error).into())
            }
            _ => Ok(()),
        }
    }

    fn done(&self, py: Python<'_>) -> bool {
        py.detach(|| self.outcome_within(Duration::ZERO).is_some())
    }

    fn cancel(&self, py: Python<'_>) {
        py.detach(|| self.if_running(|call| call.cancel()));
    }
}

/// Waits until one of `requests` has finished, and says whether that was within `timeout`.
#[pyfunction]
pub fn wait_any(py: Python<'_>, requests: Vec<Py<Request>>, timeout: Seconds) -> PyResult<bool> {
    // All threads take the locks in one order, and each only once.
    let mut requests: Vec<&Request> = requests.iter().map(Py::get).collect();
    requests.sort_by_key(|&request| std::ptr::from_ref(request));
    requests.dedup_by_key(|request| std::ptr::from_ref(*request));
    let any_finishes = |slice| {
        let states =
            requests.iter().map(|it| it.state.read().unwrap_or_else(PoisonError::into_inner));
        let states: Vec<_> = states.collect();
        let running = states.iter().map(|state| match &**state {
            State::Running(call) => Some(call.in_flight()),
            State::Finished(_) => None,
        });
        let running: Option<Vec<_>> = running.collect();
        let finished = running.map_or(Some(0), |running| allfold::wait_any(&running, slice));
        drop(states);
        // A call has one waker, and a wait on several devices has put its own there.
        requests.iter().for_each(|request| request.register_watcher());
        finished
    };
    Ok(in_slices(py, timeout.0, any_finishes)?.is_some())
}
