//! Collective operations for CPUs.

mod algorithm;
mod bootstrap;
mod context;
mod dtype;
mod error;
mod execute;
#[cfg(feature = "nccl")]
pub mod nccl;
mod options;
mod reduce;
#[cfg(test)]
mod simulation;
pub mod store;
mod tensor;

#[cfg(fuzzing)]
pub use bootstrap::fuzzing as bootstrap_fuzzing;
pub use context::{
    CallRecord, Context, LinkKind, Outcome, Pending, Request, Scope, Shrunk, TcpDevice, Traffic,
    Window,
};
pub use dtype::*;
pub use error::{Error, Operation, Peer, Result};
pub use execute::Received;
pub use options::*;
pub use reduce::*;
pub use tensor::*;
