//! `allfold._native`: the library's calls, on memory that Python objects own.
//!
//! It is private to the Python package, which gives it a public face and a PyTorch backend. Every
//! call that may block lets go of the GIL, and nothing that holds a lock of ours waits for the GIL.

mod device;
mod error;
mod exit;
mod group;
mod interrupt;
mod lightgbm;
mod memory;
mod operations;
mod reduction;
mod request;
mod store;
mod watch;

// The Python package relies on the GIL, so a free-threaded Python must turn it on for this module.
#[pyo3::pymodule(gil_used = true)]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        device::{Device, from_env},
        group::Group,
        lightgbm::lightgbm_callbacks,
        memory::{Element, Span, View},
        operations::Operations,
        reduction::Reduction,
        request::Request,
        watch::Completions,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Logs at the level `info`, beside the library's own events.
    #[pyfunction]
    fn log(message: &str) {
        allfold_transport::log!(INFO, "{message}");
    }

    /// Runs the `allfold` program, which the command `itself` would start again.
    #[pyfunction]
    fn run_program(py: Python<'_>, itself: Vec<OsString>, arguments: Vec<OsString>) -> i32 {
        py.detach(|| allfold_program::run(Some(itself), arguments))
    }
}
