//! What differs between operating systems. Each provides:
//!
//! - `ProcessTree`: the ranks and all that they start. They are killed when it is dropped, or when
//!   this process dies in any way.
//! - `Signals`, and the `Signal`s that it yields: requests from outside to stop.
//! - `describe`: a child's end as a status to exit with, and in words.
//! - `cores`: the cores that this process may use, each as its CPUs, with neighbours together; and
//!   `on_cpus`, which binds the children that a closure starts.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub use unix::{ProcessTree, Signal, Signals, cores, describe, on_cpus};
#[cfg(windows)]
pub use windows::{ProcessTree, Signal, Signals, cores, describe, on_cpus};
