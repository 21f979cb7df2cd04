//! Who gets a link under a secret, and under TLS.

use allfold_transport::connect::Config;
use allfold_transport::security::{Secret, Tls};

use crate::rig::{Node, assert_joined, config, failure, pair};

fn with_secret(secret: &str) -> Config {
    Config { secret: Some(Secret::new(secret)), ..config() }
}

fn assert_kept_out(caller: Config, callee: Config, why: &str) {
    let callee = Node::new(callee);
    let error = failure(&Node::new(caller), &callee.info);
    assert!(error.contains(why), "{error}");
    assert!(callee.board.callers.lock().unwrap().is_empty());
}

#[test]
fn only_the_same_secret_gets_in() {
    assert_joined(pair(with_secret("a"), with_secret("a")));
    assert_kept_out(with_secret("a"), with_secret("b"), "different job secrets");
    assert_kept_out(config(), with_secret("b"), "this end has none");
    assert_kept_out(with_secret("a"), config(), "the other end has none");
}

#[test]
fn tls_that_cannot_start_says_why() {
    let tls = Some(Tls::new("missing.pem", "key.pem", "ca.pem"));
    let error = Node::try_new(Config { tls, ..config() }).err().unwrap().to_string();
    let why =
        if cfg!(feature = "tls") { "missing.pem as the TLS certificate" } else { "feature `tls`" };
    assert!(error.contains(why), "{error}");
}

#[cfg(feature = "tls")]
pub mod tls {
    use std::net::SocketAddr;
    use std::{fs, io, thread};

    use allfold_transport::link::LinkKind;
    use allfold_transport::security::TlsContext;
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
    use tempfile::TempDir;
    use tokio::io::{AsyncReadExt, copy, copy_bidirectional};
    use tokio::net::TcpStream;

    use super::*;
    use crate::rig::{block_on, info, listener};

    /// A CA, and a certificate that it signed for a name that no host here has.
    pub struct Authority {
        files: Tls,
        _directory: TempDir,
    }

    impl Authority {
        pub fn new() -> Self {
            let mut ca = CertificateParams::default();
            ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            ca.distinguished_name.push(DnType::CommonName, "authority");
            let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();
            let key = KeyPair::generate().unwrap();
            let rank = CertificateParams::new(["rank.invalid".to_owned()])
                .unwrap()
                .signed_by(&key, &ca)
                .unwrap();
            let directory = TempDir::new().unwrap();
            let write = |name, pem: String| {
                let path = directory.path().join(name);
                fs::write(&path, pem).unwrap();
                path
            };
            let files = Tls::new(
                write("rank", rank.pem()),
                write("key", key.serialize_pem()),
                write("ca", ca.pem()),
            );
            Self { files, _directory: directory }
        }

        pub fn config(&self) -> Config {
            Config { tls: Some(self.files.clone()), ..config() }
        }

        pub fn context(&self) -> TlsContext {
            TlsContext::load(&self.files).unwrap()
        }
    }

    /// Takes one connection and passes it on to `callee`, with a TLS session of its own on each side.
    fn proxy(tls: TlsContext, callee: SocketAddr) -> SocketAddr {
        let (listener, address) = listener();
        let relay = async move {
            let near = listener.accept()?.0;
            near.set_nonblocking(true)?;
            let (mut near, mut far) =
                (TcpStream::from_std(near)?, TcpStream::connect(callee).await?);
            // The greeting and the reception come before TLS, each after a preamble and a length.
            copy(&mut (&mut near).take(16 + 17), &mut far).await?;
            copy(&mut (&mut far).take(16 + 2), &mut near).await?;
            copy_bidirectional(&mut tls.accept(near).await?, &mut tls.connect(far).await?).await?;
            io::Result::Ok(())
        };
        thread::spawn(|| block_on(relay));
        address
    }

    #[test]
    fn a_proof_of_the_secret_holds_for_one_tls_session_only() {
        let authority = Authority::new();
        let behind_proxy =
            |callee: &Node| info(callee.info.id, &[proxy(authority.context(), callee.address())]);
        let [caller, callee] = [(); 2].map(|()| Node::new(authority.config()));
        assert_joined((caller.dial(&behind_proxy(&callee)).link(), callee.link()));

        let config = || Config { secret: Some(Secret::new("a")), ..authority.config() };
        let [caller, callee] = [(); 2].map(|()| Node::new(config()));
        let error = failure(&caller, &behind_proxy(&callee));
        assert!(error.contains("a proxy between them ends TLS"), "{error}");
        assert!(callee.board.callers.lock().unwrap().is_empty());
    }

    #[test]
    fn files_may_be_saved_as_windows_does() {
        let encodings: [fn(&str) -> Vec<u8>; 3] = [
            |text| text.into(),
            |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ];
        for encode in encodings {
            let (ours, other) = (Authority::new(), Authority::new());
            let saved = |path| {
                let lines: Vec<_> =
                    fs::read_to_string(path).unwrap().lines().map(String::from).collect();
                encode(&format!("\u{feff}{}\r\n", lines.join("\r\n")))
            };
            let Tls { certificate, key, ca, .. } = &ours.files;
            fs::write(certificate, saved(certificate)).unwrap();
            fs::write(key, saved(key)).unwrap();
            // The authority that matters follows a mark in the middle of the file.
            fs::write(ca, [saved(&other.files.ca), saved(ca)].concat()).unwrap();
            assert_joined(pair(ours.config(), ours.config()));
        }
    }

    #[test]
    fn each_end_checks_the_others_certificate() {
        let (ours, theirs) = (Authority::new(), Authority::new());
        let foreign = Tls::new(&theirs.files.certificate, &theirs.files.key, &ours.files.ca);
        let foreign = Config { tls: Some(foreign), ..config() };
        assert_kept_out(ours.config(), foreign.clone(), "invalid peer certificate");
        assert_kept_out(foreign, ours.config(), "alert");
    }

    #[test]
    fn both_ends_need_it() {
        let authority = Authority::new();
        assert_kept_out(authority.config(), config(), "only this end uses TLS");
        assert_kept_out(config(), authority.config(), "only the other end uses TLS");
    }

    #[test]
    fn it_goes_with_a_secret_and_gives_way_to_shared_memory() {
        let authority = Authority::new();
        for (shared_memory, kind) in [(false, LinkKind::Tls), (true, LinkKind::SharedMemory)] {
            let config =
                || Config { shared_memory, secret: Some(Secret::new("a")), ..authority.config() };
            let links = pair(config(), config());
            assert_eq!(links.0.capabilities().kind, kind);
            assert_joined(links);
        }
    }

    #[test]
    fn a_key_of_another_certificate_is_named() {
        let (ours, theirs) = (Authority::new(), Authority::new());
        let tls = Some(Tls::new(&ours.files.certificate, &theirs.files.key, &ours.files.ca));
        let error = Node::try_new(Config { tls, ..config() }).err().unwrap().to_string();
        assert!(error.contains(theirs.files.key.to_str().unwrap()), "{error}");
    }
}
