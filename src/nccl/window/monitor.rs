//! Enforces the time limits of streams' waits, and releases the streams when the window ends.
//!
//! A signal that has reached its threshold does not show that a wait is over: it may be reset, or wrap,
//! before the stream gets there. So each wait has a *mark*, a hidden signal that its stream sets after it.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::state::State;
use crate::nccl::wait;
use crate::nccl::watch::NOTICE_TIME;
use crate::{Error, Operation, Result};

pub(super) const STREAM_WAIT: Operation = Operation::named("enqueue_wait_signal");
/// A stream compares by a signed difference, which leaves room for [`RELEASED`] only below this.
pub(super) const MAX_THRESHOLD: u64 = 1 << 62;
/// A value that meets every stream's wait, whatever peers still add to it.
const RELEASED: u64 = MAX_THRESHOLD + (1 << 61);
/// How often it looks for a failure.
const TICK: Duration = Duration::from_millis(50);

/// It never calls CUDA, so it works while the program is blocked there.
pub(super) struct Monitor {
    state: Arc<State>,
    waits: Mutex<Waits>,
}

struct Waits {
    /// Each with its mark. Streams may have passed some of them.
    enqueued: Vec<(StreamWait, usize)>,
    free_marks: Vec<usize>,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct StreamWait {
    pub signal: usize,
    pub threshold: u64,
    pub from: Vec<usize>,
    pub start: Instant,
    pub limit: Duration,
}

impl Monitor {
    pub fn new(state: &Arc<State>, marks: Range<usize>) -> Arc<Self> {
        let waits = Waits { enqueued: Vec::new(), free_marks: marks.collect() };
        Arc::new(Self { state: state.clone(), waits: Mutex::new(waits) })
    }

    /// Watches a wait that a stream is about to be given, and returns the mark that the stream must
    /// set to 1 after it. If all the marks are in use, it waits for one.
    pub fn watch(&self, wait: StreamWait) -> Result<usize> {
        let (limit, mut wait, mut taken) = (wait.limit, Some(wait), 0);
        wait::poll(STREAM_WAIT, limit, || {
            let mut waits = self.lock();
            // Under the lock, so that no wait is added after the release.
            self.state.check(STREAM_WAIT)?;
            if waits.free_marks.is_empty() {
                self.forget_passed(&mut waits);
            }
            let Some(mark) = waits.free_marks.pop() else { return Ok(false) };
            self.store(mark, 0);
            waits.enqueued.extend(wait.take().map(|wait| (wait, mark)));
            taken = mark;
            Ok(true)
        })?;
        Ok(taken)
    }

    pub fn reset_signal(&self, operation: Operation, signal: usize) -> Result<u64> {
        // Under the lock, so that no reset undoes the release.
        let _waits = self.lock();
        self.state.check(operation)?;
        self.state.host.reset_signal(signal)
    }

    /// The waits that would hold up their streams now.
    pub fn unmet(&self) -> Vec<StreamWait> {
        let mut waits = self.lock();
        self.forget_passed(&mut waits);
        let is_unmet = |wait: &&StreamWait| {
            self.load(wait.signal).wrapping_sub(wait.threshold).cast_signed().is_negative()
        };
        waits.enqueued.iter().map(|(wait, _)| wait).filter(is_unmet).cloned().collect()
    }

    /// The thread's body. It runs until the window ends.
    pub fn run(&self) {
        let error = loop {
            match self.state.check_notices(STREAM_WAIT).and_then(|()| self.check_waits()) {
                Ok(()) => thread::park_timeout(TICK),
                Err(error) => break error,
            }
        };
        self.state.fail(STREAM_WAIT, error);
        if !self.unmet().is_empty() {
            thread::sleep(NOTICE_TIME);
        }
        for (wait, _) in self.lock().enqueued.drain(..) {
            self.store(wait.signal, RELEASED);
        }
    }

    /// Fails if a wait has run out of time, or has lost the ranks that it needs.
    fn check_waits(&self) -> Result<()> {
        let mut waits = self.unmet();
        if let Some(late) = waits.iter().find(|wait| wait.start.elapsed() >= wait.limit) {
            let (after, ranks) = (late.limit, late.from.clone());
            return Err(Error::TimedOut { operation: STREAM_WAIT, after, ranks });
        }
        waits.retain(|wait| wait.start.elapsed() >= TICK);
        waits.dedup_by(|later, earlier| later.from == earlier.from);
        for wait in waits {
            let StreamWait { signal, threshold, ref from, .. } = wait;
            match self.state.host.wait_signal(signal, threshold, from, Duration::ZERO) {
                Ok(()) | Err(Error::TimedOut { .. }) => {}
                // Its stream may have passed it, and its signal been reset, since the list was made.
                Err(error) if self.unmet().contains(&wait) => return Err(error),
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn forget_passed(&self, Waits { enqueued, free_marks }: &mut Waits) {
        let passed = enqueued.extract_if(.., |(_, mark)| self.load(*mark) != 0);
        free_marks.extend(passed.map(|(_, mark)| mark));
    }

    fn lock(&self) -> MutexGuard<'_, Waits> {
        self.waits.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn load(&self, signal: usize) -> u64 {
        self.state.own_signal(signal).map_or(0, |word| word.load(SeqCst))
    }

    fn store(&self, signal: usize, value: u64) {
        self.state.own_signal(signal).inspect(|word| word.store(value, SeqCst));
    }
}
