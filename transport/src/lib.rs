//! Bytes between ranks. This crate knows no dtype, collective or store.
//!
//! It is a part of `allfold`, which pins its exact version: its interface is not stable.

pub mod address;
mod card;
pub mod connect;
mod device;
pub mod foreign;
pub mod link;
mod loss;
mod part;
pub mod progress;
pub mod protocol;
pub mod security;
pub mod sys;
mod unbound;
pub mod wire;

pub use card::{Card, EndpointId};
pub use device::Device;
pub use loss::{Loss, is_hang_up};
pub use part::{Bump, Extent, Part, Parts};
pub use unbound::{Fold, Kernel, Sink, UnboundBuffer};
