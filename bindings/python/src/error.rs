//! The library's errors, as the exceptions of `allfold._errors`.

use allfold::{Error, Operation};
use pyo3::prelude::*;

pub fn raise(error: Error) -> PyErr {
    let (class, operation, ranks) = classify(&error);
    Python::attach(|py| {
        let exception = py.import("allfold._errors")?.call_method1(class, (error.to_string(),))?;
        exception.setattr("ranks", pyo3::types::PyTuple::new(py, ranks)?)?;
        exception.setattr("operation", operation.map(|operation| operation.name))?;
        Ok(PyErr::from_value(exception))
    })
    .unwrap_or_else(|failure: PyErr| failure)
}

fn classify(error: &Error) -> (&'static str, Option<Operation>, Vec<usize>) {
    match error.clone() {
        Error::Refused { operation, .. } => ("RefusedError", Some(operation), vec![]),
        Error::PeerLost { operation, peer, .. } => {
            ("PeerLostError", Some(operation), vec![peer.rank])
        }
        Error::Unreachable { operation, peer, .. } => {
            ("UnreachableError", Some(operation), vec![peer.rank])
        }
        Error::TimedOut { operation, ranks, .. } => ("TimedOutError", Some(operation), ranks),
        Error::Mismatch { ranks, .. } => ("MismatchError", None, ranks.into()),
        Error::TooLong { rank, .. } => ("MessageSizeError", None, vec![rank]),
        Error::Aborted { operation, rank, .. } => ("AbortedError", Some(operation), vec![rank]),
        Error::Cancelled { operation, .. } => ("CancelledError", Some(operation), vec![]),
        Error::Closed { operation, .. } | Error::Forked { operation, .. } => {
            ("ClosedError", Some(operation), vec![])
        }
        Error::Evicted { survivors, .. } => ("EvictedError", None, survivors),
        Error::NoMajority { answered, .. } => ("NoMajorityError", None, answered),
        Error::Setting { .. } | Error::MissingSetting { .. } => ("SettingError", None, vec![]),
        Error::Disagreement { ranks, .. } => ("RendezvousError", None, ranks.into()),
        Error::Rendezvous { ranks, .. } => ("RendezvousError", None, ranks),
        Error::Store { .. } | Error::StoreTimedOut { .. } => ("StoreError", None, vec![]),
        _ => ("Error", None, vec![]),
    }
}
