//! Makes a call, or starts it, and says what it gives Python.

use allfold::{Context, Outcome, Received, Scope};
use pyo3::prelude::*;

use crate::detached::Detached;
use crate::error::Failure;
use crate::interrupt::interruptible;
use crate::memory::{Buffers, Memory};
use crate::request::Request;

/// A message's source, whole elements, bytes and tag.
pub type Envelope = (usize, usize, usize, u32);

/// What a finished call gives Python.
#[derive(Clone, IntoPyObject)]
pub enum Value {
    Received(Envelope),
    Bytes(Vec<u8>),
    BytesOfEachRank(Vec<Vec<u8>>),
    Message((Memory, Envelope)),
    /// The head and parts of each object.
    Objects(Vec<Vec<Memory>>),
}

pub fn envelope(Received { source, bytes, tag, .. }: Received, element_size: usize) -> Envelope {
    (source, bytes / element_size, bytes, tag)
}

/// What the method of a call returns.
#[derive(IntoPyObject)]
pub enum Made {
    Finished(Option<Value>),
    Started(Request),
}

/// A context, and whether its calls return their values or requests.
pub struct Caller {
    pub context: Detached<Context>,
    pub gives_requests: bool,
}

impl Caller {
    /// Makes the call through one of the two closures. See [`call`].
    #[inline]
    pub fn make<B: Buffers, T: Outcome + Send + 'static>(
        &self,
        py: Python<'_>,
        mut buffers: B,
        value: fn(B, T) -> Option<Value>,
        block: impl Send + FnOnce(&Context, &mut B) -> allfold::Result<T>,
        start: impl Send + for<'s, 'a> FnOnce(&Scope<'s, 'a>, &'a mut B) -> allfold::Request<'s, T>,
    ) -> PyResult<Made> {
        if self.gives_requests {
            let is_staged = buffers.is_staged();
            let pending = py.detach(|| self.context.start(buffers, start));
            return Ok(Made::Started(Request::new(pending, value, is_staged)));
        }
        let outcome = interruptible(py, || -> Result<T, Failure> {
            let outcome = block(&self.context, &mut buffers)?;
            buffers.write_back()?;
            Ok(outcome)
        })?;
        Ok(Made::Finished(value(buffers, outcome?)))
    }
}

/// Makes a call that reads the same on a `Context` and on a `Scope`. It gives `None`, unless there is
/// a function from its buffers and its outcome to a value.
macro_rules! call {
    ($caller:expr, $py:expr, $buffers:expr, |$on:ident, $lent:pat_param| $call:expr) => {
        call!($caller, $py, $buffers, |$on, $lent| $call, |_, ()| None)
    };
    ($caller:expr, $py:expr, $buffers:expr, |$on:ident, $lent:pat_param| $call:expr, $value:expr) => {
        $caller.make($py, $buffers, $value, |$on, $lent| $call, |$on, $lent| $call)
    };
}

pub(crate) use call;
