//! Arrays that speak the buffer protocol.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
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
    // Nobody else has this view, so nobody can release it, and the array cannot move until it dies.
    let view = PyMemoryView::from(object)?;
    let mut buffer = MaybeUninit::uninit();
    // SAFETY: a call that succeeds fills in the buffer, with a format since we ask for one. What it
    // points to belongs to `view`, and so outlives the buffer's release.
    let (buffer, is_contiguous, format) = unsafe {
        if ffi::PyObject_GetBuffer(view.as_ptr(), buffer.as_mut_ptr(), ffi::PyBUF_RECORDS_RO) != 0 {
            return Err(PyErr::fetch(object.py()));
        }
        let is_contiguous = ffi::PyBuffer_IsContiguous(buffer.as_ptr(), b'C' as c_char) != 0;
        ffi::PyBuffer_Release(buffer.as_mut_ptr());
        let buffer = buffer.assume_init();
        (buffer, is_contiguous, CStr::from_ptr(buffer.format).to_bytes())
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
        // SAFETY: a view that was asked for strides has them, and an extent, for each axis.
        let axis = |at| unsafe { (*buffer.shape.add(at) as usize, *buffer.strides.add(at)) };
        let part = element.dtype.size();
        let swaps = (0..size).step_by(part).map(|start| (start, part));
        let swaps = swaps.filter(|_| is_swapped && part > 1).collect();
        let quirks = Quirks { swaps, ..Quirks::default() };
        Region::strided(address, element, (0..buffer.ndim as usize).map(axis), quirks)?
    };
    Ok(Region {
        access: Access::new(buffer.readonly == 0),
        owner: Some(view.into_any().unbind()),
        ..region
    })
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
