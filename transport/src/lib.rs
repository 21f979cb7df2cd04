//! Bytes between ranks. This crate knows no dtype, collective or store.
//!
//! It is a part of `allfold`, which pins its exact version: its interface is not stable.

pub mod address;
mod card;
pub mod connect;
pub mod link;
mod loss;
pub mod security;
pub mod sys;
pub mod wire;

pub use card::{Card, EndpointId};
pub use loss::Loss;
