//! Collects calls in batches, which a thread encodes and writes. A caller never waits for
//! the disk: if that falls too far behind, calls are dropped and counted.

use std::fs::{self, File};
use std::io::{self, Write};
use std::mem;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use allfold_transport::foreign::contain;
use allfold_transport::{log, sys};

use super::format::{self, Block, Call, Calls, EXTENSION, Ending, Kind, Membership, Process};

/// The most calls in a batch, at 32 bytes each.
pub(super) const BATCH: usize = 4096;
/// The most batches that wait for the disk.
pub(super) const QUEUE: usize = 32;
/// How many of a batch's latest kinds a call is compared with.
const LOOK_BACK: usize = 8;
/// How long the end of a trace waits for the disk to take each batch.
const CLOSE_LIMIT: Duration = Duration::from_secs(5);
/// The same, during a panic.
const PANIC_LIMIT: Duration = Duration::from_millis(200);

/// A [`Kind`] in a form that is cheap to make and to compare.
pub(crate) trait Describe: Copy + PartialEq + Send + 'static {
    fn describe(&self) -> Kind;
}

struct Batch<K> {
    until: u64,
    dropped: u64,
    groups: Vec<Membership>,
    kinds: Vec<K>,
    calls: Vec<Call>,
}

impl<K> Batch<K> {
    fn new() -> Self {
        let calls = Vec::with_capacity(BATCH);
        Self { until: 0, dropped: 0, groups: Vec::new(), kinds: Vec::new(), calls }
    }
}

/// Dropping it waits until all is written, unless the disk has stalled.
pub(crate) struct Writer<K: Describe> {
    zero: Instant,
    last_start: u64,
    batch: Batch<K>,
    /// It has room for `QUEUE` batches, and the last one.
    queue: SyncSender<Batch<K>>,
    /// The batches that the thread has written and emptied.
    spares: Receiver<Batch<K>>,
    /// How many have gone into `queue`, and not come out of `spares`.
    in_flight: usize,
}

impl<K: Describe> Writer<K> {
    /// Starts a new file in `directory`, which is made if need be.
    pub fn create(directory: &Path, host_id: String, job: Option<String>) -> io::Result<Self> {
        fs::create_dir_all(directory)?;
        let (host, pid) = (sys::host_name(), std::process::id());
        let is_plain = |it: &char| it.is_ascii_alphanumeric() || *it == '-';
        let plain_host: String = host.chars().take_while(is_plain).take(64).collect();
        let name = format!("{plain_host}_{pid}_{:08x}.{EXTENSION}", sys::random() as u32);
        let (zero, epoch) = read_both_clocks();
        let process = Process { host, host_id, pid, job, epoch };
        Self::start(File::create_new(directory.join(name))?, &process, zero)
    }

    pub(super) fn start(
        mut file: impl Write + Send + 'static,
        process: &Process,
        zero: Instant,
    ) -> io::Result<Self> {
        file.write_all(&format::header(process))?;
        let ((queue, batches), (give_back, spares)) =
            (mpsc::sync_channel(QUEUE + 1), mpsc::sync_channel(QUEUE + 1));
        thread::Builder::new().name("allfold-trace".into()).spawn(move || {
            if let Err(error) = write_all(file, batches, give_back) {
                contain(|| log!(WARN, "the trace ends here, since it cannot be written: {error}"));
            }
        })?;
        Ok(Self { zero, last_start: 0, batch: Batch::new(), queue, spares, in_flight: 0 })
    }

    /// The time in the file. It is never before a start.
    #[inline]
    pub fn now(&self) -> u64 {
        let elapsed = self.zero.elapsed();
        (elapsed.as_secs() * 1_000_000_000 + u64::from(elapsed.subsec_nanos())).max(self.last_start)
    }

    /// The time for a call that starts now. No two are the same, however coarse the clock.
    #[inline]
    pub fn next_start(&mut self) -> u64 {
        self.last_start = self.now().max(self.last_start + 1);
        self.last_start
    }

    pub fn add_group(&mut self, group: u64, rank: usize, size: usize) {
        let joined = self.now();
        self.batch.groups.push(Membership { group, rank, size, joined });
    }

    /// Records a call that ends now.
    #[inline(always)]
    pub fn add_call(&mut self, kind: K, sequence: u64, start: u64, ending: Ending) {
        let (end, kinds) = (self.now(), &mut self.batch.kinds);
        let back = kinds.iter().rev().take(LOOK_BACK).position(|known| *known == kind);
        let back = back.unwrap_or_else(|| {
            kinds.push(kind);
            0
        });
        let kind = (kinds.len() - 1 - back) as u32;
        self.batch.calls.push(Call { kind, ending, sequence, start, end });
        if self.batch.calls.len() == BATCH {
            self.flush();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.batch.calls.is_empty() && self.batch.groups.is_empty() && self.batch.dropped == 0
    }

    /// Passes what has been recorded to the thread, if that has room.
    #[cold]
    pub fn flush(&mut self) {
        if let Ok(spare) = self.spares.try_recv() {
            self.in_flight -= 1;
            self.send(spare);
        } else if self.in_flight < QUEUE {
            self.send(Batch::new());
        } else if self.batch.calls.len() == BATCH {
            self.batch.dropped += BATCH as u64;
            self.batch.calls.clear();
            self.batch.kinds.clear();
        }
    }

    fn send(&mut self, next: Batch<K>) {
        self.batch.until = self.now();
        // If the thread has ended, it has logged why. The queue then looks full for good.
        let _ = self.queue.try_send(mem::replace(&mut self.batch, next));
        self.in_flight += 1;
    }
}

impl<K: Describe> Drop for Writer<K> {
    fn drop(&mut self) {
        self.send(Batch::new());
        let limit = if thread::panicking() { PANIC_LIMIT } else { CLOSE_LIMIT };
        let written =
            (0..self.in_flight).try_for_each(|_| self.spares.recv_timeout(limit).map(drop));
        if written == Err(RecvTimeoutError::Timeout) {
            contain(|| log!(WARN, "the end of the trace may be lost, since its disk has stalled"));
        }
    }
}

fn write_all<K: Describe>(
    mut file: impl Write,
    batches: Receiver<Batch<K>>,
    give_back: SyncSender<Batch<K>>,
) -> io::Result<()> {
    let mut bytes = Vec::new();
    for Batch { until, dropped, groups, mut kinds, calls } in batches {
        let described = kinds.drain(..).map(|kind| kind.describe()).collect();
        let block = Block { until, dropped, groups, kinds: described, calls: Calls(calls) };
        bytes.clear();
        format::put_record(&block, &mut bytes);
        file.write_all(&bytes)?;
        let Calls(mut calls) = block.calls;
        calls.clear();
        let _ = give_back.try_send(Batch { until, dropped: 0, groups: Vec::new(), kinds, calls });
    }
    Ok(())
}

/// One moment by the steady clock, and in nanoseconds since 1970. Of a few tries it takes the
/// quickest, since the thread may lose its core between the two.
fn read_both_clocks() -> (Instant, u64) {
    let attempt = |_| {
        let (before, wall) = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed());
        (before.elapsed(), before, wall.unwrap_or(Duration::ZERO))
    };
    let (_, zero, wall) = (0..4).map(attempt).min().expect("there are four");
    (zero, wall.as_nanos() as u64)
}
