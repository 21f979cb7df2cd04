//! Bytes that Python can use where they are: those that have been received, or a tensor's.

use std::ffi::c_int;
use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::ffi;
use pyo3::prelude::*;

use super::Span;
use super::region::Access;

/// Writable bytes, with the buffer protocol. Clones share them.
#[pyclass(frozen, module = "allfold._native")]
#[derive(Clone)]
pub struct Memory {
    address: usize,
    len: usize,
    /// Only Python touches the bytes, through the address.
    _owner: Arc<dyn Send + Sync>,
}

impl From<Vec<u8>> for Memory {
    fn from(mut bytes: Vec<u8>) -> Self {
        let (address, len) = (bytes.as_mut_ptr().expose_provenance(), bytes.len());
        Self { address, len, _owner: Arc::new(bytes) }
    }
}

#[pymethods]
impl Memory {
    #[staticmethod]
    fn of(span: Py<Span>) -> PyResult<Self> {
        let region = &span.get().0;
        if region.layout.is_some() || region.access != Access::Writable {
            return Err(PyValueError::new_err("the memory is not writable, or not in one piece"));
        }
        Ok(Self { address: region.address, len: region.bytes, _owner: Arc::new(span) })
    }

    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let Self { address, len, .. } = *this.get();
        let start = std::ptr::with_exposed_provenance_mut(address);
        // SAFETY: Python gives a view to fill in, which then holds this object and so the bytes.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, len as isize, 0, flags) }
        {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}
