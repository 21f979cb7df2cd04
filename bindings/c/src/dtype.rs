//! Element types.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use allfold::DType;

use crate::arguments::{Checked, Out, text};
use crate::status::{Status, guard, guard_or};

/// The type of a buffer's elements. Later versions may add more.
#[repr(i32)]
#[derive(Clone, Copy)]
pub enum Dtype {
    F32 = 1,
    F64 = 2,
    F16 = 3,
    BF16 = 4,
    I8 = 5,
    I16 = 6,
    I32 = 7,
    I64 = 8,
    U8 = 9,
    U16 = 10,
    U32 = 11,
    U64 = 12,
    /// One byte, which is 0 or 1.
    Bool = 13,
    F8E4M3 = 14,
    F8E5M2 = 15,
}

/// cbindgen expands no macro, so the enum is spelled out above. This fails to compile unless it has
/// exactly the rows and codes of the library's table.
macro_rules! conversions {
    ({} $($variant:ident = $code:literal, $type:ty, $kind:ident, $names:tt;)*) => {
        const _: () = match Dtype::F32 {
            $(Dtype::$variant)|* => { $(assert!(Dtype::$variant as i32 == $code);)* }
        };

        #[inline]
        fn from_code(code: i32) -> Option<DType> {
            match code {
                $($code => Some(DType::$variant),)*
                _ => None,
            }
        }

        fn to_c(dtype: DType) -> Dtype {
            match dtype {
                $(DType::$variant => Dtype::$variant,)*
                _ => unreachable!("both come from one table"),
            }
        }
    };
}

allfold::__dtype_table!(conversions {});

/// C may pass any number for an enum, so such a parameter is a `MaybeUninit`.
#[inline]
pub(crate) unsafe fn read_dtype(dtype: MaybeUninit<Dtype>) -> Checked<DType> {
    // SAFETY: C has passed an `int32_t`.
    let code = unsafe { dtype.as_ptr().cast::<i32>().read() };
    from_code(code).ok_or_else(|| format!("`dtype` is {code}, which is no allfold_dtype"))
}

/// The bytes in one element, or 0 if `dtype` is unknown.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_dtype_size(dtype: MaybeUninit<Dtype>) -> usize {
    // SAFETY: the header's rules.
    guard_or(0, || Ok(unsafe { read_dtype(dtype) }?.size()))
}

/// The dtype that `name` stands for: "f32", "FP32", "float32" and the like.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_dtype_parse(name: *const c_char, out: *mut Dtype) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        Out::required(out, "out")?.set(to_c(text(name, "name")?.parse()?));
        Ok(())
    })
}
