//! The job secret and TLS.

mod challenge;
mod secret;
mod tls;

#[cfg_attr(not(feature = "tls"), path = "tls_absent.rs")]
mod tls_context;
#[cfg(feature = "tls")]
mod unvectored;

pub use challenge::{Role, authenticate};
pub use secret::{Secret, Signature, sign, verify};
pub use tls::Tls;
pub use tls_context::{TlsContext, TlsStream, channel_binding};
