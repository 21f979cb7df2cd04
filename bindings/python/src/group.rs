//! A context, and what it does besides moving data.

use std::sync::Arc;

use allfold::{Context, Error, Options};
use pyo3::prelude::*;

use crate::call::Caller;
use crate::detached::Detached;
use crate::device::{Variables, variable};
use crate::error::raise;
use crate::interrupt::{on_a_thread, try_interruptible};
use crate::memory::Element;
use crate::operations::Operations;
use crate::seconds::{Seconds, seconds};
use crate::store::{self, Unopened};
use crate::window::Window;

/// A handle on a group.
#[pyclass(frozen, module = "allfold._native")]
pub struct Group(pub Arc<Detached<Context>>);

impl From<Context> for Group {
    fn from(context: Context) -> Self {
        Self(Arc::new(context.into()))
    }
}

#[pymethods]
impl Group {
    #[getter]
    fn rank(&self) -> usize {
        self.0.rank()
    }

    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }

    #[getter]
    fn local_rank(&self) -> usize {
        self.0.local_rank()
    }

    #[getter]
    fn local_size(&self) -> usize {
        self.0.local_size()
    }

    #[getter]
    fn timeout(&self) -> Option<f64> {
        seconds(Seconds(self.0.timeout()))
    }

    #[getter]
    fn precision(&self) -> &'static str {
        self.0.precision().name()
    }

    #[getter]
    fn hosts(&self) -> Vec<usize> {
        self.0.hosts().to_vec()
    }

    /// Calls that return requests. A caller that `blocks` waits for each as soon as it has started it.
    fn operations(&self, blocks: bool) -> Operations {
        let context = if blocks { self.0.__attended() } else { Context::clone(&self.0) };
        Operations(Caller { context: context.into(), gives_requests: true })
    }

    /// Calls that block, and return their values.
    fn blocking_operations(&self) -> Operations {
        Operations(Caller { context: Context::clone(&self.0).into(), gives_requests: false })
    }

    fn window(
        &self,
        py: Python<'_>,
        len: usize,
        element: Element,
        signals: usize,
    ) -> PyResult<Window> {
        Window::new(py, &self.0, len, element, signals)
    }

    fn with_timeout(&self, timeout: Seconds) -> Self {
        self.0.with_timeout(timeout.0).into()
    }

    fn with_precision(&self, name: &str) -> PyResult<Self> {
        Ok(self.0.with_precision(name.parse().map_err(raise)?).into())
    }

    fn with_tag(&self, tag: u32) -> Self {
        self.0.with_tag(tag).into()
    }

    fn subgroup(&self, py: Python<'_>, ranks: Vec<usize>) -> PyResult<Self> {
        py.detach(|| self.0.subgroup(&ranks)).map(Self::from).map_err(raise)
    }

    fn split(&self, py: Python<'_>, colour: Option<u64>, key: i64) -> PyResult<Option<Self>> {
        try_interruptible(py, || Ok(self.0.split(colour, key)?.map(Self::from)))
    }

    /// Only rank 0 opens the store that `overrides` or the environment name.
    fn grow(&self, py: Python<'_>, count: usize, overrides: Variables) -> PyResult<Self> {
        try_interruptible(py, || {
            let store = if self.0.rank() == 0 {
                Options::from_variables(|name| variable(&overrides, name)).and_then(
                    |mut options| {
                        options.timeout = self.0.timeout();
                        store::open(&options)
                    },
                )
            } else {
                Err(Error::rendezvous("only rank 0 uses the store"))
            };
            let store = store.unwrap_or_else(|error| Box::new(Unopened(error)));
            self.0.grow(&store, count).map(Self::from)
        })
    }

    fn shrink(&self, py: Python<'_>, gone: Vec<usize>) -> PyResult<(Self, Vec<usize>, u64)> {
        let context = Context::clone(&self.0);
        let shrunk = on_a_thread(py, move || context.shrink_without(&gone))?;
        Ok((shrunk.context.into(), shrunk.ranks, shrunk.completed))
    }

    fn abort(&self, py: Python<'_>, reason: &str) {
        py.detach(|| self.0.abort(reason));
    }

    /// Why the group has ended, if it has.
    fn failure(&self, py: Python<'_>) -> Option<PyErr> {
        py.detach(|| self.0.failure()).map(raise)
    }

    fn give_reason_to_leave(&self, py: Python<'_>, reason: &str) {
        py.detach(|| self.0.__give_reason_to_leave(reason));
    }

    /// The bytes that have passed between this process and the group's ranks, in any group.
    fn traffic(&self, py: Python<'_>) -> u64 {
        py.detach(|| self.0.traffic().iter().map(|peer| peer.sent + peer.received).sum())
    }

    /// Closes the group once the interpreter has ended, if this handle is still alive then.
    fn close_at_exit(&self, py: Python<'_>) {
        crate::exit::close_at_exit(py, &self.0);
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let context = Context::clone(&self.0);
        on_a_thread(py, move || context.close())
    }
}
