//! The datatypes that MPI defines.

use std::ffi::c_char;
use std::sync::{Arc, LazyLock};

use self::Element::{Complex, Logical, Number, Pair};
use self::Scalar::*;
use super::{Contents, Datatype, Layout};
use crate::constants::{COMBINER_NAMED, Handle, variable};
use crate::error::lock;

/// A format of number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scalar {
    I8,
    I16,
    I32,
    I64,
    I128,
    U8,
    U16,
    U32,
    U64,
    F16,
    BF16,
    F32,
    F64,
    /// The x87's 80 bits, in 16 bytes.
    F80,
    F128,
}

impl Scalar {
    pub fn size(self) -> usize {
        match self {
            I8 | U8 => 1,
            I16 | U16 | F16 | BF16 => 2,
            I32 | U32 | F32 => 4,
            I64 | U64 | F64 => 8,
            I128 | F80 | F128 => 16,
        }
    }

    pub fn is_signed_integer(self) -> bool {
        matches!(self, I8 | I16 | I32 | I64 | I128)
    }
}

/// What a predefined datatype holds, which decides the operations that it has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Element {
    Number(Scalar),
    Logical(Scalar),
    Complex(Scalar),
    /// A value and its index.
    Pair(Scalar, Scalar),
}

pub const BYTE: Handle = 0x4c00_010d;

const CHAR: Scalar = if c_char::MIN == 0 { U8 } else { I8 };
const LONG_DOUBLE: Scalar = if cfg!(target_arch = "x86_64") { F80 } else { F128 };

struct Entry {
    name: &'static str,
    handle: Handle,
    element: Element,
    /// The bytes of its first number in the format `external32`, if they are fewer than in memory.
    external: Option<usize>,
}

macro_rules! datatypes {
    ($($prefix:literal { $($name:literal $(| $alias:literal)? = $handle:tt: $element:expr $(, external $external:literal)?;)* })*) => {
        const ENTRIES: &[Entry] = &[$($(Entry {
            name: concat!($prefix, "_", $name),
            handle: $handle,
            element: $element,
            external: [$($external)?].first().copied(),
        },)*)*];
        $($(
            variable!(concat!($prefix, "ABI_", $name), usize, $handle as Handle as usize);
            $(variable!(concat!("MPIABI_", $alias), usize, $handle as Handle as usize);)?
        )*)*
    };
}

datatypes! {
    "MPI" {
        "CHAR" = 0x4c00_0101: Number(CHAR);
        "SIGNED_CHAR" = 0x4c00_0118: Number(I8);
        "UNSIGNED_CHAR" = 0x4c00_0102: Number(U8);
        "WCHAR" = 0x4c00_040e: Number(U32), external 2;
        "SHORT" = 0x4c00_0203: Number(I16);
        "UNSIGNED_SHORT" = 0x4c00_0204: Number(U16);
        "INT" = 0x4c00_0405: Number(I32);
        "UNSIGNED" = 0x4c00_0406: Number(U32);
        "LONG" = 0x4c00_0807: Number(I64), external 4;
        "UNSIGNED_LONG" = 0x4c00_0808: Number(U64), external 4;
        "LONG_LONG_INT" | "LONG_LONG" = 0x4c00_0809: Number(I64);
        "UNSIGNED_LONG_LONG" = 0x4c00_0819: Number(U64);
        "FLOAT" = 0x4c00_040a: Number(F32);
        "DOUBLE" = 0x4c00_080b: Number(F64);
        "LONG_DOUBLE" = 0x4c00_100c: Number(LONG_DOUBLE);
        "BYTE" = BYTE: Number(U8);
        "PACKED" = 0x4c00_010f: Number(U8);
        "AINT" = 0x4c00_0843: Number(I64);
        "OFFSET" = 0x4c00_0844: Number(I64);
        "COUNT" = 0x4c00_0845: Number(I64);
        "INT8_T" = 0x4c00_0137: Number(I8);
        "INT16_T" = 0x4c00_0238: Number(I16);
        "INT32_T" = 0x4c00_0439: Number(I32);
        "INT64_T" = 0x4c00_083a: Number(I64);
        "UINT8_T" = 0x4c00_013b: Number(U8);
        "UINT16_T" = 0x4c00_023c: Number(U16);
        "UINT32_T" = 0x4c00_043d: Number(U32);
        "UINT64_T" = 0x4c00_083e: Number(U64);
        "C_BOOL" = 0x4c00_013f: Logical(U8);
        "C_COMPLEX" | "C_FLOAT_COMPLEX" = 0x4c00_0840: Complex(F32);
        "C_DOUBLE_COMPLEX" = 0x4c00_1041: Complex(F64);
        "C_LONG_DOUBLE_COMPLEX" = 0x4c00_2042: Complex(LONG_DOUBLE);
        "CXX_BOOL" = 0x4c00_0133: Logical(U8);
        "CXX_FLOAT_COMPLEX" = 0x4c00_0834: Complex(F32);
        "CXX_DOUBLE_COMPLEX" = 0x4c00_1035: Complex(F64);
        "CXX_LONG_DOUBLE_COMPLEX" = 0x4c00_2036: Complex(LONG_DOUBLE);

        "FLOAT_INT" = 0x8c00_0000: Pair(F32, I32);
        "DOUBLE_INT" = 0x8c00_0001: Pair(F64, I32);
        "LONG_INT" = 0x8c00_0002: Pair(I64, I32), external 4;
        "SHORT_INT" = 0x8c00_0003: Pair(I16, I32);
        "LONG_DOUBLE_INT" = 0x8c00_0004: Pair(LONG_DOUBLE, I32);
        "2INT" = 0x4c00_0816: Pair(I32, I32);
        "2INTEGER" = 0x4c00_0820: Pair(I32, I32);
        "2REAL" = 0x4c00_0821: Pair(F32, F32);
        "2DOUBLE_PRECISION" = 0x4c00_1023: Pair(F64, F64);

        "CHARACTER" = 0x4c00_011a: Number(CHAR);
        "INTEGER" = 0x4c00_041b: Number(I32);
        "REAL" = 0x4c00_041c: Number(F32);
        "DOUBLE_PRECISION" = 0x4c00_081f: Number(F64);
        "LOGICAL" = 0x4c00_041d: Logical(I32);
        "COMPLEX" = 0x4c00_081e: Complex(F32);
        "DOUBLE_COMPLEX" = 0x4c00_1022: Complex(F64);
        "INTEGER1" = 0x4c00_012d: Number(I8);
        "INTEGER2" = 0x4c00_022f: Number(I16);
        "INTEGER4" = 0x4c00_0430: Number(I32);
        "INTEGER8" = 0x4c00_0831: Number(I64);
        "INTEGER16" = 0x4c00_1032: Number(I128);
        "REAL2" = 0x4c00_0226: Number(F16);
        "REAL4" = 0x4c00_0427: Number(F32);
        "REAL8" = 0x4c00_0829: Number(F64);
        "REAL16" = 0x4c00_102b: Number(F128);
        "COMPLEX4" = 0x4c00_042e: Complex(F16);
        "COMPLEX8" = 0x4c00_0828: Complex(F32);
        "COMPLEX16" = 0x4c00_102a: Complex(F64);
        "COMPLEX32" = 0x4c00_202c: Complex(F128);
        "LOGICAL1" = 0x4c00_0147: Logical(I8);
        "LOGICAL2" = 0x4c00_0248: Logical(I16);
        "LOGICAL4" = 0x4c00_0449: Logical(I32);
        "LOGICAL8" = 0x4c00_084a: Logical(I64);
        "LOGICAL16" = 0x4c00_104b: Logical(I128);
    }
    "MPIX" {
        "C_FLOAT16" = 0x4c00_0246: Number(F16);
        "BFLOAT16" = 0x4c00_024c: Number(BF16);
    }
}

/// The low seven bits and the top one tell the handles apart.
fn index(handle: Handle) -> usize {
    (handle & 0x7f | handle >> 31 << 7) as usize
}

static DATATYPES: LazyLock<Vec<Option<(Handle, Datatype)>>> = LazyLock::new(|| {
    let mut datatypes: Vec<_> = (0..256).map(|_| None).collect();
    for &Entry { name, handle, element, external } in ENTRIES {
        let layout = match element {
            Pair(value, index) => {
                let (value, index) =
                    (Layout::basic(Number(value), external), Layout::basic(Number(index), None));
                Layout::pair(element, Arc::new(value), Arc::new(index))
            }
            _ => Layout::basic(element, external),
        };
        let datatype = Datatype::new(layout, Contents::new(COMBINER_NAMED, &[], &[], &[]));
        *lock(&datatype.name) = name.into();
        datatypes[index(handle)] = Some((handle, datatype));
    }
    datatypes
});

#[inline(always)]
pub(super) fn find(handle: Handle) -> Option<&'static Datatype> {
    let (found, datatype) = DATATYPES[index(handle)].as_ref()?;
    (*found == handle).then_some(datatype)
}

/// The handle of the datatype called `name`, such as `MPI_REAL8`.
pub fn named(name: &str) -> Option<Handle> {
    ENTRIES.iter().find(|entry| entry.name == name).map(|entry| entry.handle)
}
