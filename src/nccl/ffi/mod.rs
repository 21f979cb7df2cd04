//! The C functions of NCCL and of the CUDA driver, found at run time.

pub(super) mod cuda;
pub(super) mod nccl;

use std::ffi::{CStr, OsStr, c_char, c_void};

use libloading::Library;

/// An object that belongs to one of the libraries: a context, a stream or a communicator.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Handle(pub *mut c_void);

// SAFETY: neither library ties its objects to a thread.
unsafe impl Send for Handle {}
// SAFETY: sharing it shares only its address.
unsafe impl Sync for Handle {}

impl Handle {
    pub const NULL: Self = Self(std::ptr::null_mut());
}

/// Declares a table of functions that each return a status. They keep their C names.
macro_rules! functions {
    ($table:ident { $(fn $name:ident($($argument:ident: $type:ty),*);)* $(text $text:ident($of:ty);)* }) => {
        #[allow(non_snake_case)]
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($argument: $type),*) -> std::ffi::c_int,)*
            $($text: unsafe extern "C" fn($of) -> *const std::ffi::c_char,)*
        }

        impl $table {
            fn find(library: &'static libloading::Library) -> Result<Self, String> {
                // SAFETY: each type is that of the function's declaration in the library's header.
                unsafe {
                    Ok(Self {
                        $($name: super::symbol(library, stringify!($name))?,)*
                        $($text: super::symbol(library, stringify!($text))?,)*
                    })
                }
            }
        }
    };
}
use functions;

/// Calls a function of a table, and turns its status into a result.
macro_rules! call {
    ($table:expr, $operation:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $table.check($operation, stringify!($name), ($table.$name)($($argument),*))
    };
}
pub(super) use call;

/// Like `call!`, for a function of the driver's that only windows need. It makes the GPU current.
macro_rules! call_one_sided {
    ($gpu:expr, $operation:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $gpu.one_sided().and_then(|table| {
            $gpu.enter($operation, || {
                $gpu.cuda().check($operation, stringify!($name), (table.$name)($($argument),*))
            })
        })
    };
}
pub(super) use call_one_sided;

/// Loads a library for good: both start threads that outlive every handle.
fn open(path: &OsStr) -> Result<&'static Library, String> {
    // SAFETY: the user chose this library, and so trusts its initialisers.
    let library = unsafe { Library::new(path) }.map_err(|error| error.to_string())?;
    Ok(Box::leak(Box::new(library)))
}

/// # Safety
///
/// `F` is the type of the function `name`.
unsafe fn symbol<F: Copy>(library: &'static Library, name: &str) -> Result<F, String> {
    // SAFETY: the caller's promise.
    let found = unsafe { library.get::<F>(name.as_bytes()) };
    found.map(|function| *function).map_err(|_| format!("it has no function {name}"))
}

/// # Safety
///
/// `text` is null, or a C string.
unsafe fn owned(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().trim().to_owned()
}
