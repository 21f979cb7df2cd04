//! An array's element, as a number of the library's.

use allfold::DType;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    Number,
    /// A pair of floats.
    Complex,
    /// Bytes, of a type that the library cannot compute in.
    Opaque,
    /// Of an array with masked elements, whose memory does not say which they are.
    Masked,
}

/// An element made of `parts` values of `dtype`.
#[pyclass(frozen, from_py_object, module = "allfold._native")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Element {
    pub dtype: DType,
    pub parts: usize,
    pub meaning: Meaning,
}

#[pymethods]
impl Element {
    /// From a name such as `bf16`, `complex64` or `torch.float32`.
    #[new]
    pub fn new(name: &str) -> PyResult<Self> {
        match name.trim().to_lowercase().rsplit('.').next() {
            Some("complex32") => Ok(Self::complex(DType::F16)),
            Some("complex64") => Ok(Self::complex(DType::F32)),
            Some("complex128") => Ok(Self::complex(DType::F64)),
            _ => name
                .parse()
                .map(Self::number)
                .map_err(|error| PyValueError::new_err(format!("{error}"))),
        }
    }

    #[staticmethod]
    pub fn opaque(size: std::num::NonZeroUsize) -> Self {
        Self { dtype: DType::U8, parts: size.get(), meaning: Meaning::Opaque }
    }

    fn masked(&self) -> Self {
        Self { meaning: Meaning::Masked, ..*self }
    }

    /// As in `f32`, `complex64` or `records of 12 bytes`.
    #[getter]
    pub fn name(&self) -> String {
        match self.meaning {
            Meaning::Number => self.dtype.to_string(),
            Meaning::Complex => format!("complex{}", 8 * self.size()),
            Meaning::Opaque => format!("records of {} bytes", self.size()),
            Meaning::Masked => "masked elements".into(),
        }
    }
}

impl Element {
    pub fn number(dtype: DType) -> Self {
        Self { dtype, parts: 1, meaning: Meaning::Number }
    }

    pub fn complex(dtype: DType) -> Self {
        Self { dtype, parts: 2, meaning: Meaning::Complex }
    }

    /// The member of `family` that has `size` bytes.
    pub fn sized(family: &[DType], size: usize) -> Option<DType> {
        family.iter().copied().find(|dtype| dtype.size() == size)
    }

    pub fn size(self) -> usize {
        self.parts * self.dtype.size()
    }

    /// Turns counts of elements into the library's.
    pub fn in_parts(self, counts: Option<Vec<usize>>) -> Option<Vec<usize>> {
        Some(counts?.into_iter().map(|count| count.saturating_mul(self.parts)).collect())
    }
}

pub const SIGNED: &[DType] = &[DType::I8, DType::I16, DType::I32, DType::I64];
pub const UNSIGNED: &[DType] = &[DType::U8, DType::U16, DType::U32, DType::U64];
pub const FLOATS: &[DType] = &[DType::F16, DType::F32, DType::F64];
