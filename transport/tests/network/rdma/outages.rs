//! Ports that are down, devices that fail, and connecting that is slow.

use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use allfold_transport::connect::{Config, Rdma, RdmaSelector};
use allfold_transport::link::Link;
use allfold_transport::sys::rdma::Fabric::{InfiniBand, RoceV2Ipv4};

use super::model::{ModelAdapter, Network, port};
use super::{host, linked, ready, ready_pair, with};
use crate::rig::{Node, PATIENCE, Pair, assert_joined, eventually, read_to_end};

const BRIEF: Duration = Duration::from_millis(200);

/// Keeps both ends going until `is_done`. Neither may fail or take a byte.
fn stall((near, far): &mut Pair, mut is_done: impl FnMut() -> bool) {
    eventually(|| {
        for link in [&mut *near, &mut *far] {
            assert_eq!(link.write(b"early", b"").unwrap(), 0);
        }
        is_done().then_some(())
    });
}

fn await_error(link: &mut dyn Link) -> String {
    eventually(|| link.check_host().and_then(|()| link.peek(1).map(drop)).err()).to_string()
}

#[test]
fn connecting_blocks_no_call_and_is_tried_again_after_a_timeout() {
    let (network, (outcomes, awaited), (attempts, made)) =
        (Network::new(), mpsc::channel(), mpsc::channel());
    let awaited = Mutex::new(awaited);
    let on_connect = Arc::new(move |_| {
        attempts.send(()).unwrap();
        awaited.lock().unwrap().recv_timeout(PATIENCE).unwrap()
    });
    let slow = ModelAdapter { on_connect, ..network.adapter() };
    let (caller, callee) = (Node::new(host(slow)), Node::new(host(network.adapter())));
    let mut links = (caller.dial(&callee.info).link(), callee.link());
    for outcome in [Err(ErrorKind::TimedOut), Err(ErrorKind::NetworkUnreachable), Ok(())] {
        stall(&mut links, || made.try_recv().is_ok());
        stall(&mut links, || true);
        assert!(links.0.is_draining() && links.1.is_draining(), "closing would lose the bytes");
        outcomes.send(outcome.map_err(io::Error::from)).unwrap();
    }
    let mut links = ready(links);
    assert!(!links.0.is_draining() && !links.1.is_draining());
    assert_joined(links);
}

#[test]
fn both_ends_learn_why_one_could_not_connect_within_the_peer_timeout() {
    let network = Network::new();
    let on_connect = Arc::new(|_| Err(ErrorKind::TimedOut.into()));
    let unable = host(ModelAdapter { on_connect, ..network.adapter() });
    let (caller, callee) =
        (Node::new(host(network.adapter())), Node::new(Config { peer_timeout: BRIEF, ..unable }));
    let (mut far, mut near) = (caller.dial(&callee.info).link(), callee.link());
    let error = read_to_end(&mut *near).1.to_string();
    assert!(error.starts_with("RDMA through model0:1:0") && error.contains("timed out"), "{error}");
    assert_eq!(read_to_end(&mut *far).1.to_string(), format!("at the other end, {error}"));
}

#[test]
fn a_new_link_waits_for_the_port_of_the_rendezvous_and_takes_no_other() {
    let network = Network::new();
    let (own, other) = ((RoceV2Ipv4, "::ffff:127.0.0.1"), (RoceV2Ipv4, "::ffff:10.0.0.1"));
    let (indices, used) = mpsc::channel();
    let on_connect = Arc::new(move |index| indices.send(index).map_err(io::Error::other));
    let ports = Arc::new(Mutex::new(vec![port(1, &[own]), port(2, &[other])]));
    let adapter = ModelAdapter { ports: ports.clone(), on_connect, ..network.adapter() };
    let config = with(Rdma::among(vec![Arc::new(adapter)], RdmaSelector::default()));
    let rdma = config.rdma.clone().unwrap();
    let route = rdma.check(None).unwrap();

    ports.lock().unwrap()[0].is_active = false;
    ports.lock().unwrap().push(port(3, &[(InfiniBand, "fe80::1")]));
    assert!(rdma.check(None).unwrap_err().to_string().starts_with("the port is down: model0:1."));
    let (caller, callee) = (Node::new(config), Node::new(host(network.adapter())));
    let mut links = (caller.dial(&callee.info).link(), callee.link());
    assert_eq!(links.0.report().rdma, Some(route));
    let looks = network.state().looks_at_ports;
    stall(&mut links, || network.state().looks_at_ports > looks + 3);

    // The port comes back with its GIDs in another order.
    ports.lock().unwrap()[0] = port(1, &[other, own]);
    assert_joined(ready(links));
    assert_eq!(used.try_iter().collect::<Vec<_>>(), [1]);
}

#[test]
fn a_link_that_is_dropped_while_it_connects_frees_its_queue_pair() {
    let (network, (attempts, made)) = (Network::new(), mpsc::channel());
    let on_connect = Arc::new(move |_| {
        let _ = attempts.send(());
        Err(ErrorKind::TimedOut.into())
    });
    let unable = host(ModelAdapter { on_connect, ..network.adapter() });
    let caller = Node::new(Config { peer_timeout: Duration::MAX, ..unable });
    let callee = Node::new(host(network.adapter()));
    let mut links = (caller.dial(&callee.info).link(), callee.link());
    stall(&mut links, || made.try_recv().is_ok());
    drop(links);
    eventually(|| (network.state().queue_pairs() == 0).then_some(()));
}

#[test]
fn both_ends_of_an_idle_link_learn_that_a_device_has_failed() {
    let network = Network::new();
    let (mut near, mut far) = linked(&network);
    network.state().has_device_failed = true;
    let error = await_error(&mut *near);
    assert!(error.starts_with("RDMA through model0:1:0") && error.contains("broken"), "{error}");
    assert_eq!(read_to_end(&mut *far).1.to_string(), format!("at the other end, {error}"));
}

#[test]
fn a_write_that_the_device_never_finishes_fails_the_link_but_slow_ones_do_not() {
    let network = Network::new();
    let impatient = Config { peer_timeout: BRIEF, ..host(network.adapter()) };
    let (_far, mut near) = ready_pair(host(network.adapter()), impatient);
    for _ in 0..3 {
        network.state().delayed = Some(Vec::new());
        assert_eq!(near.write(b"slow", b"").unwrap(), 4);
        near.check_host().unwrap();
        std::thread::sleep(BRIEF);
        network.state().deliver();
    }
    network.state().delayed = Some(Vec::new());
    assert_eq!(near.write(b"lost", b"").unwrap(), 4);
    near.check_host().unwrap();
    assert!(near.peek(1).unwrap().is_empty());
    assert!(await_error(&mut *near).contains("a write has had no answer for 400ms"));
}
