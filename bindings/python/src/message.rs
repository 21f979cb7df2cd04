//! How Python says which message it wants.

use allfold::{Context, Filter};
use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyInt;

use crate::detached::Detached;
use crate::interrupt::try_interruptible;

/// A message that `claim` has set aside. Give it to a receive in place of a source. If it is dropped
/// first, other receives can have it again.
#[pyclass(frozen, module = "allfold")]
pub struct Message(pub Detached<allfold::Message>);

impl Message {
    pub fn claim(
        py: Python<'_>,
        context: &Context,
        filter: Filter,
        waits: bool,
    ) -> PyResult<Option<Self>> {
        let claim =
            || if waits { context.claim(filter).map(Some) } else { context.try_claim(filter) };
        try_interruptible(py, || Ok(claim()?.map(|message| Self(message.into()))))
    }
}

#[pymethods]
impl Message {
    /// The rank that sent it.
    #[getter]
    fn source(&self) -> usize {
        self.0.envelope().source
    }

    /// The tag that it was sent under.
    #[getter]
    fn tag(&self) -> u32 {
        self.0.envelope().tag
    }

    /// Its length in bytes.
    #[getter]
    fn nbytes(&self) -> usize {
        self.0.envelope().bytes
    }

    fn __repr__(&self) -> String {
        let (source, tag, nbytes) = (self.source(), self.tag(), self.nbytes());
        format!("<allfold.Message source={source} tag={tag} nbytes={nbytes}>")
    }
}

pub enum Wanted<'a> {
    Matching(Filter),
    Claimed(&'a Message),
}

impl<'a> Wanted<'a> {
    pub fn new(
        context: &Context,
        source: &'a Bound<'_, PyAny>,
        tag: Option<u32>,
        fail_on_loss: bool,
    ) -> PyResult<Self> {
        match source.cast_exact::<Message>() {
            Ok(message) => Ok(Self::Claimed(message.get())),
            Err(_) => Self::filter(context, source, tag, fail_on_loss).map(Self::Matching),
        }
    }

    /// `source` is a rank, a sequence of them, or `None` for any other rank.
    pub fn filter(
        context: &Context,
        source: &Bound<'_, PyAny>,
        tag: Option<u32>,
        fail_on_loss: bool,
    ) -> PyResult<Filter> {
        let mut filter = if source.is_none() {
            // With this rank among its sources, a receive would outlive all the others.
            let is_other = |&rank: &usize| rank != context.rank() || context.size() == 1;
            Filter::any().sources(&(0..context.size()).filter(is_other).collect::<Vec<_>>())
        } else if source.is_instance_of::<PyInt>() || !source.hasattr("__len__")? {
            let rank: isize = source.extract()?;
            let negative = |_| PyValueError::new_err(format!("{rank} is no rank: None means any"));
            Filter::any().source(rank.try_into().map_err(negative)?)
        } else {
            Filter::any().sources(&source.extract::<Vec<usize>>()?)
        };
        if let Some(tag) = tag {
            filter = filter.tag(tag);
        }
        Ok(if fail_on_loss { filter.fail_on_loss() } else { filter })
    }

    /// Memory for the message, if its length is known.
    pub fn room(&self) -> PyResult<Vec<u8>> {
        let len = if let Self::Claimed(message) = self { message.nbytes() } else { 0 };
        let short = |_| PyMemoryError::new_err(format!("no room for a message of {len} bytes"));
        Vec::<u8>::new().try_reserve_exact(len).map(|()| vec![0; len]).map_err(short)
    }
}
