//! The stores, used as a program would use them.

#[macro_use]
mod conformance;

mod file;
mod memory;
mod nfs;
mod pytorch;
#[cfg(feature = "redis")]
mod redis;
mod security;
mod strays;
mod support;
mod tcp;
// Only Unix forks, and has a limit on descriptors that a process can set.
#[cfg(unix)]
mod unix;
