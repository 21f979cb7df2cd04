//! What differs between operating systems. Each provides:
//!
//! - `ProcessTree`: the ranks and all that they start. They are killed when it is dropped, or when
//!   this process dies in any way.
//! - `Signals`, and the `Signal`s that it yields: requests from outside to stop.
//! - `describe`: a child's end as a status to exit with, and in words.
//! - `cores`: the cores that this process may use, each as its CPUs, with neighbours together; and
//!   `on_cpus`, which binds the children that a closure starts.
//! - `own_file`: the executable or Python module that holds this code; `exec`, which replaces this
//!   process; and `peer_pid`, the process at the other end of a socket. They serve the MPI library,
//!   and fail where there is none.

#[cfg_attr(target_os = "linux", path = "preload_linux.rs")]
mod preload;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

pub use preload::{exec, own_file, peer_pid};
#[cfg(unix)]
pub use unix::{ProcessTree, Signal, Signals, cores, describe, on_cpus};
#[cfg(windows)]
pub use windows::{ProcessTree, Signal, Signals, cores, describe, on_cpus};
