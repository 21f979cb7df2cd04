//! RDMA devices, through libibverbs.

mod adapter;
mod connect;
mod ffi;
mod library;
mod memory;
mod queue_pair;

pub use adapter::open_adapters;
