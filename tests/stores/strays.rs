//! What the TCP store's server does with bytes that our client would not send.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::thread;
use std::time::Duration;

use allfold::store::{Store, TcpStore};

use crate::support::*;

/// How PyTorch's client opens a connection.
pub const VALIDATE: &[u8] = b"\x00\xCE\xF7\x85\x3C";

pub fn dial(port: u16, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    // Less than the time after which the server closes any silent connection.
    stream.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    stream.write_all(bytes).unwrap();
    stream
}

pub fn string(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u64).to_le_bytes(), bytes].concat()
}

#[track_caller]
pub fn assert_closed_in_silence(mut stream: TcpStream) {
    match stream.read(&mut [0]).map_err(|error| error.kind()) {
        Ok(0) | Err(ErrorKind::ConnectionReset | ErrorKind::ConnectionAborted) => {}
        other => panic!("the connection is not closed: {other:?}"),
    }
}

#[test]
fn what_is_not_a_request_is_closed_at_once() {
    let (server, store) = server_and_client();
    let length = |length: u64| length.to_le_bytes();
    for bytes in [
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        b"\x16".to_vec(),
        b"\x00noise".to_vec(),
        [&[1][..], &string(b"not validated"), &string(b"")].concat(),
        [VALIDATE, &[99]].concat(),
        [VALIDATE, &[3], &length(8194)].concat(),
        [VALIDATE, &[3], &length(u64::MAX)].concat(),
        [VALIDATE, &[1], &string(b"key"), &length((8 << 20) + 1)].concat(),
        [VALIDATE, &[6], &length(131_073)].concat(),
        [VALIDATE, &[6], &length(1), &string(b"waiting"), &[7]].concat(),
    ] {
        assert_closed_in_silence(dial(server.address().port(), &bytes));
    }
    assert_eq!(server.key_count(), 0);
    assert_eq!(store.add("count", 1), Ok(1));
}

#[test]
fn half_a_request_and_unread_replies_hold_up_nobody() {
    let (server, store) = server_and_client();
    let port = server.address().port();
    store.set("large", &vec![0; 8 << 20]).unwrap();
    let get = [&[3][..], &string(b"/large")].concat();
    let _strays = [
        dial(port, &[VALIDATE, &get[..4]].concat()),
        dial(port, &[VALIDATE, &get.repeat(8)].concat()),
    ];
    assert_eq!(connect(port).add("count", 1), Ok(1));
    drop(server);
}

#[test]
fn a_silent_flood_pushes_out_its_own_oldest() {
    // Unix starts with too few descriptors for both ends of the flood.
    #[cfg(unix)]
    crate::unix::limit_descriptors(4096);
    let (server, early) = server_and_client();
    let port = server.address().port();
    let mut flood: Vec<_> = (0..1100).map(|_| dial(port, b"")).collect();
    assert_eq!(connect(port).add("count", 1), Ok(1));
    assert_eq!(early.add("count", 1), Ok(2));
    flood.drain(..1100 - 1024).for_each(assert_closed_in_silence);
}

#[test]
fn replies_that_are_due_go_out_before_the_server_stops() {
    let (server, store) = server_and_client();
    let ping_and_wait = [VALIDATE, b"\x0Dping\x06", &1_u64.to_le_bytes(), &string(b"/go")].concat();
    let mut waiters: Vec<_> =
        (0..200).map(|_| dial(server.address().port(), &ping_and_wait)).collect();
    waiters.iter_mut().for_each(|waiter| waiter.read_exact(&mut [0; 4]).unwrap());
    store.set("go", b"").unwrap();
    drop(server);
    for mut waiter in waiters {
        let mut rest = Vec::new();
        waiter.read_to_end(&mut rest).unwrap();
        assert_eq!(rest, [0]);
    }
}

/// Such a client is looking for the next server on this port, and should wait for that one.
#[test]
fn a_server_that_is_stopping_takes_no_new_client() {
    let (server, store) = server_and_client();
    let port = server.address().port();
    store.set("large", &vec![0; 8 << 20]).unwrap();
    let get = [&[3][..], &string(b"/large")].concat();
    let mut slow_reader = dial(port, &[VALIDATE, &get.repeat(8)].concat());
    slow_reader.read_exact(&mut [0]).unwrap();
    let mut idle = dial(port, &[VALIDATE, b"\x0Dping"].concat());
    idle.read_exact(&mut [0; 4]).unwrap();

    let stopping = thread::spawn(move || drop(server));
    assert_closed_in_silence(idle);
    let mut brief = options();
    brief.timeout = Duration::from_millis(50);
    assert_fails(TcpStore::connect("127.0.0.1", port, &brief), "could not connect");
    stopping.join().unwrap();
}
