//! Bytes between ranks. This crate knows no dtype, collective or store.
//!
//! It is a part of `allfold`, which pins its exact version: its interface is not stable.

pub mod address;
pub mod connect;
mod device;
mod endpoint;
pub mod engine;
pub mod foreign;
pub mod link;
mod loss;
pub mod net;
mod part;
pub mod progress;
pub mod security;
pub mod sys;
mod unbound;
pub mod wire;

pub use device::Device;
pub use endpoint::{EndpointId, EndpointInfo};
pub use loss::{Loss, is_hang_up};
pub use part::{Extent, Part, Parts, SignalAdd};
pub use unbound::{Fold, Kernel, Sink, UnboundBuffer};
