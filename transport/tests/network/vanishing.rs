//! Hosts that stop answering, each in a network namespace that its test makes.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use allfold_transport::Loss;
use allfold_transport::link::Link;

use crate::processes::impatient;
use crate::rig::{Node, assert_joined, config, eventually, failure, fill, info, listener, pair};

/// Moves this thread, and all that it starts, to a network with nothing but loopback.
fn isolate() {
    // SAFETY: the call takes no pointer.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0, "{}", io::Error::last_os_error());
    run("ip", "link set lo up");
}

fn drop_packets(matching: &str) {
    run(
        "nft",
        &format!(
            "add table inet cut ; add chain inet cut in {{ type filter hook input priority 0 ; }} ; add rule inet cut in {matching} drop"
        ),
    );
}

fn run(program: &str, arguments: &str) {
    assert!(Command::new(program).args(arguments.split(' ')).status().unwrap().success());
}

fn assert_condemned(link: &mut dyn Link) {
    let start = Instant::now();
    let error = eventually(|| {
        thread::sleep(Duration::from_millis(100));
        link.check_host().and_then(|()| link.peek(1).map(drop)).err()
    });
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    assert!(start.elapsed() < Duration::from_secs(8), "{:?}", start.elapsed());
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_vanished_host_is_found_whether_the_link_is_idle_sending_or_full() {
    isolate();
    let [mut idle, mut sending, mut full] = [(); 3].map(|()| pair(impatient(), impatient()));
    while fill(&mut *full.0) > 0 {
        thread::sleep(Duration::from_millis(100));
    }
    drop_packets("meta l4proto tcp");
    assert_eq!(sending.0.write(b"into the", b"void").unwrap(), 12);
    for link in [&mut sending.0, &mut idle.0, &mut full.0] {
        assert_condemned(&mut **link);
    }
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_host_that_vanishes_before_or_during_the_handshake_is_unreachable() {
    isolate();
    let (caller, callee) = (Node::new(impatient()), Node::new(config()));
    // Connections open, but the greeting is lost.
    drop_packets("tcp flags & psh == psh");
    assert!(failure(&caller, &callee.info).contains("timed out"));
    drop_packets("meta l4proto tcp");
    assert_eq!(failure(&caller, &callee.info), "no answer in 2s");
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_silent_address_holds_up_neither_a_link_nor_a_refusal() {
    isolate();
    let (caller, callee, (_listener, silent)) =
        (Node::new(config()), Node::new(config()), listener());
    drop_packets(&format!("tcp dport {}", silent.port()));
    let (start, id, address) = (Instant::now(), callee.info.id, callee.address());
    assert_joined((caller.dial(&info(id, &[silent, address])).link(), callee.link()));
    drop(callee);
    assert!(matches!(caller.dial(&info(id, &[address, silent])).loss(), Loss::Refused { .. }));
    assert!(start.elapsed() < Duration::from_secs(8));
}

#[test]
#[ignore = "needs root and iproute2"]
fn listeners_share_a_port_from_the_range_and_the_ipv6_wildcard_takes_ipv4() {
    isolate();
    let (caller, callee) = (Node::new(config()), Node::new(config()));
    let listen = |on: &[_]| callee.connector.listen(on, Some(5000..=5009)).unwrap();
    let both = listen(&[Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
    let wildcard = listen(&[Ipv6Addr::UNSPECIFIED.into()]);
    assert_eq!([both[0], both[1], wildcard[0]].map(|address| address.port()), [5000, 5000, 5001]);
    caller.dial(&info(callee.info.id, &[SocketAddr::from((Ipv4Addr::LOCALHOST, 5001))]));
    assert_joined((caller.link(), callee.link()));
}
