//! How Python says what to compute.

use allfold::ReduceOp;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::memory::{Element, Meaning};

/// A reduction.
#[pyclass(frozen, module = "allfold")]
#[derive(Clone)]
pub struct Reduction {
    reduction: allfold::Reduction,
    /// Whether it treats the real and imaginary parts of complex numbers each by themselves.
    is_linear: bool,
}

#[pymethods]
impl Reduction {
    #[new]
    fn new(name: &str) -> PyResult<Self> {
        let op: ReduceOp =
            name.parse().map_err(|error| PyValueError::new_err(format!("{error}")))?;
        let is_linear = matches!(op, ReduceOp::Sum | ReduceOp::Average);
        Ok(Self { reduction: op.into(), is_linear })
    }

    /// The sum of each rank's elements times that rank's own `factor`.
    #[staticmethod]
    fn premultiplied_sum(factor: f64) -> Self {
        Self { reduction: allfold::Reduction::premultiplied_sum(factor), is_linear: true }
    }
}

impl Reduction {
    /// The library's reduction, if it means on the parts of `element` what it should on the whole.
    pub fn of(self, element: Element) -> PyResult<allfold::Reduction> {
        self.of_all([element])
    }

    pub fn of_all(
        self,
        elements: impl IntoIterator<Item = Element>,
    ) -> PyResult<allfold::Reduction> {
        let objection = elements.into_iter().find_map(|element| match element.meaning {
            Meaning::Complex if !self.is_linear => {
                Some("complex numbers can only be summed or averaged")
            }
            Meaning::Opaque => Some("elements of this dtype can be moved, but not reduced"),
            _ => None,
        });
        objection.map_or(Ok(self.reduction), |reason| Err(PyValueError::new_err(reason)))
    }
}

impl FromPyObject<'_, '_> for Reduction {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match object.cast::<Self>() {
            Ok(reduction) => Ok(reduction.get().clone()),
            Err(_) => Self::new(object.extract()?),
        }
    }
}
