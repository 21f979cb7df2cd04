//! The TCP store. It speaks the protocol of PyTorch's `TCPStore`.

mod client;
mod connection;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod host;
mod options;
mod protocol;
mod server;
mod socket;

pub use client::TcpStore;
pub use options::TcpStoreOptions;
pub use server::TcpStoreServer;
