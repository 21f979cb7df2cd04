//! The element types. One table generates all that depends on the list of them.

mod fp8;
pub(crate) mod small_float;
#[cfg(test)]
mod tests;

use std::fmt;
use std::str::FromStr;

pub use fp8::{F8E4M3, F8E5M2};
pub use half::{bf16, f16};

use crate::Error;

/// Calls the macro `$callback` with `$arguments` and the table. A row is a variant, its code on
/// the wire (which never changes), its type, its kind, and its name followed by its aliases.
#[doc(hidden)]
#[macro_export]
macro_rules! __dtype_table {
    ($($callback:ident)::+ { $($arguments:tt)* }) => {
        $($callback)::+! {
            { $($arguments)* }
            F32    = 1,  f32,            float,   ["f32", "fp32", "float32", "float", "single"];
            F64    = 2,  f64,            float,   ["f64", "fp64", "float64", "double"];
            F16    = 3,  $crate::f16,    small,   ["f16", "fp16", "float16", "half"];
            BF16   = 4,  $crate::bf16,   small,   ["bf16", "bfloat16"];
            I8     = 5,  i8,             integer, ["i8", "int8"];
            I16    = 6,  i16,            integer, ["i16", "int16", "short"];
            I32    = 7,  i32,            integer, ["i32", "int32", "int"];
            I64    = 8,  i64,            integer, ["i64", "int64", "long"];
            U8     = 9,  u8,             integer, ["u8", "uint8", "byte"];
            U16    = 10, u16,            integer, ["u16", "uint16"];
            U32    = 11, u32,            integer, ["u32", "uint32"];
            U64    = 12, u64,            integer, ["u64", "uint64"];
            Bool   = 13, bool,           boolean, ["bool", "boolean"];
            F8E4M3 = 14, $crate::F8E4M3, small,
                ["f8e4m3", "fp8e4m3", "float8e4m3", "e4m3", "f8e4m3fn", "fp8e4m3fn", "float8e4m3fn", "e4m3fn"];
            F8E5M2 = 15, $crate::F8E5M2, small,   ["f8e5m2", "fp8e5m2", "float8e5m2", "e5m2"];
        }
    };
}

/// Evaluates an expression with a name bound to the [`Element`] type of a run-time [`DType`].
///
/// The expression is compiled once for each dtype, those of later versions included. So it should
/// ask no more of the type than [`Element`] gives.
///
/// ```
/// use allfold::{DType, Element, with_dtype};
///
/// let dtype: DType = "bfloat16".parse()?;
/// let stored = with_dtype!(dtype, T => T::from_f64(257.0).to_f64());
/// assert_eq!(stored, 256.0);
/// # Ok::<(), allfold::Error>(())
/// ```
#[macro_export]
macro_rules! with_dtype {
    ($dtype:expr, $alias:ident => $body:expr $(,)?) => {
        $crate::__dtype_table!($crate::__match_dtype { $dtype, $alias, $body })
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __match_dtype {
    (
        { $dtype:expr, $alias:ident, $body:expr }
        $($variant:ident = $code:literal, $type:ty, $kind:ident, $names:tt;)*
    ) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $alias = $type;
                $body
            })*
            #[allow(unreachable_patterns)]
            _ => ::core::unreachable!(),
        }
    };
}

/// What an element's kind decides.
macro_rules! kind {
    (float is_float) => {
        true
    };
    (small is_float) => {
        true
    };
    ($other:ident is_float) => {
        false
    };

    (small from_f64 $value:ident) => {
        Self::from_f32($value as f32)
    };
    (boolean from_f64 $value:ident) => {
        $value != 0.0
    };
    ($other:ident from_f64 $value:ident) => {
        $value as Self
    };

    (small to_f64 $value:ident) => {
        $value.to_f32().into()
    };
    (boolean to_f64 $value:ident) => {
        $value.into()
    };
    ($other:ident to_f64 $value:ident) => {
        $value as f64
    };
}

macro_rules! define_dtypes {
    ({} $($variant:ident = $code:literal, $type:ty, $kind:ident, [$name:literal $(, $alias:literal)*];)*) => {
        /// The type of a tensor's elements.
        ///
        /// It parses from its name or a usual alias in any case: `f32`, `FP32`, `torch.float32`.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl DType {
            /// Every dtype.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The short name, as in `bf16`.
            pub const fn name(self) -> &'static str {
                self.spellings()[0]
            }

            /// Whether this is a floating-point type.
            #[inline]
            pub const fn is_float(self) -> bool {
                match self {
                    $(Self::$variant => kind!($kind is_float),)*
                }
            }

            /// What stands for this dtype on the wire. Never 0.
            #[inline]
            pub(crate) const fn code(self) -> u8 {
                match self {
                    $(Self::$variant => $code,)*
                }
            }

            const fn spellings(self) -> &'static [&'static str] {
                match self {
                    $(Self::$variant => &[$name $(, $alias)*],)*
                }
            }
        }

        $(
            impl sealed::Sealed for $type {}

            impl Element for $type {
                const DTYPE: DType = DType::$variant;

                #[inline]
                fn from_f64(value: f64) -> Self {
                    kind!($kind from_f64 value)
                }

                #[inline]
                fn to_f64(self) -> f64 {
                    kind!($kind to_f64 self)
                }
            }
        )*
    };
}

__dtype_table!(define_dtypes {});

/// `usize` and `isize` have the dtype of the integer that is as wide.
macro_rules! pointer_sized {
    ($($type:ty => $narrow:ident or $wide:ident,)*) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DTYPE: DType = if Self::BITS == 32 { DType::$narrow } else { DType::$wide };

            fn from_f64(value: f64) -> Self {
                value as Self
            }

            fn to_f64(self) -> f64 {
                self as f64
            }
        }
    )*};
}

pointer_sized! {
    usize => U32 or U64,
    isize => I32 or I64,
}

impl DType {
    /// The size of one element in bytes.
    #[inline]
    pub const fn size(self) -> usize {
        with_dtype!(self, T => size_of::<T>())
    }

    #[inline]
    pub(crate) const fn alignment(self) -> usize {
        with_dtype!(self, T => align_of::<T>())
    }

    pub(crate) fn from_code(code: u8) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.code() == code)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse_name("dtype", text, Self::ALL, Self::spellings)
    }
}

/// Finds the choice that `text` names, whatever its case, its separators and its qualifier (as in
/// `torch.float32` or `ReduceOp.SUM`). The error lists each choice's first spelling.
pub(crate) fn parse_name<T: Copy>(
    setting: &str,
    text: &str,
    choices: &[T],
    spellings: fn(T) -> &'static [&'static str],
) -> Result<T, Error> {
    let word = text.trim().to_ascii_lowercase().replace(['_', '-', ' '], "");
    let word = word.trim_start_matches("torch.").trim_start_matches("reduceop.");
    choices.iter().copied().find(|&choice| spellings(choice).contains(&word)).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&choice| spellings(choice)[0]).collect();
        let expected = format!("one of {}", names.join(", "));
        Error::Setting { name: setting.into(), value: text.into(), expected }
    })
}

/// A type that tensors hold. Only allfold implements it.
pub trait Element:
    sealed::Sealed + Copy + Default + PartialOrd + fmt::Debug + fmt::Display + Send + Sync + 'static
{
    /// This type as a run-time value.
    const DTYPE: DType;

    /// Converts with loss. Floats round, those of 8 and 16 bits by way of `f32`. Integers
    /// truncate and saturate, as `as` does. A `bool` is whether the value is not zero.
    fn from_f64(value: f64) -> Self;

    /// Converts exactly, but for integers past 2⁵³, which round.
    fn to_f64(self) -> f64;
}

mod sealed {
    pub trait Sealed {}
}
