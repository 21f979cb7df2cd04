//! The TCP store across a fork, and with few descriptors. Each test has a process to itself.

use std::io::{self, Write};
use std::time::Duration;

use allfold::Error;
use allfold::store::Store;

use crate::strays::{assert_closed_in_silence, dial};
use crate::support::*;

pub fn limit_descriptors(count: libc::rlim_t) {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls are given a valid `rlimit`.
    unsafe {
        assert_eq!(libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit), 0);
        limit.rlim_cur = count;
        assert_eq!(libc::setrlimit(libc::RLIMIT_NOFILE, &limit), 0);
    }
}

/// Whether this is the child.
fn fork() -> bool {
    // SAFETY: no other thread uses the standard streams, and the C library resets its allocator.
    let process = unsafe { libc::fork() };
    assert!(process >= 0);
    process == 0
}

fn exit_fork(success: bool) -> ! {
    // SAFETY: `_exit` may always be called.
    unsafe { libc::_exit(i32::from(!success)) }
}

#[test]
fn a_server_out_of_descriptors_drops_strays_and_goes_on() {
    if child_argument().is_some() {
        limit_descriptors(48);
        return serve_for_parent();
    }
    let mut server =
        Process::rerun("unix::a_server_out_of_descriptors_drops_strays_and_goes_on", "");
    let port = server.port();
    let mut flood: Vec<_> = (0..100).map(|_| dial(port, b"")).collect();
    assert_closed_in_silence(flood.remove(0));
    assert_eq!(connect(port).add("count", 1), Ok(1));
}

#[test]
fn stores_that_come_and_go_leave_no_descriptor() {
    if child_argument().is_none() {
        let name = "unix::stores_that_come_and_go_leave_no_descriptor";
        return assert!(Process::rerun(name, "").succeeds());
    }
    limit_descriptors(48);
    let (lasting, _) = server_and_client();
    for cycle in 1..=1000 {
        assert_eq!(server_and_client().1.add("count", 1), Ok(1));
        assert_eq!(connect(lasting.address().port()).add("count", 1), Ok(cycle));
    }
}

#[test]
fn a_fork_gets_errors_and_does_its_parent_no_harm() {
    if child_argument().is_none() {
        let name = "unix::a_fork_gets_errors_and_does_its_parent_no_harm";
        return assert!(Process::rerun(name, "").succeeds());
    }
    let (server, store) = server_and_client();
    if fork() {
        let refused = matches!(store.add("count", 10), Err(Error::Forked { .. }));
        drop((server, store));
        exit_fork(refused);
    }
    let mut status = -1;
    // SAFETY: `status` is a valid place for the result.
    unsafe { libc::wait(&mut status) };
    assert_eq!(status, 0);
    assert_eq!(store.add("count", 1), Ok(1));
    assert_eq!(connect(server.address().port()).add("count", 1), Ok(2));
}

#[test]
fn a_fork_does_not_hide_the_servers_death() {
    if child_argument().is_some() {
        let server = serve(&options());
        println!("port={}", server.address().port());
        io::stdin().lines().next();
        if fork() {
            println!("forked");
        }
        io::stdin().lines().for_each(drop);
        exit_fork(true);
    }
    let mut server = Process::rerun("unix::a_fork_does_not_hide_the_servers_death", "");
    let store = connect(server.port());
    // The fork lives for as long as this is open.
    let mut input = server.child.stdin.take().unwrap();
    writeln!(input).unwrap();
    server.announced("forked").unwrap();
    drop(server);
    assert_fails(store.wait(&["never"], Duration::from_secs(10)), "the connection failed");
    assert_fails(store.get("key"), "refused");
}
