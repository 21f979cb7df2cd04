//! Arrays that support DLPack, with or without its version header.

use std::ffi::c_void;

use allfold::DType;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};

use super::element::{Element, FLOATS, SIGNED, UNSIGNED};
use super::layout::Quirks;
use super::region::{Access, Region};

const MAJOR_VERSION: u32 = 1;
/// Ordinary memory, and memory that CUDA or ROCm has pinned.
const HOST_DEVICES: [i32; 3] = [1, 3, 11];
const READ_ONLY_FLAG: u64 = 0b01;
const COPIED_FLAG: u64 = 0b10;

/// `DLTensor`, which is also how a `DLManagedTensor` begins.
#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    dimensions: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    manager: [*mut c_void; 2],
    flags: u64,
    tensor: Tensor,
}

pub fn borrow_region(object: &Bound<'_, PyAny>) -> PyResult<Region> {
    // The capsule is never marked as used, so it frees the tensor when it dies.
    let capsule = export(object)?.cast_into::<PyCapsule>()?;
    // SAFETY: a capsule's name guarantees the layout, and every version starts with its number.
    let (tensor, flags) = unsafe {
        match capsule.pointer_checked(Some(c"dltensor_versioned")) {
            Ok(pointer) if pointer.cast::<u32>().read() != MAJOR_VERSION => {
                return Err(PyValueError::new_err("the array has an unknown version of DLPack"));
            }
            Ok(pointer) => {
                let versioned = pointer.cast::<Versioned>().as_ref();
                (&versioned.tensor, versioned.flags)
            }
            Err(_) => (capsule.pointer_checked(Some(c"dltensor"))?.cast::<Tensor>().as_ref(), 0),
        }
    };
    if !HOST_DEVICES.contains(&tensor.device_type) {
        return Err(PyValueError::new_err("the array is not in the CPU's memory"));
    }
    let element = tensor.element().ok_or_else(|| {
        let Tensor { code, bits, lanes, .. } = tensor;
        PyValueError::new_err(format!(
            "allfold does not know the array's dtype: DLPack code {code}, {lanes} x {bits} bits"
        ))
    })?;
    let address = tensor.data.expose_provenance() + tensor.byte_offset as usize;
    let region =
        Region::strided(address, element, tensor.axes(element).into_iter(), Quirks::default())?;
    let owner = Some(capsule.into_any().unbind());
    let access = match flags & COPIED_FLAG {
        0 => Access::new(flags & READ_ONLY_FLAG == 0),
        _ => Access::Copy,
    };
    Ok(Region { access, owner, ..region })
}

fn export<'py>(object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let keywords = PyDict::new(object.py());
    keywords.set_item("max_version", (MAJOR_VERSION, 1))?;
    match object.call_method("__dlpack__", (), Some(&keywords)) {
        // This is how the standard says to find a producer from before versions.
        Err(error) if error.is_instance_of::<PyTypeError>(object.py()) => {
            object.call_method0("__dlpack__")
        }
        capsule => capsule,
    }
}

impl Tensor {
    fn element(&self) -> Option<Element> {
        if self.lanes != 1 || !self.bits.is_multiple_of(8) {
            return None;
        }
        let size = usize::from(self.bits / 8);
        let family = match self.code {
            0 => SIGNED,
            1 => UNSIGNED,
            2 => FLOATS,
            4 => &[DType::BF16],
            5 => return Element::sized(FLOATS, size / 2).map(Element::complex),
            6 => &[DType::Bool],
            10 => &[DType::F8E4M3],
            12 => &[DType::F8E5M2],
            _ => return None,
        };
        Element::sized(family, size).map(Element::number)
    }

    /// Each axis's extent, and its stride in bytes.
    fn axes(&self, element: Element) -> Vec<(usize, isize)> {
        let mut row_major = 1i64;
        let axis = |axis| {
            // SAFETY: the shape, and the strides unless they are null, have an entry for each axis.
            let (extent, stride) = unsafe {
                let stride =
                    if self.strides.is_null() { row_major } else { *self.strides.add(axis) };
                (*self.shape.add(axis), stride)
            };
            row_major = row_major.saturating_mul(extent);
            (extent as usize, (stride as isize).saturating_mul(element.size() as isize))
        };
        let mut axes: Vec<_> = (0..self.dimensions.max(0) as usize).rev().map(axis).collect();
        axes.reverse();
        axes
    }
}
