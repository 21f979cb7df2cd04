//! What a group can tell about itself, as the records of `allfold._diagnostics`.

use allfold::{CallRecord, Traffic};
use pyo3::call::PyCallArgs;
use pyo3::prelude::*;

use crate::error::peer;
use crate::group::Group;

type Record<'py> = PyResult<Bound<'py, PyAny>>;

fn record<'py>(py: Python<'py>, class: &str, fields: impl PyCallArgs<'py>) -> Record<'py> {
    py.import("allfold._diagnostics")?.call_method1(class, fields)
}

#[pyfunction]
pub fn traffic<'py>(py: Python<'py>, group: &Group) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let convert = |Traffic { peer: other, link, sent, received, waited, reconnections, .. }| {
        let (link, waited) = (link.map(|link| link.to_string()), waited.as_secs_f64());
        record(py, "Traffic", (peer(py, &other)?, link, sent, received, waited, reconnections))
    };
    py.detach(|| group.0.traffic()).into_iter().map(convert).collect()
}

#[pyfunction]
pub fn recent_calls<'py>(py: Python<'py>, group: &Group) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let convert = |CallRecord { operation, tag, call, finished, .. }| {
        record(py, "CallRecord", (operation.name, operation.sequence, tag, call, finished))
    };
    py.detach(|| group.0.recent_calls()).into_iter().map(convert).collect()
}

#[pyfunction]
pub fn explain(py: Python<'_>, group: &Group) -> Vec<(&'static str, String)> {
    py.detach(|| group.0.explain())
}
