//! What a dial ends in.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use allfold_transport::connect::Config;
use allfold_transport::engine::Admission;
use allfold_transport::link::LinkKind;
use allfold_transport::{EndpointId, EndpointInfo, Loss};

use crate::rig::{
    Node, assert_joined, config, eventually, failure, info, listener, pair, read_to_close,
    read_to_end, sharing,
};

const PREAMBLE: &[u8] = b"allfold\0\x02\0\0\0";
const CALLEE: EndpointId = EndpointId(u128::from_le_bytes(*b"the callee's id."));
const CALLER: EndpointId = EndpointId(u128::from_le_bytes(*b"the caller's id."));

/// The four turns of a handshake, written out by hand.
fn golden() -> [Vec<u8>; 4] {
    let request: [&[u8]; 5] = [
        b"\x42\0\0\0the caller's id.",
        b"\x01\0\0\0h\x04\0\0\0here\x07\0\0\0",
        b"\x01\0\0\0\x03\0",
        b"\x01\0\0\0\x09\0\0\0[::1]:900",
        b"\0\0\0\0\0\0\0\0\0\0",
    ];
    [
        [PREAMBLE, b"\x11\0\0\0the callee's id.\0"].concat(),
        [PREAMBLE, b"\x02\0\0\0\0\0"].concat(),
        request.concat(),
        b"\x01\0\0\0\0".to_vec(),
    ]
}

fn expect(mut stream: &TcpStream, bytes: &[u8]) {
    stream.set_read_timeout(Some(crate::rig::PATIENCE)).unwrap();
    let mut heard = vec![0; bytes.len()];
    stream.read_exact(&mut heard).unwrap();
    assert_eq!(heard.escape_ascii().to_string(), bytes.escape_ascii().to_string());
}

/// An address that refuses connections for as long as the socket lives.
fn dead_address() -> (impl Sized, SocketAddr) {
    let (listener, address) = listener();
    let holder = TcpStream::connect(address).unwrap();
    let address = holder.local_addr().unwrap();
    ((listener, holder), address)
}

#[test]
fn a_caller_says_the_golden_bytes_and_reads_nothing_past_them() {
    let [greeting, reception, request, answer] = golden();
    let (listener, address) = listener();
    let mut caller = Node::new(config());
    caller.info = info(CALLER, &["[::1]:900".parse().unwrap()]);
    caller.dial(&info(CALLEE, &[address]));
    // It dials again when cut off at either stage.
    drop(listener.accept());
    let stream = listener.accept().unwrap().0;
    expect(&stream, &greeting);
    (&stream).write_all(&reception).unwrap();
    expect(&stream, &request);
    drop(stream);

    let stream = listener.accept().unwrap().0;
    expect(&stream, &greeting);
    (&stream).write_all(&[&reception, &answer, &b"data"[..]].concat()).unwrap();
    expect(&stream, &request);
    assert_eq!(caller.link().peek(4).unwrap(), b"data");
}

#[test]
fn a_callee_says_the_golden_bytes_and_reads_nothing_past_them() {
    let [greeting, reception, request, answer] = golden();
    let callee = Node::new(Config { id: CALLEE, ..config() });
    let mut stream = TcpStream::connect(callee.address()).unwrap();
    stream.write_all(&[&greeting, &request, &b"data"[..]].concat()).unwrap();
    expect(&stream, &[reception, answer].concat());
    assert_eq!(callee.link().peek(4).unwrap(), b"data");
    assert_eq!(
        *callee.board.callers.lock().unwrap(),
        [info(CALLER, &["[::1]:900".parse().unwrap()])]
    );
}

#[test]
fn a_caller_that_goes_while_it_is_welcomed_is_abandoned() {
    let [greeting, _, request, _] = golden();
    let callee = Node::new(Config { id: CALLEE, ..config() });
    let undecided = callee.board.admissions.lock().unwrap();
    let mut stream = TcpStream::connect(callee.address()).unwrap();
    stream.write_all(&[greeting, request].concat()).unwrap();
    eventually(|| callee.board.callers.lock().unwrap().pop());
    // With the reception unread, this resets the connection.
    drop(stream);
    drop(undecided);
    // A system that delivers the reset late makes a link, which has ended.
    if let Some(mut link) = callee.link_unless_abandoned() {
        assert_eq!(read_to_end(&mut *link).0, b"");
    }
}

#[test]
fn another_version_is_an_error_with_both() {
    let (listener, address) = listener();
    let other = thread::spawn(move || {
        let mut stream = listener.accept().unwrap().0;
        stream.write_all(b"allfold\0\x63\0\0\0").unwrap();
        read_to_close(&stream)
    });
    let node = Node::new(config());
    let error = failure(&node, &info(CALLEE, &[address]));
    assert!(error.contains("version 99") && error.contains("version 2:"), "{error}");
    other.join().unwrap();

    let mut stream = TcpStream::connect(node.address()).unwrap();
    stream.write_all(b"allfold\0\x63\0\0\0and whatever that version says").unwrap();
    assert!(read_to_close(&stream).starts_with(PREAMBLE));
}

#[test]
fn another_endpoint_refuses_without_naming_itself() {
    let (caller, other) = (Node::new(config()), Node::new(config()));
    assert!(matches!(caller.dial(&info(CALLEE, &[other.address()])).loss(), Loss::Refused { .. }));
    let mut stream = TcpStream::connect(other.address()).unwrap();
    stream.write_all(&golden()[0]).unwrap();
    assert_eq!(read_to_close(&stream), [PREAMBLE, b"\x01\0\0\0\x01"].concat());
    assert!(other.board.callers.lock().unwrap().is_empty());
}

#[test]
fn a_dropped_connector_refuses() {
    let gone = Node::new(config()).info;
    let loss = Node::new(config()).dial(&gone).loss();
    assert!(
        matches!(loss, Loss::Refused { address, .. } if address == gone.addresses[0]),
        "{loss:?}"
    );
}

#[test]
fn a_forwarder_with_nothing_behind_it_refuses() {
    let (listener, address) = listener();
    thread::spawn(move || listener.incoming().for_each(drop));
    assert!(matches!(
        Node::new(config()).dial(&info(CALLEE, &[address])).loss(),
        Loss::Refused { .. }
    ));
}

#[test]
fn a_later_address_serves_when_earlier_ones_refuse() {
    let (caller, callee, other) = (Node::new(config()), Node::new(config()), Node::new(config()));
    let (_holder, dead) = dead_address();
    caller.dial(&info(callee.info.id, &[dead, other.address(), callee.address()]));
    assert_joined((caller.link(), callee.link()));
}

#[test]
fn an_endpoint_without_addresses_is_a_loss() {
    assert!(matches!(Node::new(config()).dial(&info(CALLEE, &[])).loss(), Loss::Garbled { .. }));
}

#[test]
fn a_crossed_dial_tries_again_and_a_callee_that_is_gone_has_left() {
    let (caller, callee) = (Node::new(config()), Node::new(config()));
    callee.board.admissions.lock().unwrap().extend([
        Admission::SimultaneousOpen,
        Admission::SimultaneousOpen,
        Admission::Gone,
    ]);
    assert_eq!(caller.dial(&callee.info).loss(), Loss::Left);
    assert_eq!(*callee.board.callers.lock().unwrap(), vec![caller.info.clone(); 3]);
}

#[test]
fn a_callee_that_has_given_the_caller_up_has_not_exited() {
    let (caller, callee) = (Node::new(config()), Node::new(config()));
    callee.board.admissions.lock().unwrap().push_back(Admission::Rejected);
    let loss = caller.dial(&callee.info).loss();
    assert!(!loss.has_exited() && format!("{loss:?}").contains("given this rank up"), "{loss:?}");
}

#[test]
fn a_dial_that_is_no_longer_wanted_ends_quietly() {
    let (listener, address) = listener();
    let caller = Node::new(config());
    caller.dial(&info(CALLEE, &[address]));
    let stream = listener.accept().unwrap().0;
    caller.board.wanted.store(false, Ordering::SeqCst);
    drop(stream);
    assert!(caller.hears_nothing_for(Duration::from_millis(200)));
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn memory_is_shared_only_if_both_allow_it_on_one_host() {
    let elsewhere = Config { host_id: "there".to_owned(), ..sharing() };
    for (caller, callee) in [(sharing(), config()), (config(), sharing()), (sharing(), elsewhere)] {
        let links = pair(caller, callee);
        assert_eq!(
            (links.0.capabilities().kind, links.1.capabilities().kind),
            (LinkKind::Tcp, LinkKind::Tcp)
        );
        assert_joined(links);
    }
}

#[test]
fn streams_follow_the_first_link_and_spread_over_the_addresses() {
    let (caller, callee) = (Node::new(Config { streams: 4, ..config() }), Node::new(config()));
    let second = callee.connector.listen(&[Ipv4Addr::LOCALHOST.into()], None).unwrap()[0];
    caller.dial(&EndpointInfo { addresses: vec![callee.address(), second], ..callee.info.clone() });
    assert_joined((caller.link(), callee.link()));
    for address in [second, callee.address(), second] {
        let stream = caller.stream();
        assert_eq!(stream.report().peer_address.unwrap(), address);
        assert_joined((stream, callee.stream()));
    }
}

#[test]
fn shared_memory_needs_no_streams() {
    let (caller, callee) = (Node::new(Config { streams: 4, ..sharing() }), Node::new(sharing()));
    assert_joined((caller.dial(&callee.info).link(), callee.link()));
    assert!(caller.hears_nothing_for(Duration::from_millis(200)));
}

#[test]
fn a_full_port_range_is_named() {
    let (_taken, address) = listener();
    let ports = address.port()..=address.port();
    let error = Node::new(config()).connector.listen(&[address.ip()], Some(ports)).unwrap_err();
    assert!(
        error.to_string().contains(&format!("no port from {0} to {0}", address.port())),
        "{error}"
    );
}

#[test]
fn both_families_link_where_the_host_has_them() {
    let on: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    let on: Vec<_> = on.into_iter().filter(|&ip| TcpListener::bind((ip, 0)).is_ok()).collect();
    let (caller, callee) = (Node::new(config()), Node::new(config()));
    for (address, ip) in callee.connector.listen(&on, None).unwrap().into_iter().zip(on) {
        assert_eq!(address.ip(), ip);
        assert_joined((caller.dial(&info(callee.info.id, &[address])).link(), callee.link()));
    }
}

#[tokio::test]
async fn a_connector_lives_and_dies_inside_a_runtime() {
    assert_joined(pair(config(), config()));
}
