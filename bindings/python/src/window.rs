//! One-sided operations.

use std::sync::{Arc, Mutex, PoisonError};

use allfold::Context;
use pyo3::prelude::*;

use crate::call::{Caller, Made};
use crate::detached::Detached;
use crate::interrupt::try_interruptible;
use crate::memory::{Buffers, Element, Lent, Use, lend};
use crate::seconds::Seconds;

pyo3::import_exception!(allfold._errors, ClosedError);

type Shared = Arc<Detached<allfold::Window>>;

impl Buffers for Shared {}

/// Offsets and lengths count its `element`s.
#[pyclass(frozen, module = "allfold._native")]
pub struct Window {
    /// `None` once it is closed. The lock is held only to clone or take it.
    window: Mutex<Option<Shared>>,
    #[pyo3(get)]
    element: Element,
    blocking: Caller,
    nonblocking: Caller,
}

impl Window {
    pub fn new(
        py: Python<'_>,
        context: &Context,
        len: usize,
        element: Element,
        signals: usize,
    ) -> PyResult<Self> {
        let parts = len.saturating_mul(element.parts);
        let window = try_interruptible(py, || {
            context.window(parts, element.dtype, signals).map(Detached::from)
        })?;
        let caller = |gives_requests| Caller { context: context.clone().into(), gives_requests };
        let window = Mutex::new(Some(Arc::new(window)));
        Ok(Self { window, element, blocking: caller(false), nonblocking: caller(true) })
    }

    fn open(&self) -> PyResult<Shared> {
        let window = self.window.lock().unwrap_or_else(PoisonError::into_inner).clone();
        window.ok_or_else(|| ClosedError::new_err("the window is closed"))
    }

    fn caller(&self, blocks: bool) -> &Caller {
        if blocks { &self.blocking } else { &self.nonblocking }
    }

    /// The library sees only the parts, which are bytes for every record.
    fn lend(&self, array: &Bound<'_, PyAny>, usage: Use) -> PyResult<(Shared, Lent)> {
        let lent = lend(array, usage)?;
        if lent.element() != self.element {
            let (own, other) = (self.element.name(), lent.element().name());
            let reason = format!("the window holds {own}, but the array holds {other}");
            return Err(pyo3::exceptions::PyValueError::new_err(reason));
        }
        Ok((self.open()?, lent))
    }

    fn in_parts(&self, offset: usize) -> usize {
        offset.saturating_mul(self.element.parts)
    }
}

#[pymethods]
impl Window {
    fn len_of(&self, rank: usize) -> PyResult<Option<usize>> {
        Ok(self.open()?.len_of(rank).map(|parts| parts / self.element.parts))
    }

    fn put(
        &self,
        data: &Bound<'_, PyAny>,
        to: usize,
        offset: usize,
        blocks: bool,
    ) -> PyResult<Made> {
        let offset = self.in_parts(offset);
        self.caller(blocks).make(
            data.py(),
            self.lend(data, Use::Read)?,
            |_, ()| None,
            |_, (window, data)| window.put(&*data, to, offset),
            |scope, (window, data)| scope.put(window, &*data, to, offset),
        )
    }

    fn get(
        &self,
        data: &Bound<'_, PyAny>,
        source: usize,
        offset: usize,
        blocks: bool,
    ) -> PyResult<Made> {
        let offset = self.in_parts(offset);
        self.caller(blocks).make(
            data.py(),
            self.lend(data, Use::Write)?,
            |_, ()| None,
            |_, (window, data)| window.get(data, source, offset),
            |scope, (window, data)| scope.get(window, data, source, offset),
        )
    }

    fn put_signal(
        &self,
        data: &Bound<'_, PyAny>,
        to: usize,
        offset: usize,
        signal: usize,
        amount: u64,
    ) -> PyResult<()> {
        let (py, offset, (window, data)) =
            (data.py(), self.in_parts(offset), self.lend(data, Use::Read)?);
        try_interruptible(py, || window.put_signal(&data, to, offset, signal, amount))
    }

    fn signal(&self, py: Python<'_>, to: usize, signal: usize, amount: u64) -> PyResult<()> {
        let window = self.open()?;
        try_interruptible(py, || window.signal(to, signal, amount))
    }

    fn wait_signal(
        &self,
        py: Python<'_>,
        signal: usize,
        threshold: u64,
        sources: Vec<usize>,
        timeout: Seconds,
    ) -> PyResult<()> {
        let window = self.open()?;
        try_interruptible(py, || window.wait_signal(signal, threshold, &sources, timeout.0))
    }

    fn read_signal(&self, py: Python<'_>, signal: usize) -> PyResult<u64> {
        let window = self.open()?;
        try_interruptible(py, || window.read_signal(signal))
    }

    fn reset_signal(&self, py: Python<'_>, signal: usize) -> PyResult<u64> {
        let window = self.open()?;
        try_interruptible(py, || window.reset_signal(signal))
    }

    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        let window = self.open()?;
        try_interruptible(py, || window.flush())
    }

    fn fence(&self, py: Python<'_>) -> PyResult<()> {
        let window = self.open()?;
        try_interruptible(py, || window.fence())
    }

    /// Frees this rank's part, once the calls that are using it have ended.
    fn close(&self) {
        let window = self.window.lock().unwrap_or_else(PoisonError::into_inner).take();
        drop(window);
    }
}
