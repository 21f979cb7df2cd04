//! Whole jobs of real processes. Each rank is this program again, doing as its test tells it.

mod chaos;
mod job;
mod lifetime;
mod process;
mod random;
mod rank;
mod recovery;
mod rounds;
mod stalls;
mod sys;
mod traces;
mod windows;

// They need signals and `fork`.
#[cfg(unix)]
mod unix;

// They make namespaces.
#[cfg(target_os = "linux")]
mod hosts;
// They read `/proc`.
#[cfg(target_os = "linux")]
mod limits;
// They read `/sys`.
#[cfg(all(target_os = "linux", feature = "rdma"))]
mod rdma;
