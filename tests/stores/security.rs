//! The TCP store with a secret, and under TLS.

use allfold::Result;
use allfold::store::{Store, TcpStore, TcpStoreOptions, TcpStoreServer};
use allfold::{Secret, Tls};

use crate::strays::{VALIDATE, assert_closed_in_silence, dial, string};
use crate::support::*;

fn secured(secret: Option<&str>, tls: Option<&Tls>) -> TcpStoreOptions {
    let mut options = options();
    (options.secret, options.tls) = (secret.map(Secret::new), tls.cloned());
    options
}

fn meet(server: &TcpStoreOptions, client: &TcpStoreOptions) -> Result<(TcpStoreServer, TcpStore)> {
    let server = serve(server);
    TcpStore::connect("127.0.0.1", server.address().port(), client).map(|store| (server, store))
}

conformance!(secret, meet(&secured(Some("a"), None), &secured(Some("a"), None)).unwrap());

#[test]
fn a_wrong_or_missing_secret_is_named() {
    let meet = |server, client| meet(&secured(server, None), &secured(client, None));
    assert_fails(meet(Some("a"), Some("b")), "different job secrets");
    assert_fails(meet(Some("a"), None), "this end has none");
    assert_fails(meet(None, Some("a")), "the other end has none");
}

#[test]
fn pytorchs_protocol_cannot_read_or_write_past_a_secret() {
    let options = secured(Some("a"), None);
    let (server, store) = meet(&options, &options).unwrap();
    store.set("key", b"ours").unwrap();
    let key = &string(b"/key");
    for bytes in [[VALIDATE, &[3], key, b""], [VALIDATE, &[1], key, &string(b"theirs")]] {
        assert_closed_in_silence(dial(server.address().port(), &bytes.concat()));
    }
    assert_eq!(store.get("key").unwrap().unwrap(), "ours");
}

#[test]
fn tls_that_cannot_be_set_up_is_an_error() {
    let options = secured(None, Some(&Tls::new("missing.pem", "missing.key", "missing-ca.pem")));
    assert_fails(TcpStoreServer::bind("127.0.0.1", 0, &options), "TLS");
    assert_fails(TcpStore::connect("127.0.0.1", 0, &options), "TLS");
}

#[cfg(feature = "tls")]
mod tls {
    use std::fs;

    use allfold_transport::net::RuntimeThread;
    use allfold_transport::security::TlsContext;
    use tempfile::{TempDir, tempdir};
    use tokio::io::copy_bidirectional;
    use tokio::net::{TcpListener, TcpStream};

    use super::*;

    /// Options with a new certificate, which is its own authority.
    fn identity() -> (TempDir, TcpStoreOptions) {
        let directory = tempdir().unwrap();
        let made = rcgen::generate_simple_self_signed(["rank".to_owned()]).unwrap();
        let [certificate, key] = ["certificate", "key"].map(|name| directory.path().join(name));
        fs::write(&certificate, made.cert.pem()).unwrap();
        fs::write(&key, made.signing_key.serialize_pem()).unwrap();
        (directory, secured(Some("a"), Some(&Tls::new(&certificate, key, &certificate))))
    }

    conformance!(trusted, {
        let (_directory, options) = identity();
        meet(&options, &options).unwrap()
    });

    #[test]
    fn a_proof_of_the_secret_holds_for_one_tls_session_only() {
        let (_directory, with_secret) = identity();
        let tls = TlsContext::load(with_secret.tls.as_ref().unwrap()).unwrap();
        let proxy = RuntimeThread::start("proxy", tls).unwrap();
        let meet_through_proxy = |options: &TcpStoreOptions| {
            let server = serve(options);
            let address = server.address();
            let port = proxy.block_on(|tls| async move {
                let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
                let port = listener.local_addr().unwrap().port();
                tokio::spawn(async move {
                    let mut near = tls.accept(listener.accept().await?.0).await?;
                    let mut far = tls.connect(TcpStream::connect(address).await?).await?;
                    copy_bidirectional(&mut near, &mut far).await
                });
                port
            });
            TcpStore::connect("127.0.0.1", port.unwrap(), options)?.set("key", b"")
        };
        meet_through_proxy(&secured(None, with_secret.tls.as_ref())).unwrap();
        assert_fails(meet_through_proxy(&with_secret), "a proxy between them ends TLS");
    }

    #[test]
    fn ends_that_disagree_on_tls_are_told_so() {
        let ((_ours, ours), (_theirs, theirs)) = (identity(), identity());
        let plain = secured(Some("a"), None);
        assert_fails(meet(&ours, &theirs), "certificate");
        assert_fails(meet(&ours, &plain), "TLS");
        assert_fails(meet(&plain, &ours), "TLS");
    }
}
