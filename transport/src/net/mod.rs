//! The runtime thread and the listener that the connector and the TCP store are both built on.

mod handshakes;
mod listener;
mod runtime;

pub(crate) use handshakes::Handshakes;
pub use listener::{Limits, Listener};
pub use runtime::RuntimeThread;
