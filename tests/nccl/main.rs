//! The NCCL path. The ignored tests need a GPU: see docs/nccl.md.
// NVIDIA ships NCCL for Linux alone.
#![cfg(target_os = "linux")]

#[cfg(feature = "cli")]
mod bench;
mod communicators;
mod failures;
mod job;
mod loading;
mod results;
