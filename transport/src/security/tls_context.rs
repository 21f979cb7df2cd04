//! Mutual TLS 1.3, in which a certificate is good if the CA signed it.

use std::fmt::Display;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use tokio_rustls::rustls::version::TLS13;
use tokio_rustls::rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, ServerConfig, SignatureScheme,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::Tls;
use super::unvectored::Unvectored;

/// A stream under TLS.
pub type TlsStream<S> = tokio_rustls::TlsStream<Unvectored<S>>;

/// Loaded certificates, for either end of any number of connections. Clones share them.
#[derive(Debug, Clone)]
pub struct TlsContext {
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
}

impl TlsContext {
    /// Reads the files. An error names the one at fault.
    pub fn load(files: &Tls) -> io::Result<Self> {
        let chain = certificates("certificate", &files.certificate)?;
        let key = PrivateKeyDer::from_pem_slice(&read_pem("key", &files.key)?)
            .map_err(unusable("key", &files.key))?;
        let mut roots = RootCertStore::empty();
        for root in certificates("CA", &files.ca)? {
            roots.add(root).map_err(unusable("CA", &files.ca))?;
        }
        let roots = Arc::new(roots);
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with no extra tools"
        )]
        let provider = Arc::new(crypto::ring::default_provider());
        let algorithms = provider.signature_verification_algorithms;

        let callers = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone())
            .build()
            .map_err(unusable("CA", &files.ca))?;
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])
            .map_err(io::Error::other)?
            .with_client_cert_verifier(callers)
            .with_single_cert(chain.clone(), key.clone_key())
            .map_err(|error| format!("{error} (with {})", files.certificate.display()))
            .map_err(unusable("key", &files.key))?;
        server.send_tls13_tickets = 0;

        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(SignedByCa { roots, algorithms }))
            .with_client_auth_cert(chain, key)
            .map_err(unusable("key", &files.key))?;
        client.resumption = Resumption::disabled();
        Ok(Self { client: Arc::new(client), server: Arc::new(server) })
    }

    /// Starts TLS as the end that dialled.
    ///
    /// A failure of TLS itself is `InvalidData`. If the other end rejects our certificate, it is
    /// the first read that fails.
    pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
    ) -> io::Result<TlsStream<S>> {
        // An address is not sent as a server name, and `SignedByCa` does not look at it.
        let nameless = ServerName::from(Ipv4Addr::UNSPECIFIED);
        Ok(TlsConnector::from(self.client.clone())
            .connect(nameless, Unvectored(stream))
            .await?
            .into())
    }

    /// Starts TLS as the end that accepted. A failure of TLS itself is `InvalidData`.
    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
    ) -> io::Result<TlsStream<S>> {
        Ok(TlsAcceptor::from(self.server.clone()).accept(Unvectored(stream)).await?.into())
    }
}

/// A value that both ends of one TLS session have, and nobody else (RFC 9266).
pub fn channel_binding<S>(stream: &TlsStream<S>) -> io::Result<Vec<u8>> {
    let (value, label) = (vec![0; 32], b"EXPORTER-Channel-Binding");
    match stream {
        TlsStream::Client(it) => it.get_ref().1.export_keying_material(value, label, None),
        TlsStream::Server(it) => it.get_ref().1.export_keying_material(value, label, None),
    }
    .map_err(io::Error::other)
}

fn read_pem(what: &str, path: &Path) -> io::Result<Vec<u8>> {
    let bytes = fs::read(path).map_err(unusable(what, path))?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    // Joining files leaves their byte-order marks in the middle, where one would hide a certificate.
    Ok(text.replace('\u{feff}', "").into_bytes())
}

fn certificates(what: &str, path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(&read_pem(what, path)?)
        .collect::<Result<_, _>>()
        .map_err(unusable(what, path))?;
    if found.is_empty() {
        return Err(unusable(what, path)("it holds no PEM certificate"));
    }
    Ok(found)
}

fn unusable<E: Display>(what: &str, path: &Path) -> impl FnOnce(E) -> io::Error {
    move |error| {
        let why = format!("cannot use {} as the TLS {what} file: {error}", path.display());
        io::Error::new(io::ErrorKind::InvalidInput, why)
    }
}

/// Checks a callee's chain but not its name: ranks are dialled at addresses that a scheduler chose
/// long after the certificate was made.
#[derive(Debug)]
struct SignedByCa {
    roots: Arc<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for SignedByCa {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.roots,
            intermediates,
            now,
            self.algorithms.all,
        )?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
