//! Memory, and the object that keeps it alive.

use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::Element;
use super::layout::Layout;

/// An array's elements.
pub struct Region {
    /// Where the first lies.
    pub address: usize,
    /// The length of them all, without any gaps.
    pub bytes: usize,
    pub element: Element,
    /// `None` if they are in one piece, in row-major order and this machine's byte order.
    pub layout: Option<Arc<Layout>>,
    pub is_writable: bool,
    /// The memory stays where it is while this lives.
    pub owner: Option<Py<PyAny>>,
}

impl Region {
    pub fn empty(element: Element) -> Self {
        Self { address: 0, bytes: 0, element, layout: None, is_writable: true, owner: None }
    }

    pub fn at(address: usize, bytes: usize, element: Element) -> PyResult<Self> {
        if address == 0 && bytes > 0 {
            return Err(PyValueError::new_err("the tensor has no memory of its own"));
        }
        Ok(Self { address, bytes, ..Self::empty(element) })
    }

    /// From each axis's extent and stride in bytes, and the swaps of a [`Layout`].
    pub fn strided(
        address: usize,
        element: Element,
        axes: impl DoubleEndedIterator<Item = (usize, isize)> + Clone,
        swaps: Vec<(usize, usize)>,
    ) -> PyResult<Self> {
        let bytes = axes.clone().fold(element.size(), |bytes, axis| bytes.saturating_mul(axis.0));
        if bytes > isize::MAX as usize {
            return Err(PyValueError::new_err("the array has more elements than memory can hold"));
        }
        let layout = Layout::new(element.size(), axes, swaps).map(Arc::new);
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
