//! Tests that need much memory or time: `cargo test --test heavy -- --ignored`.

#[allow(dead_code, reason = "shared with the suite")]
#[path = "suite/support.rs"]
mod support;
#[allow(dead_code, unused_macros, reason = "shared with the suite")]
#[path = "suite/world.rs"]
mod world;

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use allfold::{ReduceOp, Transport};

use crate::support::{MIB, assert_receives, pattern};
use crate::world::World;

#[test]
#[ignore = "needs 9 GiB of memory"]
fn more_than_4_gib_in_one_message() {
    const WORDS: u64 = (1 << 29) + 1001;
    for link in [Transport::Tcp, Transport::Auto] {
        World::new(link, 2).run(|context| {
            let context = context.with_timeout(Duration::from_secs(600));
            let mut words: Vec<_> =
                (0..WORDS).map(|index| if context.rank() == 0 { index } else { 0 }).collect();
            if context.rank() == 0 {
                context.send(&words, 1, 0).unwrap();
            } else {
                assert_eq!(context.recv(&mut words, 0, 0).unwrap().bytes as u64, 8 * WORDS);
            }
            assert!(words.iter().copied().eq(0..WORDS));
            context.all_reduce(&mut words, ReduceOp::Sum).unwrap();
            assert!(words.iter().copied().eq((0..WORDS).map(|index| 2 * index)));
        });
    }
}

/// Bytes a second, in each direction of each connection.
const CAP: f64 = 16e6;

/// Forwards connections to one rank, and counts the bytes of each.
struct Proxy {
    front: TcpListener,
    /// Where the rank is told to listen.
    back: SocketAddr,
    closing: AtomicBool,
    carried: Mutex<Vec<Arc<AtomicUsize>>>,
}

impl Proxy {
    fn new() -> Self {
        let bind = || TcpListener::bind("127.0.0.1:0").unwrap();
        Self {
            front: bind(),
            back: bind().local_addr().unwrap(),
            closing: false.into(),
            carried: Mutex::default(),
        }
    }

    fn serve(&self) {
        for near in self.front.incoming().take_while(|_| !self.closing.load(SeqCst)) {
            let (near, Ok(far)) = (near.unwrap(), TcpStream::connect(self.back)) else { continue };
            let carried = Arc::new(AtomicUsize::new(0));
            for (from, to) in [(&near, &far), (&far, &near)] {
                let (from, to, carried) =
                    (from.try_clone().unwrap(), to.try_clone().unwrap(), carried.clone());
                thread::spawn(move || pump(from, to, &carried));
            }
            self.carried.lock().unwrap().push(carried);
        }
    }

    fn close(&self) {
        self.closing.store(true, SeqCst);
        TcpStream::connect(self.front.local_addr().unwrap()).unwrap();
    }
}

fn pump(mut from: TcpStream, mut to: TcpStream, carried: &AtomicUsize) {
    let mut buffer = vec![0; 64 << 10];
    to.set_nodelay(true).unwrap();
    while let Ok(len @ 1..) = from.read(&mut buffer) {
        thread::sleep(Duration::from_secs_f64(len as f64 / CAP));
        carried.fetch_add(len, SeqCst);
        if to.write_all(&buffer[..len]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Write);
}

/// The time of one message through proxies, and the bytes of the busiest connection.
fn through_proxies(streams: usize, message: &[u8]) -> (Duration, usize) {
    let proxies = [(); 2].map(|()| Arc::new(Proxy::new()));
    let servers = proxies.clone().map(|proxy| thread::spawn(move || proxy.serve()));
    let world = World::new(Transport::Tcp, 2).with(|rank, options| {
        let (front, port) = (proxies[rank].front.local_addr().unwrap(), proxies[rank].back.port());
        (options.advertise, options.ports, options.streams) =
            (Some(front.to_string()), Some(port..=port), streams);
    });
    let times = world.run(|context| {
        context.barrier().unwrap();
        let began = Instant::now();
        if context.rank() == 0 {
            context.send(message, 1, 0).unwrap()
        } else {
            assert_receives(&context, 0, 0, message)
        }
        began.elapsed()
    });
    proxies.iter().for_each(|proxy| proxy.close());
    servers.into_iter().for_each(|server| server.join().unwrap());
    let connections = proxies.iter().flat_map(|proxy| proxy.carried.lock().unwrap().clone());
    (times[0], connections.map(|carried| carried.load(SeqCst)).max().unwrap())
}

#[test]
#[ignore = "needs several seconds"]
fn four_capped_streams_carry_three_times_what_one_does() {
    let message = pattern(0, 64 * MIB);
    let [(slow, alone), (fast, busiest)] = [1, 4].map(|streams| through_proxies(streams, &message));
    println!("one stream: {slow:.2?}; four: {fast:.2?}; ratio {:.2}", slow.div_duration_f64(fast));
    // The busiest connection's bytes decide the time.
    assert!(alone >= message.len() && 3 * busiest <= alone, "{busiest} bytes against {alone}");
}
