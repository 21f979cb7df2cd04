//! Arrays that speak the buffer protocol.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use allfold::DType;
use pyo3::exceptions::PyValueError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;

use super::element::{Element, FLOATS, SIGNED, UNSIGNED};
use super::region::{Region, strided};

pub fn is_exported_by(object: &Bound<'_, PyAny>) -> bool {
    // SAFETY: it is a live object, and we are attached.
    unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) != 0 }
}

pub fn borrow_region(object: &Bound<'_, PyAny>) -> PyResult<Region> {
    // Nobody else has this view, so nobody can release it, and the array cannot move until it dies.
    let view = PyMemoryView::from(object)?;
    let mut buffer = MaybeUninit::uninit();
    // SAFETY: a call that succeeds fills in the buffer, with a format since we ask for one. What it
    // points to belongs to `view`, and so outlives the buffer's release.
    let (buffer, is_contiguous, format) = unsafe {
        if ffi::PyObject_GetBuffer(view.as_ptr(), buffer.as_mut_ptr(), ffi::PyBUF_FULL_RO) != 0 {
            return Err(PyErr::fetch(object.py()));
        }
        let is_contiguous = ffi::PyBuffer_IsContiguous(buffer.as_ptr(), b'C' as c_char) != 0;
        ffi::PyBuffer_Release(buffer.as_mut_ptr());
        let buffer = buffer.assume_init();
        (buffer, is_contiguous, CStr::from_ptr(buffer.format))
    };
    if !is_contiguous {
        return Err(strided());
    }
    let element = element(format.to_bytes(), buffer.itemsize as usize).ok_or_else(|| {
        PyValueError::new_err(format!(
            "the array's elements, of format {format:?}, are not numbers of a type that allfold \
             knows, in this machine's byte order"
        ))
    })?;
    Ok(Region {
        address: buffer.buf.expose_provenance(),
        bytes: buffer.len as usize,
        element,
        is_writable: buffer.readonly == 0,
        owner: Some(view.into_any().unbind()),
    })
}

/// Reads a format of the `struct` module.
fn element(format: &[u8], size: usize) -> Option<Element> {
    let native: &[u8] = if cfg!(target_endian = "little") { b"@=<" } else { b"@=>!" };
    let code = match format {
        [order, code @ ..] if native.contains(order) => code,
        code => code,
    };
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
