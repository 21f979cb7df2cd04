//! What stands for TLS in a build without it, so that callers need no conditionals.

use std::io;

use super::Tls;

/// A stream under TLS. This build never makes one.
pub type TlsStream<S> = S;

/// Loaded certificates. This build never has any.
#[derive(Debug, Clone)]
pub enum TlsContext {}

impl TlsContext {
    /// Fails with `Unsupported`.
    pub fn load(_files: &Tls) -> io::Result<Self> {
        let why = "TLS is configured, but allfold was built without its feature `tls`";
        Err(io::Error::new(io::ErrorKind::Unsupported, why))
    }

    /// Starts TLS as the end that dialled.
    pub async fn connect<S>(&self, _stream: S) -> io::Result<TlsStream<S>> {
        match *self {}
    }

    /// Starts TLS as the end that accepted.
    pub async fn accept<S>(&self, _stream: S) -> io::Result<TlsStream<S>> {
        match *self {}
    }
}

/// Never called, since this build has no TLS session.
pub fn channel_binding<S>(_stream: &TlsStream<S>) -> io::Result<Vec<u8>> {
    Err(io::ErrorKind::Unsupported.into())
}
