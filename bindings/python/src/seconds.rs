//! Python's time limits.

use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDelta;

/// A time limit: seconds or a `timedelta`. `None` and infinity are no limit.
pub struct Seconds(pub Duration);

impl FromPyObject<'_, '_> for Seconds {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let seconds: Option<f64> = match object.extract() {
            Err(_) if object.is_instance_of::<PyDelta>() => {
                object.call_method0("total_seconds")?.extract()?
            }
            seconds => seconds?,
        };
        match seconds.unwrap_or(f64::INFINITY) {
            seconds @ 0.0.. => {
                Ok(Self(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)))
            }
            seconds => Err(PyValueError::new_err(format!(
                "a timeout is a number of seconds from 0, or None for no limit, not {seconds}"
            ))),
        }
    }
}

/// A time limit as a number of seconds, or `None` for no limit.
#[pyfunction]
pub fn seconds(limit: Seconds) -> Option<f64> {
    (limit.0 != Duration::MAX).then_some(limit.0.as_secs_f64())
}
