//! Settings of a TCP store's client and server.

use std::time::Duration;

use allfold_transport::security::{Secret, Tls};

/// How to reach or serve a TCP store. Both ends must agree on `secret` and `tls`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TcpStoreOptions {
    /// How long a client tries to connect, and how long the server may take over one request.
    /// [`Duration::MAX`] is no limit. The default is five minutes.
    pub timeout: Duration,
    /// How soon a vanished host is given up. The default is 30 seconds.
    pub peer_timeout: Duration,
    /// A secret that both ends must prove they hold. PyTorch's clients and servers cannot.
    pub secret: Option<Secret>,
    /// Encrypts the connections. It needs the feature `tls`.
    pub tls: Option<Tls>,
}

impl Default for TcpStoreOptions {
    fn default() -> Self {
        let (timeout, peer_timeout) = (Duration::from_secs(300), Duration::from_secs(30));
        Self { timeout, peer_timeout, secret: None, tls: None }
    }
}
