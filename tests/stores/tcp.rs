//! The TCP store's addresses and lifetime.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::thread;
use std::time::Duration;

use allfold::Error;
use allfold::store::{PrefixStore, Store, TcpStore, TcpStoreServer};
use socket2::{Domain, Socket, Type};

use crate::support::*;

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

conformance!(plain, server_and_client());

/// A stand-alone store outlives the versions of its clients.
#[test]
fn a_session_has_its_golden_bytes() {
    let (server, _) = server_and_client();
    let mut stream = std::net::TcpStream::connect(server.address()).unwrap();
    let mut exchange = |request: &[u8], len| {
        stream.write_all(request).unwrap();
        let mut reply = vec![0; len];
        stream.read_exact(&mut reply).unwrap();
        reply
    };
    assert_eq!(exchange(b"\x00\xce\xf7\x85\x3c\x0d1ih\xaf", 4), b"1ko\xaf");
    // Neither end has a secret. A nonce follows.
    assert_eq!(exchange(&[0; 17], 17)[0], 0);
    let add_7_to_k = b"\x04\x02\0\0\0\0\0\0\0/k\x07\0\0\0\0\0\0\0";
    assert_eq!(exchange(add_7_to_k, 9), b"\0\x07\0\0\0\0\0\0\0");
}

#[test]
fn a_key_may_have_all_of_8_kib() {
    let (server, store) = server_and_client();
    store.set(&"k".repeat(8192), b"").unwrap();
    assert_eq!(server.key_count(), 1);
}

#[test]
fn loopback_is_bound_alone_however_it_is_written() {
    for host in ["127.0.0.1", " LocalHost ", "localhost.", "[::ffff:127.0.0.1]"] {
        let server = TcpStoreServer::bind(host, 0, &options()).unwrap();
        assert_eq!((server.address().ip(), server.listens_widely()), (LOOPBACK, false));
        let store = TcpStore::connect(host, server.address().port(), &options()).unwrap();
        let store = PrefixStore::new("job", &store);
        assert_eq!(
            (store.local_address(), store.server_address()),
            (Some(LOOPBACK), Some(LOOPBACK))
        );
    }
}

#[test]
fn a_name_or_a_foreign_address_is_served_on_both_families() {
    let has_ipv6 = TcpListener::bind("[::1]:0").is_ok();
    // Binding neither looks up nor contacts the host.
    for host in ["node7.invalid", "2001:db8::7"] {
        let server = TcpStoreServer::bind(host, 0, &options()).unwrap();
        assert!(server.listens_widely());
        let (own, port) = (server.address().ip().to_string(), server.address().port());
        for host in ["127.0.0.1", &own].into_iter().chain(has_ipv6.then_some("[::1]")) {
            TcpStore::connect(host, port, &options()).unwrap().set(host, b"").unwrap();
        }
        assert_eq!(server.key_count(), 2 + usize::from(has_ipv6));
    }
}

#[test]
fn a_port_is_refused_while_in_use_and_free_right_after() {
    let (server, store) = server_and_client();
    let port = server.address().port();
    store.set("old", b"").unwrap();
    assert_fails(TcpStoreServer::bind("localhost", port, &options()), "listen on tcp://localhost:");
    drop(server);
    let _server = TcpStoreServer::bind("localhost", port, &options()).unwrap();
    assert_eq!(connect(port).get("old").unwrap(), None);
}

#[test]
fn a_client_waits_for_a_late_server_until_its_timeout() {
    // It holds the port, and does not listen.
    let holder = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    holder.bind(&std::net::SocketAddr::new(LOOPBACK, 0).into()).unwrap();
    let port = holder.local_addr().unwrap().as_socket().unwrap().port();
    let patient = thread::spawn(move || connect(port).add("joined", 1));

    let mut brief = options();
    brief.timeout = Duration::from_millis(100);
    assert_fails(TcpStore::connect("127.0.0.1", port, &brief), "could not connect within 100ms");
    drop(holder);
    let _server = TcpStoreServer::bind("127.0.0.1", port, &options()).unwrap();
    assert_eq!(patient.join().unwrap(), Ok(1));
}

#[test]
fn a_server_that_is_not_a_store_is_named_as_such() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let web = thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
        stream
    });
    assert_fails(TcpStore::connect("127.0.0.1", port, &options()), "is not a store");
    web.join().unwrap();
}

#[test]
fn a_server_that_stops_answering_times_out() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let mute = thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let mut greeting = [0; 10];
        stream.read_exact(&mut greeting).unwrap();
        stream.write_all(&greeting[6..]).unwrap();
        stream
    });
    let mut brief = options();
    brief.timeout = Duration::from_secs(2);
    let store = TcpStore::connect("127.0.0.1", port, &brief).unwrap();
    assert_fails(store.set("key", b""), "no reply came within 2s");
    mute.join().unwrap();
}

#[test]
fn a_killed_server_fails_an_unlimited_wait() {
    if child_argument().is_some() {
        return serve_for_parent();
    }
    let mut server = Process::rerun("tcp::a_killed_server_fails_an_unlimited_wait", "");
    let port = server.port();
    let store = connect(port);
    thread::scope(|scope| {
        let waiter = scope.spawn(|| store.wait(&["never"], Duration::MAX));
        store.set("meanwhile", b"").unwrap();
        // Wine never closes a socket that a process is killed while using, so let that be another's.
        assert!(connect(port).get("meanwhile").is_ok());
        drop(server);
        assert_fails(waiter.join().unwrap(), "the connection failed");
    });
    assert!(matches!(store.get("meanwhile"), Err(Error::Store { .. })));
}

#[tokio::test]
async fn both_ends_work_inside_a_runtime() {
    let (_server, store) = server_and_client();
    assert_eq!(store.add("count", 2), Ok(2));
}

/// Windows and macOS would allow the bind. PyTorch's store holds the wildcard.
#[test]
fn a_port_is_taken_if_another_program_listens_on_every_address() {
    let other = TcpListener::bind("0.0.0.0:0").unwrap();
    let bound = TcpStoreServer::bind("127.0.0.1", other.local_addr().unwrap().port(), &options());
    let in_use = std::io::ErrorKind::AddrInUse;
    assert!(
        matches!(bound, Err(allfold::Error::System { kind, .. }) if kind == in_use),
        "{bound:?}"
    );
}
