//! The two functions that LightGBM calls to communicate. `allfold.lightgbm` moves the data.
//!
//! They return nothing, so the only way to stop LightGBM after a failure is the one that its own
//! sockets use: a C++ exception, which its C API catches. That cannot pass through Python's frames.

use std::ffi::{CString, c_char};
use std::ops::Range;
use std::sync::OnceLock;
use std::{ptr, slice};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

/// Adds the records of its first argument to those of its second.
type Reducer = unsafe extern "C-unwind" fn(*const u8, *mut u8, i32, i32);
/// Throws a `std::runtime_error` with a copy of this text.
type Throw = unsafe extern "C-unwind" fn(*const c_char) -> !;

static THROW: OnceLock<Throw> = OnceLock::new();

/// The addresses of the reduce-scatter and the all-gather. They fail through the function at `throw`.
#[pyfunction]
pub fn lightgbm_callbacks(throw: usize) -> PyResult<(usize, usize)> {
    // SAFETY: `allfold.lightgbm` has found this function by its name in the C++ library.
    let throw = unsafe { std::mem::transmute::<usize, Option<Throw>>(throw) };
    let throw = throw.ok_or_else(|| PyValueError::new_err("the function is null"))?;
    THROW.get_or_init(|| throw);
    Ok((reduce_scatter as *const () as usize, all_gather as *const () as usize))
}

/// LightGBM's reducers work on its own structs, so the ranks swap blocks and each reduces its own.
unsafe extern "C-unwind" fn reduce_scatter(
    input: *const u8,
    _input_len: i32,
    record_len: i32,
    starts: *const i32,
    lens: *const i32,
    ranks: i32,
    output: *mut u8,
    _output_len: i32,
    reduce: &Reducer,
) {
    // SAFETY: LightGBM gives a block of `input` for each rank, and room in `output` for this rank's.
    unsafe {
        let blocks = blocks(starts, lens, ranks);
        let parts: Vec<_> = blocks.iter().map(|it| bytes(input.add(it.start), it.len())).collect();
        let received = exchange("_all_to_all", &parts.concat(), &blocks);
        let len = received.len() / blocks.len();
        write(&received[..len], output);
        for rank in 1..blocks.len() {
            reduce(received[rank * len..].as_ptr(), output, record_len, len as i32);
        }
    }
}

unsafe extern "C-unwind" fn all_gather(
    input: *const u8,
    input_len: i32,
    starts: *const i32,
    lens: *const i32,
    ranks: i32,
    output: *mut u8,
    _output_len: i32,
) {
    // SAFETY: LightGBM gives a block of `output` for each rank. `input` may lie in `output`, but has
    // been copied before that is written.
    unsafe {
        let blocks = blocks(starts, lens, ranks);
        let received = exchange("_all_gather", bytes(input, input_len as usize), &blocks);
        let mut rest = &received[..];
        for block in blocks {
            let part;
            (part, rest) = rest.split_at(block.len());
            write(part, output.add(block.start));
        }
    }
}

/// # Safety
///
/// Both arrays have `ranks` elements.
unsafe fn blocks(starts: *const i32, lens: *const i32, ranks: i32) -> Vec<Range<usize>> {
    // SAFETY: the caller's promise.
    let [starts, lens] =
        [starts, lens].map(|it| unsafe { slice::from_raw_parts(it, ranks as usize) });
    starts.iter().zip(lens).map(|(&start, &len)| start as usize..(start + len) as usize).collect()
}

/// # Safety
///
/// `len` bytes at `start` can be read. An empty C++ vector's `start` is null.
unsafe fn bytes<'a>(start: *const u8, len: usize) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if len == 0 { &[] } else { unsafe { slice::from_raw_parts(start, len) } }
}

/// # Safety
///
/// There is room for `data` at `start`, which may be null if it is empty.
unsafe fn write(data: &[u8], start: *mut u8) {
    if !data.is_empty() {
        // SAFETY: the caller's promise.
        unsafe { ptr::copy_nonoverlapping(data.as_ptr(), start, data.len()) }
    }
}

/// Calls a function of `allfold.lightgbm`, and throws if it raises. Python gets a copy of the data,
/// because a traceback may outlive LightGBM's buffers.
fn exchange(function: &str, data: &[u8], blocks: &[Range<usize>]) -> PyBackedBytes {
    let counts: Vec<_> = blocks.iter().map(Range::len).collect();
    let received = Python::attach(|py| {
        let module = py.import("allfold.lightgbm").map_err(|error| error.to_string())?;
        let received = module.call_method1(function, (PyBytes::new(py, data), counts));
        received.and_then(|it| Ok(it.extract()?)).map_err(|error: PyErr| {
            let text = error.to_string();
            // If this fails too, LightGBM's own error still has the text.
            let _ = module.call_method1("_fail", (error.into_value(py),));
            text
        })
    });
    received.unwrap_or_else(|text| {
        let text = CString::new(text).unwrap_or_default();
        let throw = THROW.get().expect("it is set before LightGBM learns of this function");
        // SAFETY: the text is a C string, and every frame from here to LightGBM's may be unwound.
        unsafe { throw(text.as_ptr()) }
    })
}
