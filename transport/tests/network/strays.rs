//! Connections that are not ranks.

use std::io::Write;
use std::net::TcpStream;

use crate::rig::{Node, assert_joined, config, read_to_close};

#[test]
fn noise_is_hung_up_on_without_a_word() {
    let callee = Node::new(config());
    let noises: [&[u8]; 4] = [
        b"GET / HTTP/1.1\r\n\r\n",
        &[0xff; 999],
        b"allfold\0\x02\0\0\0\xff\xff\xff\xff",
        b"allfold\0\x02\0\0\0\x01\0\0\0?",
    ];
    for noise in noises {
        let mut stray = TcpStream::connect(callee.address()).unwrap();
        stray.write_all(noise).unwrap();
        assert_eq!(read_to_close(&stray), b"");
    }
    assert_joined((Node::new(config()).dial(&callee.info).link(), callee.link()));
}

#[test]
fn a_silent_flood_is_bounded_and_keeps_no_rank_out() {
    let callee = Node::new(config());
    let strays: Vec<_> = (0..100).map(|_| TcpStream::connect(callee.address()).unwrap()).collect();
    assert_joined((Node::new(config()).dial(&callee.info).link(), callee.link()));
    for evicted in &strays[..100 - 64] {
        assert_eq!(read_to_close(evicted), b"");
    }
    // The newest has not timed out, so the others were evicted.
    strays[99].set_nonblocking(true).unwrap();
    assert_eq!(strays[99].peek(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn a_crowd_of_ranks_all_get_in() {
    let (caller, callee) = (Node::new(config()), Node::new(config()));
    for _ in 0..80 {
        caller.dial(&callee.info);
    }
    for _ in 0..80 {
        assert_eq!(caller.link().capabilities().kind, callee.link().capabilities().kind);
    }
}
