//! Every kind of link keeps the same contract.

use std::io::{self, ErrorKind};
use std::thread;
use std::time::Duration;

use allfold_transport::link::{Link, LinkKind, local};
use mio::{Events, Interest, Poll, Token};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::rig::{
    PATIENCE, Pair, config, eventually, fill, pair, read_to_end, sharing, write_zero_copy,
};

/// With `ALLFOLD_TEST_RDMA`, the only kind is RDMA on this host's device.
fn every_kind(test: impl Fn(&dyn Fn() -> Pair)) {
    let of_kind = |kind, pair: Pair| {
        assert_eq!((pair.0.capabilities().kind, pair.1.capabilities().kind), (kind, kind));
        pair
    };
    // The model of a device signals through a Unix socket.
    #[cfg(unix)]
    {
        use crate::rdma::{host, model::Network, on_the_device, ready_pair};
        if std::env::var_os("ALLFOLD_TEST_RDMA").is_some() {
            return test(&|| ready_pair(on_the_device(), on_the_device()));
        }
        let network = Network::new();
        test(&|| ready_pair(host(network.adapter()), host(network.adapter())));
    }
    test(&|| of_kind(LinkKind::Tcp, pair(config(), config())));
    test(&|| of_kind(LinkKind::SharedMemory, pair(sharing(), sharing())));
    #[cfg(feature = "tls")]
    {
        let authority = crate::security::tls::Authority::new();
        test(&|| of_kind(LinkKind::Tls, pair(authority.config(), authority.config())));
    }
}

/// Head length, body length, and whether it is zero-copy.
type Writes = Vec<(usize, usize, bool)>;
/// How much to ask for, and whether by `peek`. Used in a cycle.
type Reads = Vec<(usize, bool)>;

fn for_random_traffic(test: impl Fn(Writes, Reads)) {
    let head = prop_oneof![Just(0), Just(48), 0..200usize];
    let body = prop_oneof![0..70usize, 0..5000usize, 0..700_000usize];
    let read = prop_oneof![1..100usize, 1..400_000usize];
    let traffic = (
        prop::collection::vec((head, body, any::<bool>()), 0..40),
        prop::collection::vec((read, any::<bool>()), 0..5),
    );
    let config = ProptestConfig {
        cases: 12,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Default::default()
    };
    let run = |(writes, mut reads): (Writes, Reads)| {
        reads.push((30_001, true));
        test(writes, reads);
        Ok(())
    };
    TestRunner::new(config).run(&traffic, run).unwrap();
}

fn stream_for(writes: &Writes) -> Vec<u8> {
    let len: usize = writes.iter().map(|(head, body, _)| head + body).sum();
    (0..len as u32).map(|at| (at.wrapping_mul(0x9e37_79b1) >> 24) as u8).collect()
}

/// Makes `writes`, while it reads the same. It sleeps whenever it can
/// do neither, so a lost signal fails it.
fn converse(link: &mut dyn Link, writes: &Writes, reads: &Reads, stream: &[u8]) -> io::Result<()> {
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(4));
    if let Some(socket) = link.source() {
        poll.registry().register(socket, Token(0), Interest::READABLE | Interest::WRITABLE)?;
    }
    let (mut writes, mut reads) = (writes.iter(), reads.iter().cycle());
    let (mut head, mut body, mut rest, mut zero_copy) = (&[][..], &[][..], stream, false);
    let (mut writing, mut reading, mut received) = (true, !stream.is_empty(), 0);
    let mut buffer = vec![0; 400_000];
    while writing || reading {
        let mut progress = 0;
        if head.len() + body.len() > 0 {
            progress =
                if zero_copy { write_zero_copy(link, head, body) } else { link.write(head, body) }?;
            (head, body) =
                (&head[progress.min(head.len())..], &body[progress.saturating_sub(head.len())..]);
        } else if let Some(next) = writes.next() {
            (head, rest) = rest.split_at(next.0);
            (body, rest) = rest.split_at(next.1);
            (zero_copy, progress) = (next.2, 1);
        } else if writing && link.flush()? {
            (writing, progress) = (false, 1);
        }
        if reading {
            let len = read_some(link, *reads.next().unwrap(), &mut buffer)?;
            assert!(buffer[..len] == stream[received..][..len], "wrong bytes at {received}");
            (received, progress) = (received + len, progress + len);
            reading = received < stream.len();
        }
        if progress == 0 && link.arm(writing) {
            poll.poll(&mut events, Some(PATIENCE))?;
            assert!(!events.is_empty(), "no signal came");
            link.handle_readable();
        }
    }
    Ok(())
}

fn read_some(
    link: &mut dyn Link,
    (wanted, peek): (usize, bool),
    into: &mut [u8],
) -> io::Result<usize> {
    if !peek {
        return link.read(&mut into[..wanted]);
    }
    let bytes = link.peek(wanted)?;
    let len = bytes.len().min(wanted);
    into[..len].copy_from_slice(&bytes[..len]);
    link.consume(len);
    Ok(len)
}

fn swap((mut near, mut far): Pair, writes: &Writes, reads: &Reads) {
    let stream = stream_for(writes);
    thread::scope(|scope| {
        scope.spawn(|| converse(&mut *far, writes, reads, &stream).unwrap());
        converse(&mut *near, writes, reads, &stream).unwrap();
    });
}

#[test]
fn any_traffic_arrives_in_order_both_ways() {
    every_kind(|pair| for_random_traffic(|writes, reads| swap(pair(), &writes, &reads)));
}

#[test]
fn many_small_writes_arrive() {
    every_kind(|pair| swap(pair(), &vec![(48, 8, false); 5000], &vec![(20, true)]));
}

#[test]
fn zero_copy_pages_that_outrun_the_socket_come_before_later_writes() {
    let writes = vec![(48, 12 << 20, true), (48, 8, false), (0, 3 << 20, true)];
    every_kind(|pair| swap(pair(), &writes, &vec![(4096, false)]));
}

#[test]
fn the_local_link_reads_back_any_traffic() {
    for_random_traffic(|writes, reads| {
        converse(&mut *local(), &writes, &reads, &stream_for(&writes)).unwrap()
    });
    assert_eq!(fill(&mut *local()), 256 << 10);
}

#[test]
fn a_full_link_delivers_all_that_it_took_before_the_end() {
    every_kind(|pair| {
        let (mut near, mut far) = pair();
        let taken = fill(&mut *near);
        assert!(near.arm(true), "there is neither room nor anything to read");
        let reader = thread::spawn(move || read_to_end(&mut *far));
        eventually(|| (near.flush().unwrap() && !near.is_draining()).then_some(()));
        drop(near);
        let (bytes, end) = reader.join().unwrap();
        assert!(bytes == vec![7; taken]);
        assert_eq!(end.kind(), ErrorKind::UnexpectedEof);
    });
}

/// A link is read just before each sleep, and that must not cause a signal.
#[test]
fn an_idle_link_lets_its_reader_sleep() {
    every_kind(|pair| {
        let ((mut near, mut far), mut poll) = (pair(), Poll::new().unwrap());
        let both = Interest::READABLE | Interest::WRITABLE;
        poll.registry().register(near.source().unwrap(), Token(0), both).unwrap();
        let mut assert_sleeps = |link: &mut dyn Link| {
            let mut events = Events::with_capacity(4);
            let is_woken = |_| {
                link.handle_readable();
                assert!(link.peek(1).unwrap().is_empty() && link.arm(false));
                poll.poll(&mut events, Some(Duration::from_millis(5))).unwrap();
                !events.is_empty()
            };
            assert!(!(0..100).all(is_woken));
        };
        assert_sleeps(&mut *near);

        // The same holds once a full link has room again.
        let mut unread = fill(&mut *near);
        near.arm(true);
        let mut buffer = vec![0; 1 << 16];
        eventually(|| {
            near.flush().unwrap();
            unread -= far.read(&mut buffer).unwrap();
            (unread == 0).then_some(())
        });
        eventually(|| (near.write(b"", b"1").unwrap() == 1).then_some(()));
        assert_sleeps(&mut *near);
    });
}

// Only Linux can make one thread's system calls fail.
#[cfg(target_os = "linux")]
#[test]
fn a_shortage_of_buffers_only_delays_a_write() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
    let fail_this_threads_sends = || {
        let step = |code: u32, jt, jf, k| libc::sock_filter { code: code as u16, jt, jf, k };
        let mut steps = [
            step(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0),
            step(BPF_JMP | BPF_JEQ | BPF_K, 1, 0, libc::SYS_sendto as u32),
            step(BPF_JMP | BPF_JEQ | BPF_K, 0, 1, libc::SYS_sendmsg as u32),
            step(BPF_RET | BPF_K, 0, 0, libc::SECCOMP_RET_ERRNO | libc::ENOBUFS as u32),
            step(BPF_RET | BPF_K, 0, 0, libc::SECCOMP_RET_ALLOW),
        ];
        let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        // SAFETY: the program outlives the calls, and the kernel copies it.
        unsafe {
            assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
            assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program), 0);
        }
    };
    let mut links = pair(config(), config());
    thread::scope(|scope| {
        scope.spawn(|| {
            fail_this_threads_sends();
            assert_eq!(links.0.write(b"head", b"short").unwrap(), 0);
            assert_eq!(links.0.write(b"head", &[0; 5000]).unwrap(), 0);
            assert_eq!(write_zero_copy(&mut *links.0, b"head", &[0; 5000]).unwrap(), 0);
        });
    });
    crate::rig::assert_joined(links);
}

#[test]
fn writing_to_a_dropped_link_fails() {
    every_kind(|pair| {
        let (mut near, _) = pair();
        eventually(|| {
            near.handle_readable();
            near.write(b"anyone", b"there?").err()
        });
    });
}

// Only Linux has zero-copy sends.
#[cfg(target_os = "linux")]
#[test]
fn zero_copy_does_not_copy() {
    let (mut near, mut far) = pair(config(), config());
    assert!(near.capabilities().zero_copy_from == 128 << 10);
    let mut body = vec![1; 4096];
    assert_eq!(write_zero_copy(&mut *near, b"head", &body).unwrap(), 4100);
    assert!(near.flush().unwrap());
    body.fill(2);
    drop(near);
    assert!(read_to_end(&mut *far).0 == [b"head", &body[..]].concat());
}
