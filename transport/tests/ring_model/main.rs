//! Model-checks the shared-memory ring and its sleep protocol: the real source, on loom's atomics.
//!
//! A byte used out of turn is reported as a race, and a lost wake-up as a deadlock.

// The model does not depend on the system, so loom is built for one.
#![cfg(target_os = "linux")]

#[allow(dead_code, unused_imports, reason = "the model does not read by copying")]
#[path = "../../src/link/shm/copy.rs"]
mod copy;
mod memory;
#[path = "../../src/link/shm/ring.rs"]
mod ring;
#[path = "../../src/link/shm/stores.rs"]
mod stores;

use std::rc::Rc;

use loom::sync::{Condvar, Mutex};
use memory::{Bulk, Bytes};
use ring::{Cell, Control, Reader, Ring, Writer};

/// Stands for the socket: a ring is remembered until someone sleeps.
#[derive(Default)]
struct Doorbell(Mutex<bool>, Condvar);

impl Doorbell {
    fn ring(&self) {
        *self.0.lock().unwrap() = true;
        self.1.notify_one();
    }

    fn sleep(&self) {
        let mut rung = self.0.lock().unwrap();
        while !std::mem::take(&mut *rung) {
            rung = self.1.wait(rung).unwrap();
        }
    }
}

struct Parts(Control, [Cell; 4], Bulk);

impl Parts {
    fn new() -> Self {
        let cell = |_| Cell { stamp: Default::default(), inline: Bytes::new() };
        Self(Control::default(), std::array::from_fn(cell), Bytes::new())
    }

    fn ring(&self) -> Ring<'_> {
        Ring { control: &self.0, cells: &self.1, bulk: &self.2 }
    }
}

/// Checks that writes of these head and body lengths arrive, and then the end of the stream.
fn check(preemptions: usize, writes: &'static [(usize, usize)]) {
    let total: usize = writes.iter().map(|(head, body)| head + body).sum();
    let stream = move || (1..=total).map(|at| at as u8).collect::<Vec<_>>();
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    model.check(move || {
        let shared = Rc::new((Parts::new(), Doorbell::default(), Doorbell::default()));
        let theirs = shared.clone();
        loom::thread::spawn(move || {
            let (parts, for_bytes, for_room) = &*theirs;
            let ring = parts.ring();
            let (mut writer, stream, mut at) = (Writer::default(), stream(), 0);
            for (head, body) in writes {
                let (middle, end) = (at + head, at + head + body);
                while at < end {
                    let (head, body) = stream[at..end].split_at(middle.saturating_sub(at));
                    let taken = writer.write(ring, head, body, || for_bytes.ring());
                    if taken == 0 && ring.arm_writer(|| writer.has_room(ring)) {
                        for_room.sleep();
                    }
                    at += taken;
                }
            }
        });

        let (parts, for_bytes, for_room) = &*shared;
        let ring = parts.ring();
        let (mut reader, mut received) = (Reader::default(), Vec::new());
        while received.len() < stream().len() {
            let bytes = reader.peek(ring).unwrap();
            received.extend_from_slice(bytes);
            match bytes.len() {
                0 if ring.arm_reader(|| reader.has_bytes(ring)) => for_bytes.sleep(),
                0 => loom::thread::yield_now(),
                len => reader.consume(ring, len, || for_room.ring()),
            }
        }
        assert_eq!(received, stream());
    });
}

#[test]
fn one_message_and_the_end_wake_the_reader() {
    check(5, &[(48, 8)]);
}

#[test]
fn cells_are_reused_only_after_they_are_read() {
    check(2, &[(1, 1); 5]);
}

#[test]
fn bulk_bytes_are_reused_only_after_they_are_read() {
    check(2, &[(48, 190)]);
}
