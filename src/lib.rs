//! Collective operations for CPUs.

mod algorithm;
mod bootstrap;
mod dtype;
mod error;
mod options;
mod reduce;
pub mod store;
mod tensor;

pub use dtype::*;
pub use error::{Error, Operation, Peer, Result};
pub use options::*;
pub use reduce::*;
pub use tensor::*;
