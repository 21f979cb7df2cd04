//! What a group can tell about itself, as the records of `allfold._diagnostics`.

use allfold::{CallRecord, CallStatus, GroupStatus, RankStatus, Traffic};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::error::raise;
use crate::group::Group;
use crate::record::{Record, peer, record};

#[pyfunction]
pub fn traffic<'py>(py: Python<'py>, group: &Group) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let convert = |Traffic { peer: other, link, sent, received, waited, reconnections, .. }| {
        let (link, waited) = (link.map(|link| link.to_string()), waited.as_secs_f64());
        record!(
            py,
            "Traffic",
            peer = peer(py, &other)?,
            link,
            sent,
            received,
            waited,
            reconnections
        )
    };
    py.detach(|| group.0.traffic()).into_iter().map(convert).collect()
}

#[pyfunction]
pub fn recent_calls<'py>(py: Python<'py>, group: &Group) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let convert = |CallRecord { operation, tag, call, finished, .. }| {
        let (operation, sequence) = (operation.name, operation.sequence);
        record!(py, "CallRecord", operation, sequence, tag, call, finished)
    };
    py.detach(|| group.0.recent_calls()).into_iter().map(convert).collect()
}

#[pyfunction]
pub fn group_status<'py>(py: Python<'py>, group: &Group) -> Record<'py> {
    let call = |CallStatus { operation, sequence, tag, call, waited, waiting, late, .. }| {
        let (waiting, late) = (PyTuple::new(py, waiting)?, PyTuple::new(py, late)?);
        let waited = waited.as_secs_f64();
        record!(py, "CallStatus", operation, sequence, tag, call, waited, waiting, late)
    };
    let rank = |RankStatus { peer: process, state, activity, .. }| {
        record!(py, "RankStatus", peer = peer(py, &process)?, state = state.to_string(), activity)
    };
    let status = py.detach(|| group.0.group_status()).map_err(raise)?;
    let (text, GroupStatus { id, calls, ranks, failure, .. }) = (status.to_string(), status);
    let calls = calls.into_iter().map(call).collect::<PyResult<Vec<_>>>()?;
    let ranks = ranks.into_iter().map(rank).collect::<PyResult<Vec<_>>>()?;
    record!(py, "GroupStatus", id, calls, ranks, failure, _text = text)
}

#[pyfunction]
pub fn explain(py: Python<'_>, group: &Group) -> Vec<(&'static str, String)> {
    py.detach(|| group.0.explain())
}
