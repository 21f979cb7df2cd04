//! Memory, and the object that keeps it alive.

use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::Element;
use super::layout::{Layout, Quirks};

/// Whether a call's result can go to an array, and if not, why.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Writable,
    ReadOnly,
    /// The memory may be only a copy of the user's values, so a result would be lost in it.
    Copy,
}

impl Access {
    pub fn new(is_writable: bool) -> Self {
        if is_writable { Self::Writable } else { Self::ReadOnly }
    }

    #[inline]
    pub fn check_writable(self) -> PyResult<()> {
        Err(PyValueError::new_err(match self {
            Self::Writable => return Ok(()),
            Self::ReadOnly => {
                "the array is read-only, and the call puts its result there. Keep a writable array, \
                 such as result = numpy.array(array), and pass that"
            }
            Self::Copy => {
                "the call puts its result in an array, and would get only a copy of this value. Keep \
                 an ordinary array, such as result = numpy.array(value) or tensor.clone(), and pass \
                 that. To move a number or another object, use a call such as broadcast_object"
            }
        }))
    }
}

/// An array's elements.
pub struct Region {
    /// Where the first lies.
    pub address: usize,
    /// The length of them all, without any gaps.
    pub bytes: usize,
    pub element: Element,
    /// `None` if they are in one piece, in row-major order and this machine's byte order.
    pub layout: Option<Arc<Layout>>,
    pub access: Access,
    /// The memory stays where it is while this lives.
    pub owner: Option<Py<PyAny>>,
}

impl Region {
    pub fn empty(element: Element) -> Self {
        Self { address: 0, bytes: 0, element, layout: None, access: Access::Writable, owner: None }
    }

    pub fn at(address: usize, bytes: usize, element: Element) -> PyResult<Self> {
        if address == 0 && bytes > 0 {
            return Err(PyValueError::new_err("the tensor has no memory of its own"));
        }
        Ok(Self { address, bytes, ..Self::empty(element) })
    }

    /// From each axis's extent and stride in bytes.
    pub fn strided(
        address: usize,
        element: Element,
        axes: impl DoubleEndedIterator<Item = (usize, isize)> + Clone,
        quirks: Quirks,
    ) -> PyResult<Self> {
        let bytes = axes.clone().fold(element.size(), |bytes, axis| bytes.saturating_mul(axis.0));
        if bytes > isize::MAX as usize {
            return Err(PyValueError::new_err("the array has more elements than memory can hold"));
        }
        let layout = Layout::new(element.size(), axes, quirks).map(Arc::new);
        Ok(Self { layout, ..Self::at(address, bytes, element)? })
    }

    pub fn clone_ref(&self, py: Python<'_>) -> Self {
        let owner = self.owner.as_ref().map(|owner| owner.clone_ref(py));
        Self { owner, layout: self.layout.clone(), ..*self }
    }

    pub fn start(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    /// Whether the library can work on the memory as it is.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.layout.is_none() && self.address & (self.element.dtype.size() - 1) == 0
    }

    /// Whether both are plain, and share memory. The library never sees the memory of any other region.
    pub fn overlaps(&self, other: &Self) -> bool {
        let end = |region: &Self| region.address.saturating_add(region.bytes);
        self.address.max(other.address) < end(self).min(end(other))
            && self.is_plain()
            && other.is_plain()
    }
}
