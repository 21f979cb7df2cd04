//! The NCCL path. The ignored tests need a GPU, and the others use stand-ins: see docs/nccl.md.
// NVIDIA ships NCCL for Linux alone.
#![cfg(target_os = "linux")]

#[cfg(feature = "cli")]
mod bench;
mod blocking;
mod communicators;
mod failures;
mod job;
mod kernel;
mod loading;
mod old_versions;
mod results;
mod streams;
mod window_failures;
mod window_handles;
mod windows;
