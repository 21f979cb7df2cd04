//! The memory of Python's arrays, borrowed for a call.
//!
//! Python cannot stop its threads from touching an array in the meantime. As with any extension that
//! lets go of the GIL, they then get unspecified values.

mod buffer;
mod dlpack;
mod element;
mod region;

use std::ops::Deref;

use allfold::{Tensor, TensorMut};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;

pub use self::element::{Element, Meaning};
use self::region::Region;

/// Memory that the caller describes, and promises that `owner` keeps alive.
#[pyclass(frozen, module = "allfold._native")]
pub struct Span(Region);

#[pymethods]
impl Span {
    #[new]
    fn new(address: usize, bytes: usize, element: Element, owner: Py<PyAny>) -> PyResult<Self> {
        Ok(Self(Region { owner: Some(owner), ..Region::at(address, bytes, element)? }))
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

fn borrow_region(object: &Bound<'_, PyAny>) -> PyResult<Region> {
    let py = object.py();
    if let Ok(span) = object.cast_exact::<Span>() {
        Ok(span.get().0.clone_ref(py))
    } else if let Ok(view) = object.cast_exact::<View>() {
        Ok(view.get().0.clone_ref(py))
    } else if buffer::is_exported_by(object) {
        buffer::borrow_region(object)
    } else if object.hasattr(intern!(py, "__dlpack__"))? {
        dlpack::borrow_region(object)
    } else {
        let name = object.get_type().name()?;
        Err(PyTypeError::new_err(format!(
            "expected an array with the buffer protocol or DLPack, not {name}"
        )))
    }
}

/// An array that a call reads.
pub struct Input {
    region: Region,
    /// What the call reads instead, in words so that it is aligned for any dtype.
    copy: Option<Vec<u64>>,
}

impl Input {
    pub fn empty(element: Element) -> Self {
        Self { region: Region::empty(element), copy: None }
    }

    /// This input, or a copy of it if writing `output` would change it.
    pub fn apart_from(mut self, output: &Output) -> Self {
        if self.overlaps(output) {
            let mut copy = vec![0u64; self.bytes.div_ceil(size_of::<u64>())];
            // SAFETY: the region is readable, and the copy is new and at least as long.
            unsafe { self.start().copy_to_nonoverlapping(copy.as_mut_ptr().cast(), self.bytes) };
            self.copy = Some(copy);
        }
        self
    }

    /// Whether it is exactly the `index`th of `count` equal blocks of `output`.
    pub fn is_block_of(&self, output: &Output, index: usize, count: usize) -> bool {
        self.element == output.element
            && self.bytes.checked_mul(count) == Some(output.bytes)
            && self.address == output.address + index * self.bytes
    }

    pub fn to_vec(&self) -> Vec<u8> {
        if self.bytes == 0 {
            return Vec::new();
        }
        // SAFETY: the region is readable while we hold its owner.
        unsafe { std::slice::from_raw_parts(self.start(), self.bytes) }.to_vec()
    }
}

impl FromPyObject<'_, '_> for Input {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self { region: borrow_region(&object)?, copy: None })
    }
}

impl Deref for Input {
    type Target = Region;

    fn deref(&self) -> &Region {
        &self.region
    }
}

impl<'a> From<&'a Input> for Tensor<'a> {
    fn from(input: &'a Input) -> Self {
        let start =
            input.copy.as_ref().map_or(input.start().cast_const(), |copy| copy.as_ptr().cast());
        // SAFETY: the input holds the memory's owner or the copy, and the call's output is elsewhere.
        unsafe { Self::from_raw_parts(start, input.parts(), input.element.dtype) }
    }
}

/// An array that a call writes.
pub struct Output(Region);

impl Output {
    pub fn empty(element: Element) -> Self {
        Self(Region::empty(element))
    }

    /// Memory that the caller keeps alive for as long as this.
    pub fn at(address: usize, bytes: usize, element: Element) -> PyResult<Self> {
        Region::at(address, bytes, element).map(Self)
    }
}

impl FromPyObject<'_, '_> for Output {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let region = borrow_region(&object)?;
        if !region.is_writable {
            return Err(PyValueError::new_err("the array is read-only, and the call writes to it"));
        }
        Ok(Self(region))
    }
}

impl Deref for Output {
    type Target = Region;

    fn deref(&self) -> &Region {
        &self.0
    }
}

impl<'a> From<&'a mut Output> for TensorMut<'a> {
    fn from(output: &'a mut Output) -> Self {
        // SAFETY: the output holds the owner of writable memory, which no other buffer of its call overlaps.
        unsafe { Self::from_raw_parts(output.start(), output.parts(), output.element.dtype) }
    }
}

pub fn check_disjoint(outputs: &[Output]) -> PyResult<()> {
    let mut sorted: Vec<_> = outputs.iter().enumerate().filter(|(_, it)| it.bytes > 0).collect();
    sorted.sort_by_key(|(_, output)| output.address);
    match sorted.windows(2).find(|pair| pair[0].1.overlaps(pair[1].1)) {
        Some([(one, _), (other, _)]) => {
            Err(PyValueError::new_err(format!("arrays {one} and {other} share memory")))
        }
        _ => Ok(()),
    }
}
