//! How Python says what to compute.

use std::sync::Arc;

use allfold::{Context, DType, ReduceOp, with_dtype};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyString};

use crate::callback::call_back;
use crate::group::Group;
use crate::memory::{Element, Meaning};

/// A reduction.
#[pyclass(frozen, module = "allfold")]
#[derive(Clone)]
pub struct Reduction(Kind);

#[derive(Clone)]
enum Kind {
    BuiltIn(ReduceOp),
    PremultipliedSum(f64),
    Custom { function: Arc<Py<PyAny>>, record_len: usize, commutative: bool },
}

#[pymethods]
impl Reduction {
    #[new]
    fn new(name: &str) -> PyResult<Self> {
        // Parsing allocates, which would be a tenth of a small call.
        let exact = ReduceOp::ALL.iter().copied().find(|op| op.name() == name);
        let op = exact.map_or_else(|| name.parse(), Ok);
        op.map(|op| Self(Kind::BuiltIn(op)))
            .map_err(|error| PyValueError::new_err(format!("{error}")))
    }

    /// The sum of each rank's elements times that rank's own `factor`.
    #[staticmethod]
    fn premultiplied_sum(factor: f64) -> Self {
        Self(Kind::PremultipliedSum(factor))
    }

    /// Your own reduction. `function(left, right)` gets two arrays of one length, and returns their
    /// element-wise combination, or changes `left` and returns `None`.
    ///
    /// It must be associative. Unless it is `commutative`, `left` always comes from the lower ranks. It sees
    /// the data in pieces, which with a `record_len` above 1 have a row for each record of so many elements.
    #[staticmethod]
    #[pyo3(signature = (function, *, record_len = 1, commutative = true))]
    fn custom(function: Bound<'_, PyAny>, record_len: usize, commutative: bool) -> PyResult<Self> {
        if !function.is_callable() {
            return Err(PyTypeError::new_err(format!("{} is not a function", function.repr()?)));
        } else if record_len == 0 {
            return Err(PyValueError::new_err("a record must have at least one element"));
        }
        Ok(Self(Kind::Custom { function: Arc::new(function.unbind()), record_len, commutative }))
    }

    /// The name of a built-in reduction, such as `sum`.
    #[getter]
    fn _name(&self) -> Option<&'static str> {
        if let Kind::BuiltIn(op) = self.0 { Some(op.name()) } else { None }
    }
}

impl Reduction {
    pub fn is_custom(&self) -> bool {
        matches!(self.0, Kind::Custom { .. })
    }

    /// Refuses `element`, unless the reduction means on its parts what it should on the whole.
    #[inline]
    pub fn check(&self, element: Element) -> PyResult<()> {
        let objection = match (element.meaning, &self.0) {
            (Meaning::Masked, _) => {
                "the array has masked elements, which would count as values. Fill them first, with \
                 array[array.mask] = value, or pass array.data to ignore the mask"
            }
            (Meaning::Number, _) | (_, Kind::Custom { .. }) => return Ok(()),
            (Meaning::Opaque, _) => "elements of this dtype can be moved, but not reduced",
            (_, Kind::BuiltIn(ReduceOp::Sum | ReduceOp::Average) | Kind::PremultipliedSum(_)) => {
                return Ok(());
            }
            (Meaning::Complex, _) => "complex numbers can only be summed or averaged",
        };
        Err(PyValueError::new_err(objection))
    }

    /// The library's reduction, for a call in `context` on `array`, which is made of `element`s.
    #[inline]
    pub fn of(
        &self,
        context: &Context,
        array: &Bound<'_, PyAny>,
        element: Element,
    ) -> PyResult<allfold::Reduction> {
        self.check(element)?;
        match self.0 {
            Kind::BuiltIn(op) => Ok(op.into()),
            Kind::PremultipliedSum(factor) => Ok(allfold::Reduction::premultiplied_sum(factor)),
            Kind::Custom { ref function, record_len, commutative } => {
                let arguments = (&**function, array, record_len, Group::from(context.clone()));
                let on_bytes =
                    array.py().import("allfold._custom")?.call_method1("on_bytes", arguments)?;
                let reduction = calling(on_bytes.unbind(), element.dtype)
                    .with_record_len(record_len.saturating_mul(element.parts));
                Ok(if commutative { reduction } else { reduction.non_commutative() })
            }
        }
    }
}

/// `function` gets copies, which it may keep. It deals with its own exceptions.
fn calling(function: Py<PyAny>, dtype: DType) -> allfold::Reduction {
    let combine = move |left: &mut [u8], right: &[u8]| {
        let result = call_back(|py| -> PyResult<Vec<u8>> {
            let operands = (PyByteArray::new(py, left), PyByteArray::new(py, right));
            function.bind(py).call1(operands.clone())?;
            Ok(operands.0.to_vec())
        });
        match result {
            Some(Ok(result)) if dtype == DType::Bool => {
                left.iter_mut().zip(result).for_each(|(left, result)| *left = result.min(1));
            }
            Some(Ok(result)) if result.len() == left.len() => left.copy_from_slice(&result),
            // Python is exiting. This fails the call, and unlike `panic!` prints nothing.
            _ => std::panic::resume_unwind(Box::new(())),
        }
    };
    with_dtype!(dtype, T => allfold::Reduction::custom::<T>(move |left, right| {
        // SAFETY: elements have no padding, and `combine` writes only valid `bool`s. Any bytes are
        // valid in the other dtypes.
        unsafe { combine(left.align_to_mut().1, right.align_to().1) }
    }))
}

impl FromPyObject<'_, '_> for Reduction {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(name) = object.cast::<PyString>() {
            Self::new(name.to_str()?)
        } else if let Ok(reduction) = object.cast::<Self>() {
            Ok(reduction.get().clone())
        } else {
            Err(PyTypeError::new_err(format!(
                "a reduction is a name such as \"sum\" or an allfold.Reduction, not {}",
                object.repr()?
            )))
        }
    }
}
