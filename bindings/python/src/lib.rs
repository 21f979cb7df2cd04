//! `allfold._native`: the library's calls, on memory that Python objects own.
//!
//! It is private to the Python package, which adds the public API and a PyTorch backend. Every
//! call that may block lets go of the GIL, and nothing that holds a lock of ours waits for the GIL.

mod call;
mod callback;
mod detached;
mod device;
mod diagnostics;
mod error;
mod exit;
mod group;
mod interrupt;
mod lightgbm;
mod log;
mod memory;
mod message;
mod operations;
mod python_store;
mod record;
mod reduction;
mod request;
mod seconds;
mod store;
mod watch;
mod window;

// The Python package relies on the GIL, so a free-threaded Python must turn it on for this module.
#[pyo3::pymodule(gil_used = true)]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        callback::end_callbacks,
        device::{Device, from_all_gather, from_env, join},
        diagnostics::{explain, group_status, recent_calls, traffic},
        group::Group,
        lightgbm::lightgbm_callbacks,
        log::{forward_log, log},
        memory::{Element, Memory, Span, View, measure, packed},
        message::Message,
        operations::Operations,
        reduction::Reduction,
        request::{Request, wait_any},
        seconds::seconds,
        watch::Completions,
        window::Window,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the `allfold` program, which the command `itself` would start again.
    #[pyfunction]
    fn run_program(py: Python<'_>, itself: Vec<OsString>, arguments: Vec<OsString>) -> i32 {
        py.detach(|| allfold_program::run(Some(itself), arguments))
    }
}
