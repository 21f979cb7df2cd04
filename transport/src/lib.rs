//! Bytes between ranks. This crate knows no dtype, collective or store.
//!
//! It is a part of `allfold`, which pins its exact version: its interface is not stable.

pub mod address;
mod arena;
pub mod connect;
mod connection;
mod cores;
mod device;
mod endpoint;
pub mod engine;
pub mod foreign;
mod frame;
mod group;
pub mod link;
pub mod log;
mod loss;
mod message;
pub mod net;
mod outputs;
mod payload;
pub mod progress;
mod raw;
mod rma;
pub mod security;
pub mod sys;
mod unbound;
pub mod wire;

pub use cores::Cores;
pub use device::Device;
pub use endpoint::{EndpointId, EndpointInfo};
pub use frame::SignalAdd;
#[cfg(fuzzing)]
pub use frame::fuzzing;
pub use loss::{Loss, is_hang_up};
pub use raw::RawBytes;
pub use rma::{Extent, Region, Regions};
pub use unbound::{Fold, GrowingBuffer, Kernel, Sink, UnboundBuffer};
