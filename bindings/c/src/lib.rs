//! The C interface. `generate-header.sh` turns the exported items and their comments into
//! `allfold.h`, in the order of these modules.
//!
//! # Safety
//!
//! Every exported function relies on the rules at the top of the header (see `cbindgen.toml`): a
//! pointer that is neither null nor misaligned is what its parameter says, for as long as it says.
//! The `unsafe` functions of this crate ask the same of their callers, and no more.

mod status;

mod dtype;
mod op;
mod options;
mod precision;
mod reply;
mod store;

mod setup;

mod context;
mod groups;
mod request;

mod reductions;

mod movement;

mod bytes;
mod diagnostics;
mod messages;

mod matching;

mod nccl;
mod window;

mod arguments;
mod call;
mod handle;

use std::ffi::c_char;

/// Goes up by one in each release that adds to this header. Nothing is ever changed or removed.
pub const ALLFOLD_API_LEVEL: u32 = 2;

/// The version of the library that is loaded, as in "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn allfold_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
