//! Settings of a TCP store's client and server.

use std::time::Duration;

use allfold_transport::connect::DEFAULT_PEER_TIMEOUT;
use allfold_transport::security::{Secret, Tls};

use crate::Options;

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
        let timeout = Duration::from_secs(300);
        Self { timeout, peer_timeout: DEFAULT_PEER_TIMEOUT, secret: None, tls: None }
    }
}

/// A job's settings of the same names.
impl From<&Options> for TcpStoreOptions {
    fn from(options: &Options) -> Self {
        let Options { timeout, peer_timeout, ref secret, ref tls, .. } = *options;
        Self { timeout, peer_timeout, secret: secret.clone(), tls: tls.clone() }
    }
}
