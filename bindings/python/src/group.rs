//! A context, and what it does besides moving data.

use std::sync::Arc;
use std::time::Duration;

use allfold::Context;
use pyo3::prelude::*;

use crate::error::raise;
use crate::interrupt::{Detached, Seconds, on_a_thread};
use crate::operations::Operations;

/// A handle on a group.
#[pyclass(frozen, module = "allfold._native")]
pub struct Group(Arc<Detached<Context>>);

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
        (self.0.timeout() != Duration::MAX).then(|| self.0.timeout().as_secs_f64())
    }

    #[getter]
    fn precision(&self) -> &'static str {
        self.0.precision().name()
    }

    /// A caller that `blocks` waits for each request as soon as it has started it.
    fn operations(&self, blocks: bool) -> Operations {
        Operations(if blocks { self.0.__attended() } else { Context::clone(&self.0) }.into())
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
        let context = Context::clone(&self.0);
        let made = on_a_thread(py, move || context.split(colour, key)).inspect_err(|error| {
            if !error.is_instance_of::<pyo3::exceptions::PyException>(py) {
                self.abort(py, "its split was interrupted");
            }
        });
        Ok(made?.map(Self::from))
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
