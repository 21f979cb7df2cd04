//! Memory, and the object that keeps it alive.

use std::ops::Range;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::Element;

/// Elements in one piece, in row-major order.
pub struct Region {
    pub address: usize,
    pub bytes: usize,
    pub element: Element,
    pub is_writable: bool,
    /// The memory stays where it is while this lives.
    pub owner: Option<Py<PyAny>>,
}

impl Region {
    pub fn empty(element: Element) -> Self {
        Self { address: 0, bytes: 0, element, is_writable: true, owner: None }
    }

    pub fn at(address: usize, bytes: usize, element: Element) -> PyResult<Self> {
        if address == 0 && bytes > 0 {
            return Err(PyValueError::new_err("the tensor has no memory of its own"));
        }
        Ok(Self { address, bytes, ..Self::empty(element) })
    }

    pub fn clone_ref(&self, py: Python<'_>) -> Self {
        Self { owner: self.owner.as_ref().map(|owner| owner.clone_ref(py)), ..*self }
    }

    pub fn start(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    pub fn range(&self) -> Range<usize> {
        self.address..self.address.saturating_add(self.bytes)
    }

    /// How many of the library's elements it holds.
    pub fn parts(&self) -> usize {
        self.bytes / self.element.dtype.size()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let (one, other) = (self.range(), other.range());
        one.start.max(other.start) < one.end.min(other.end)
    }
}

pub fn strided() -> PyErr {
    PyValueError::new_err(
        "the array is not contiguous in row-major order. Pass a copy that is, such as \
         numpy.ascontiguousarray(array)",
    )
}
