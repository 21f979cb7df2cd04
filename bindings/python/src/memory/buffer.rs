//! Arrays that support the buffer protocol.

use std::ffi::{CStr, c_char};
use std::num::NonZeroUsize;

use allfold::DType;
use pyo3::exceptions::PyValueError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;

use super::element::{Element, FLOATS, SIGNED, UNSIGNED};
use super::layout::Quirks;
use super::region::{Access, Region};

#[inline]
pub fn is_exported_by(object: &Bound<'_, PyAny>) -> bool {
    // SAFETY: it is a live object, and we are attached.
    unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) != 0 }
}

#[inline]
pub fn borrow_region(object: &Bound<'_, PyAny>) -> PyResult<Region> {
    // SAFETY: it is a live object's type, and any type can be asked for this slot.
    let release = unsafe { ffi::PyType_GetSlot(object.get_type_ptr(), ffi::Py_bf_releasebuffer) };
    // A NumPy array needs no release, so it needs no view, which would cost a tenth of a small call.
    if release.is_null()
        && let Some(region) = read_buffer(object)?
    {
        return Ok(region);
    }
    // Nobody else has this view, so nobody can release it, and the array cannot move until it dies.
    let view = PyMemoryView::from(object)?;
    Ok(read_buffer(&view)?.expect("a view's buffer is complete"))
}

/// For an `owner` whose buffer lasts as long as it does. `None` if the buffer is another object's, or
/// leaves out what only a view would fill in, as those of ctypes do.
#[inline]
fn read_buffer(owner: &Bound<'_, PyAny>) -> PyResult<Option<Region>> {
    let mut buffer = ffi::Py_buffer::new();
    // SAFETY: a call that succeeds fills in the buffer. What it points to belongs to `owner`, or is
    // in the buffer itself, and so outlives the release.
    let (is_contiguous, format) = unsafe {
        if ffi::PyObject_GetBuffer(owner.as_ptr(), &mut buffer, ffi::PyBUF_RECORDS_RO) != 0 {
            return Err(PyErr::fetch(owner.py()));
        }
        let has_axes = buffer.ndim == 0 || !(buffer.shape.is_null() || buffer.strides.is_null());
        let is_complete = buffer.obj == owner.as_ptr() && has_axes && !buffer.format.is_null();
        ffi::PyBuffer_Release(&mut buffer);
        if !is_complete {
            return Ok(None);
        }
        let is_contiguous = ffi::PyBuffer_IsContiguous(&buffer, b'C' as c_char) != 0;
        (is_contiguous, CStr::from_ptr(buffer.format).to_bytes())
    };
    let (code, is_swapped) = match format {
        [b'@' | b'=', code @ ..] => (code, false),
        [order @ (b'<' | b'>' | b'!'), code @ ..] => {
            (code, (*order == b'<') != cfg!(target_endian = "little"))
        }
        code => (code, false),
    };
    let size = buffer.itemsize as usize;
    let element = number(code, size).map_or_else(|| other(format, size), Ok)?;
    let address = buffer.buf.expose_provenance();
    let region = if is_contiguous && !is_swapped {
        Region::at(address, buffer.len as usize, element)?
    } else {
        // SAFETY: a complete buffer has an extent and a stride for each axis.
        let axis = |at| unsafe { (*buffer.shape.add(at) as usize, *buffer.strides.add(at)) };
        let part = element.dtype.size();
        let swaps = (0..size).step_by(part).map(|start| (start, part));
        let swaps = swaps.filter(|_| is_swapped && part > 1).collect();
        let quirks = Quirks { swaps, ..Quirks::default() };
        Region::strided(address, element, (0..buffer.ndim as usize).map(axis), quirks)?
    };
    let (access, owner) = (Access::new(buffer.readonly == 0), Some(owner.clone().unbind()));
    Ok(Some(Region { access, owner, ..region }))
}

/// Reads a code of the `struct` module.
#[inline]
fn number(code: &[u8], size: usize) -> Option<Element> {
    let family = match code {
        b"b" | b"h" | b"i" | b"l" | b"q" | b"n" => SIGNED,
        b"B" | b"H" | b"I" | b"L" | b"Q" | b"N" | b"c" => UNSIGNED,
        b"e" | b"f" | b"d" => FLOATS,
        b"?" => &[DType::Bool],
        b"Zf" | b"Zd" | b"F" | b"D" => {
            return Element::sized(FLOATS, size / 2).map(Element::complex);
        }
        _ => return None,
    };
    Element::sized(family, size).map(Element::number)
}

/// A record or text, which can be moved unless it refers to Python's objects.
#[cold]
fn other(format: &[u8], size: usize) -> PyResult<Element> {
    // The names of a record's fields stand between colons.
    let mut codes = format.split(|&byte| byte == b':').step_by(2).flatten();
    match NonZeroUsize::new(size) {
        Some(size) if !codes.any(|&code| code == b'O') => Ok(Element::opaque(size)),
        _ => Err(PyValueError::new_err(format!(
            "the array's elements, of format {:?}, are not numbers or other plain data",
            String::from_utf8_lossy(format)
        ))),
    }
}
