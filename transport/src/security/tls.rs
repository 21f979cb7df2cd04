//! Where the files for TLS are.

use std::path::PathBuf;

/// PEM files for mutual TLS. Using them needs the feature `tls`.
///
/// Each end accepts any certificate that the CA signed. Host names are not compared.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tls {
    /// This process's certificate, followed by any intermediate ones.
    pub certificate: PathBuf,
    /// The certificate's private key, not encrypted.
    pub key: PathBuf,
    /// The certificates of the authorities to trust.
    pub ca: PathBuf,
}

impl Tls {
    /// Names the files. They are read when a device or a store starts.
    pub fn new(
        certificate: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
        ca: impl Into<PathBuf>,
    ) -> Self {
        Self { certificate: certificate.into(), key: key.into(), ca: ca.into() }
    }
}
