//! Tells Python threads which requests have finished.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Wake, Waker};

use pyo3::prelude::*;

use crate::request::Request;

#[derive(Default)]
struct Queue {
    tokens: Mutex<VecDeque<u64>>,
    filled: Condvar,
}

impl Queue {
    fn put(&self, token: u64) {
        self.tokens.lock().unwrap_or_else(PoisonError::into_inner).push_back(token);
        self.filled.notify_one();
    }

    fn take(&self) -> u64 {
        let mut tokens = self.tokens.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            match tokens.pop_front() {
                Some(token) => return token,
                None => tokens = self.filled.wait(tokens).unwrap_or_else(PoisonError::into_inner),
            }
        }
    }
}

/// It may be woken on the engine's thread, which must never wait for the GIL.
struct TokenWaker {
    queue: Arc<Queue>,
    token: u64,
}

impl Wake for TokenWaker {
    fn wake(self: Arc<Self>) {
        self.queue.put(self.token);
    }
}

/// A queue of the tokens of finished requests.
#[pyclass(frozen, module = "allfold._native")]
#[derive(Default)]
pub struct Completions(Arc<Queue>);

#[pymethods]
impl Completions {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Queues `token` once `request` has finished. A request has one watcher at a time.
    fn watch(&self, py: Python<'_>, request: &Request, token: u64) {
        let waker = Waker::from(Arc::new(TokenWaker { queue: self.0.clone(), token }));
        py.detach(|| request.watch(waker));
    }

    fn put(&self, token: u64) {
        self.0.put(token);
    }

    /// Blocks until there is a token.
    fn take(&self, py: Python<'_>) -> u64 {
        py.detach(|| self.0.take())
    }
}
