//! The RDMA link, on a model of a device. `links.rs` checks its contract, on a real device too.

mod closing;
// Only Linux has libibverbs.
#[cfg(target_os = "linux")]
mod header;
pub mod model;
mod outages;
mod selection;

use std::io::{self, ErrorKind};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use allfold_transport::connect::{Config, Rdma, RdmaSelector};
use allfold_transport::link::{Link, LinkKind};
use allfold_transport::sys::rdma::Fabric;
use allfold_transport::{EndpointInfo, sys};
use mio::{Events, Interest, Poll, Token};

use self::model::{ModelAdapter, Network, port};
use crate::rig::{
    Node, PATIENCE, Pair, assert_joined, config, eventually, failure, fill, listener, pair,
    read_to_end, sharing,
};

fn with(rdma: Rdma) -> Config {
    Config { host_id: sys::random().to_string(), rdma: Some(rdma.into()), ..sharing() }
}

/// A host of its own, with this adapter.
pub fn host(adapter: ModelAdapter) -> Config {
    with(Rdma::among(vec![Arc::new(adapter)], RdmaSelector::default()))
}

/// A host of its own, with the devices of the real one.
pub fn on_the_device() -> Config {
    with(Rdma::new(RdmaSelector::default()))
}

/// The nodes' threads connect the queue pairs, so the nodes are kept until then.
pub fn ready_pair(caller: Config, callee: Config) -> Pair {
    let (caller, callee) = (Node::new(caller), Node::new(callee));
    ready((caller.dial(&callee.info).link(), callee.link()))
}

/// Waits until both queue pairs are connected.
fn ready((mut near, mut far): Pair) -> Pair {
    assert_eq!([&near, &far].map(|link| link.capabilities().kind), [LinkKind::Rdma; 2]);
    pass_a_byte(&mut *near, &mut *far);
    pass_a_byte(&mut *far, &mut *near);
    (near, far)
}

fn pass_a_byte(from: &mut dyn Link, to: &mut dyn Link) {
    eventually(|| {
        (to.peek(1).unwrap().is_empty() && from.write(b"!", b"").unwrap() == 1).then_some(())
    });
    eventually(|| (to.peek(1).unwrap() == b"!").then_some(()));
    to.consume(1);
}

fn linked(network: &Network) -> Pair {
    let links = ready_pair(host(network.adapter()), host(network.adapter()));
    network.state().writes.clear();
    links
}

#[test]
fn a_small_message_is_one_write_wherever_it_falls_in_the_ring() {
    let network = Network::new();
    let (mut near, mut far) = linked(&network);
    let lengths: Vec<_> = (0..500).map(|turn| 48 + turn * 977 % 8145).collect();
    for &len in &lengths {
        let message = vec![len as u8; len];
        assert_eq!(near.write(&message[..48], &message[48..]).unwrap(), len);
        assert_eq!(far.peek(len).unwrap(), message);
        far.consume(len);
        std::mem::swap(&mut near, &mut far);
    }
    // The answers carry the credit.
    assert_eq!(network.state().writes, lengths);
}

#[test]
fn a_reader_with_nothing_to_say_returns_credit_for_many_writes_at_once() {
    let network = Network::new();
    let (mut near, mut far) = linked(&network);
    for _ in 0..3000 {
        assert_eq!(near.write(b"tiny", b"").unwrap(), 4);
        assert_eq!(far.read(&mut [0; 8]).unwrap(), 4);
    }
    assert_eq!(network.state().writes.iter().filter(|&&len| len == 0).count(), 100);
}

/// The model fails this if either end overruns a queue while the other is not polling.
#[test]
fn a_peer_that_is_stopped_always_has_a_receive_for_data_and_credit() {
    for len in [1, 100, 2200, 9000, 70_000] {
        let (mut near, mut far) = linked(&Network::new());
        let message = vec![0; len];
        let flood = |link: &mut dyn Link| -> usize {
            std::iter::repeat_with(|| link.write(&[], &message).unwrap())
                .take_while(|&it| it > 0)
                .sum()
        };
        let drain = |link: &mut dyn Link| -> usize {
            let mut into = vec![0; len];
            std::iter::repeat_with(|| link.read(&mut into).unwrap()).take_while(|&it| it > 0).sum()
        };
        for _ in 0..3 {
            let (there, back) = (flood(&mut *near), flood(&mut *far));
            assert!(there > 0 && back > 0);
            assert_eq!((drain(&mut *far), drain(&mut *near)), (there, back));
        }
    }
}

#[test]
fn a_full_send_queue_wakes_its_writer_when_writes_finish() {
    let network = Network::new();
    let (mut near, mut far) = linked(&network);
    let (mut poll, mut events) = (Poll::new().unwrap(), Events::with_capacity(4));
    poll.registry().register(near.source().unwrap(), Token(0), Interest::READABLE).unwrap();
    network.state().unacknowledged = Some(Vec::new());
    while near.write(b"1", b"").unwrap() == 1 {
        assert_eq!(far.read(&mut [0]).unwrap(), 1);
    }
    assert!(near.arm(true));
    poll.poll(&mut events, Some(Duration::ZERO)).unwrap();
    assert!(events.is_empty());
    network.state().acknowledge();
    poll.poll(&mut events, Some(PATIENCE)).unwrap();
    assert!(!events.is_empty());
    assert_eq!(near.write(b"1", b"").unwrap(), 1);
}

#[test]
fn a_failed_write_names_the_route_after_all_that_had_arrived() {
    let network = Network::new();
    let (mut near, mut far) = linked(&network);
    let sent = fill(&mut *far);
    network.state().is_cut = true;
    near.write(b"lost", b"").unwrap();
    let (bytes, error) = read_to_end(&mut *near);
    assert_eq!(bytes.len(), sent);
    let words = "RDMA through model0:1:0 (RoCE v2 over IPv4, GID 127.0.0.1) failed: no answer";
    for error in [error, near.write(b"more", b"").unwrap_err()] {
        assert!(error.to_string().starts_with(words), "{error}");
    }
    drop((near, far));
    assert_eq!(network.state().queue_pairs(), 0);
}

#[test]
fn a_length_or_a_credit_that_cannot_be_is_an_error() {
    for forgery in [(256 << 10, 0), (usize::MAX, 0), (0, 2), (1, u32::MAX)] {
        let network = Network::new();
        let (mut near, mut far) = linked(&network);
        network.state().forgery = Some(forgery);
        near.write(b"1", b"").unwrap();
        assert_eq!(far.peek(1).unwrap_err().kind(), ErrorKind::InvalidData, "{forgery:?}");
    }
}

#[test]
fn ranks_on_one_host_share_memory_and_make_no_queue_pair() {
    let network = Network::new();
    let here = || Config { host_id: "here".to_owned(), ..host(network.adapter()) };
    let links = pair(here(), here());
    assert_eq!(links.0.capabilities().kind, LinkKind::SharedMemory);
    assert_eq!(network.state().queue_pairs(), 0);
    assert_joined(links);
}

#[test]
fn an_end_that_cannot_use_rdma_fails_the_dial_with_its_reason() {
    let network = Network::new();
    let able = || host(network.adapter());
    let unable = || host(ModelAdapter { refusal: Some("no memory"), ..network.adapter() });
    for (caller, callee, words) in [
        (
            unable(),
            able(),
            "no queue pair on model0:1:0 (RoCE v2 over IPv4, GID 127.0.0.1): no memory",
        ),
        (able(), unable(), "at the other end, no queue pair on model0:1:0"),
        (able(), config(), "only this end uses RDMA"),
        (config(), able(), "only the other end uses RDMA"),
    ] {
        let error = failure(&Node::new(caller), &Node::new(callee).info);
        assert!(error.starts_with(words), "{error}");
    }
}

#[test]
fn both_ends_learn_that_their_fabrics_differ() {
    let network = Network::new();
    let ports = Arc::new(vec![port(1, &[(Fabric::InfiniBand, "fe80::1")])].into());
    let other = ModelAdapter { ports, ..network.adapter() };
    let (mut near, mut far) = pair(host(network.adapter()), host(other));
    for (link, words) in [(&mut near, "is on InfiniBand"), (&mut far, "is on RoCE v2 over IPv4")] {
        let error = read_to_end(&mut **link).1.to_string();
        assert!(error.contains(words) && error.contains("ALLFOLD_RDMA_DEVICE"), "{error}");
    }
}

#[test]
fn the_link_outlives_its_tcp_connection() {
    let network = Network::new();
    let node = || Node::new(Config { reconnect: true, ..host(network.adapter()) });
    let (caller, callee, (forwarder, address)) = (node(), node(), listener());
    let (target, (sender, connections)) = (callee.address(), mpsc::channel());
    thread::spawn(move || {
        for outer in forwarder.incoming().map_while(Result::ok) {
            let inner = TcpStream::connect(target).unwrap();
            for (from, to) in [(&outer, &inner), (&inner, &outer)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
            let _ = sender.send([outer, inner]);
        }
    });
    caller.dial(&EndpointInfo { addresses: vec![address], ..callee.info.clone() });
    let (mut near, mut far) = ready((caller.link(), callee.link()));
    connections.recv().unwrap().iter().for_each(|end| end.shutdown(Shutdown::Both).unwrap());
    eventually(|| {
        near.handle_readable();
        far.handle_readable();
        pass_a_byte(&mut *near, &mut *far);
        [&near, &far].iter().all(|link| link.report().reconnections == Some(1)).then_some(())
    });
    assert_joined((near, far));
}
