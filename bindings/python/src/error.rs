//! The library's errors, as the exceptions of `allfold._errors`.

use allfold::{Error, Operation};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::memory::Unstorable;
use crate::record::peer;

/// Why a call gave no result.
#[derive(Clone)]
pub enum Failure {
    Library(Box<Error>),
    Unstorable,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Library(Box::new(error))
    }
}

impl From<Unstorable> for Failure {
    fn from(_: Unstorable) -> Self {
        Self::Unstorable
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        pyo3::import_exception!(allfold._errors, Error);
        match failure {
            Failure::Library(error) => raise(*error),
            Failure::Unstorable => Error::new_err(
                "the output is an expanded tensor or a broadcast array, and the result varies along an \
                 axis that it does not store",
            ),
        }
    }
}

#[cold]
pub fn raise(error: Error) -> PyErr {
    Python::attach(|py| {
        let (class, operation, fields) = describe(py, &error)?;
        let exception = py.import("allfold._errors")?.call_method1(class, (error.to_string(),))?;
        exception.setattr("ranks", PyTuple::new(py, error.ranks())?)?;
        exception.setattr("operation", operation.map(|operation| operation.name))?;
        exception.setattr("sequence", operation.and_then(|operation| operation.sequence))?;
        fields.iter().try_for_each(|(name, value)| exception.setattr(name.str()?, value))?;
        Ok(PyErr::from_value(exception))
    })
    .unwrap_or_else(|failure: PyErr| failure)
}

/// The exception's class, the call that failed, and the other attributes.
fn describe<'py>(
    py: Python<'py>,
    error: &Error,
) -> PyResult<(&'static str, Option<Operation>, Bound<'py, PyDict>)> {
    let fields = PyDict::new(py);
    macro_rules! class {
        ($class:literal, $operation:expr $(, $name:ident $(= $value:expr)?)*) => {{
            $($(let $name = $value;)? fields.set_item(stringify!($name), $name)?;)*
            ($class, $operation)
        }};
    }
    let pair = |[one, other]: [String; 2]| (one, other);
    let (class, operation) = match error.clone() {
        Error::Refused { operation, reason, .. } => class!("RefusedError", Some(operation), reason),
        Error::PeerLost { operation, peer: lost, cause, .. } => {
            class!("PeerLostError", Some(operation), peer = peer(py, &lost)?, cause)
        }
        Error::Unreachable { operation, peer: lost, from, address, cause, .. } => class!(
            "UnreachableError",
            Some(operation),
            peer = peer(py, &lost)?,
            from_rank = from,
            address = (address.ip().to_string(), address.port()),
            cause
        ),
        Error::TimedOut { operation, after, .. } => {
            class!("TimedOutError", Some(operation), after = after.as_secs_f64())
        }
        Error::Mismatch { sequence, calls, .. } => {
            class!("MismatchError", None, sequence, calls = pair(calls))
        }
        Error::TooLong { rank, tag, length, capacity, .. } => {
            class!("MessageSizeError", None, rank, tag, length, capacity)
        }
        Error::Aborted { operation, rank, reason, .. } => {
            class!("AbortedError", Some(operation), rank, reason)
        }
        Error::Cancelled { operation, .. } => class!("CancelledError", Some(operation)),
        Error::Closed { operation, .. } => class!("ClosedError", Some(operation)),
        Error::Forked { operation, .. } => class!("ClosedError", Some(operation), forked = true),
        Error::Evicted { rank, survivors, .. } => {
            class!("EvictedError", None, rank, survivors = PyTuple::new(py, survivors)?)
        }
        Error::NoMajority { answered, possible, .. } => {
            class!("NoMajorityError", None, answered = PyTuple::new(py, answered)?, possible)
        }
        Error::Setting { name, value, expected, .. } => {
            class!("SettingError", None, name, value, expected)
        }
        Error::MissingSetting { name, reason, .. } => class!("SettingError", None, name, reason),
        Error::Disagreement { what, values, .. } => {
            class!("RendezvousError", None, what, values = pair(values))
        }
        Error::Rendezvous { reason, .. } => class!("RendezvousError", None, reason),
        Error::Store { store, reason, .. } => class!("StoreError", None, store, reason),
        Error::StoreTimedOut { keys, after, .. } => {
            class!("StoreError", None, keys = PyTuple::new(py, keys)?, after = after.as_secs_f64())
        }
        Error::Limit { what, size, limit, .. } => class!("LimitError", None, what, size, limit),
        Error::System { action, cause, .. } => {
            class!("OperatingSystemError", None, action, cause)
        }
        _ => class!("Error", None),
    };
    Ok((class, operation, fields))
}
