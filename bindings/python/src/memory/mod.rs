//! The memory of Python's arrays, borrowed for a call.
//!
//! Python cannot stop its threads from touching an array in the meantime. As with any extension that
//! lets go of the GIL, they then get unspecified values.

mod buffer;
mod dlpack;
mod element;
mod layout;
mod lent;
mod owned;
mod region;

use pyo3::exceptions::PyValueError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyBytes;

pub use self::element::{Element, Meaning};
use self::layout::Quirks;
pub use self::lent::{Buffers, Lent, Unstorable, Use, check_disjoint};
pub use self::owned::Memory;
use self::region::{Access, Region};

/// Memory that the caller describes, and promises that `owner` keeps alive.
#[pyclass(frozen, module = "allfold._native")]
pub struct Span(Region);

#[pymethods]
impl Span {
    #[new]
    fn new(address: usize, bytes: usize, element: Element, owner: Py<PyAny>) -> PyResult<Self> {
        Ok(Self(Region { owner: Some(owner), ..Region::at(address, bytes, element)? }))
    }

    /// `axes` has an extent and a stride in bytes for each.
    #[staticmethod]
    #[pyo3(signature = (address, axes, element, owner, is_writable, quirks = None))]
    fn strided(
        address: usize,
        axes: Vec<(usize, isize)>,
        element: Element,
        owner: Py<PyAny>,
        is_writable: bool,
        quirks: Option<Quirks>,
    ) -> PyResult<Self> {
        let region =
            Region::strided(address, element, axes.into_iter(), quirks.unwrap_or_default())?;
        Ok(Self(Region { owner: Some(owner), access: Access::new(is_writable), ..region }))
    }

    /// For an array that is a copy of the user's, so that no result is lost in it.
    #[staticmethod]
    fn of_copy(array: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(Region { access: Access::Copy, ..borrow_region(array)? }))
    }
}

/// An array's bytes as elements of `dtype`, for dtypes that the array's library lacks.
#[pyclass(frozen, module = "allfold")]
pub struct View(Region);

#[pymethods]
impl View {
    #[new]
    fn new(array: &Bound<'_, PyAny>, dtype: &str) -> PyResult<Self> {
        let region = Region { element: Element::new(dtype)?, ..borrow_region(array)? };
        if !region.bytes.is_multiple_of(region.element.size()) {
            let bytes = region.bytes;
            return Err(PyValueError::new_err(format!(
                "{bytes} bytes are not a whole number of {dtype} elements"
            )));
        }
        Ok(Self(region))
    }
}

/// The number of an array's elements, and their type.
#[pyfunction]
pub fn measure(array: &Bound<'_, PyAny>) -> PyResult<(usize, Element)> {
    borrow_region(array).map(|region| (region.bytes / region.element.size(), region.element))
}

/// An array's elements, in row-major order and this machine's byte order.
#[pyfunction]
pub fn packed<'py>(array: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
    Ok(PyBytes::new(array.py(), lend(array, Use::Read)?.bytes()))
}

#[inline]
pub fn lend(array: &Bound<'_, PyAny>, usage: Use) -> PyResult<Lent> {
    Lent::new(array.py(), borrow_region(array)?, usage)
}

/// Memory that the caller keeps alive for as long as it is lent.
pub fn lend_at(py: Python<'_>, address: usize, bytes: usize, element: Element) -> PyResult<Lent> {
    Lent::new(py, Region::at(address, bytes, element)?, Use::Update)
}

/// Both sides of a call, which may overlap.
pub fn lend_pair(input: &Bound<'_, PyAny>, output: &Bound<'_, PyAny>) -> PyResult<(Lent, Lent)> {
    let (py, input, output) = (input.py(), lend(input, Use::Read)?, lend(output, Use::Write)?);
    Ok((input.apart_from(py, &output)?, output))
}

#[inline]
fn borrow_region(object: &Bound<'_, PyAny>) -> PyResult<Region> {
    // SAFETY: it is a live object's type.
    let flags = unsafe { ffi::PyType_GetFlags(ffi::Py_TYPE(object.as_ptr())) };
    // Only a type that C has defined is sure to keep its values in its buffer: a masked array does not.
    if flags & ffi::Py_TPFLAGS_HEAPTYPE == 0
        && buffer::is_exported_by(object)
        && let Ok(region) = buffer::borrow_region(object)
        && region.element.meaning != Meaning::Opaque
        && !may_be_a_date(object, &region)
    {
        return Ok(region);
    }
    borrow_unusual_region(object)
}

/// The buffer of one of NumPy's dates or times says that it is eight read-only bytes.
#[inline]
fn may_be_a_date(object: &Bound<'_, PyAny>, region: &Region) -> bool {
    region.access == Access::ReadOnly
        && region.element.size() == 1
        && !object.is_exact_instance_of::<PyBytes>()
}

fn borrow_unusual_region(object: &Bound<'_, PyAny>) -> PyResult<Region> {
    static DESCRIBE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = object.py();
    if let Ok(span) = object.cast_exact::<Span>() {
        return Ok(span.get().0.clone_ref(py));
    } else if let Ok(view) = object.cast_exact::<View>() {
        return Ok(view.get().0.clone_ref(py));
    }
    let exports = buffer::is_exported_by(object);
    let span = DESCRIBE.import(py, "allfold._arrays", "describe")?.call1((object, exports))?;
    match span.cast_exact::<Span>() {
        Ok(span) => Ok(span.get().0.clone_ref(py)),
        Err(_) if exports => buffer::borrow_region(object),
        Err(_) => dlpack::borrow_region(object),
    }
}
