//! The host's share of stream-ordered accesses: raising signals, and using links.
//!
//! A callback hands over each job when its stream reaches it. Nothing here calls CUDA, since the
//! driver makes other threads' calls wait while the program frees memory or loads a kernel.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use allfold_transport::SignalAdd;

use super::link::Span;
use super::state::State;
use crate::nccl::watch::NOTICE_TIME;
use crate::nccl::{Gpu, Stream};
use crate::{Operation, Result};

pub(super) struct Proxy {
    state: Arc<State>,
    /// `None` ends the thread.
    jobs: Sender<Option<Job>>,
    /// How many callbacks streams have yet to run.
    callbacks: AtomicU64,
    /// How many jobs the thread has been given, and how many it has done.
    given: AtomicU64,
    done: AtomicU64,
}

/// One access over a link.
pub(super) struct Job {
    pub operation: Operation,
    pub limit: Duration,
    pub direction: Direction,
    /// A rank, and an offset in bytes.
    pub place: (usize, usize),
    /// Valid until `buffer` is dropped.
    pub data: Span,
    pub buffer: Option<Box<dyn Send>>,
}

#[derive(Clone, Copy)]
pub(super) enum Direction {
    Put(Option<SignalAdd>),
    Get,
}

impl Proxy {
    pub fn new(state: &Arc<State>) -> (Arc<Self>, Receiver<Option<Job>>) {
        let (jobs, queue) = mpsc::channel();
        let (callbacks, given, done) = Default::default();
        (Arc::new(Self { state: state.clone(), jobs, callbacks, given, done }), queue)
    }

    /// Adds to a signal in mapped memory once `stream` has done its work so far.
    ///
    /// # Safety
    ///
    /// The stream is not capturing.
    pub unsafe fn signal_after(
        self: &Arc<Self>,
        on: (&Gpu, &Stream),
        operation: Operation,
        to: usize,
        add: SignalAdd,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.after(on, operation, move |Self { state, .. }| {
                let _ = state.add(operation, to, add).map_err(|it| state.fail(operation, it));
            })
        }
    }

    /// Queues `job` once `stream` has done its work so far.
    ///
    /// # Safety
    ///
    /// The stream is not capturing. By then the job's data is ready to be sent, or free to be filled.
    pub unsafe fn submit_after(self: &Arc<Self>, on: (&Gpu, &Stream), job: Job) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.after(on, job.operation, |proxy| {
                proxy.given.fetch_add(1, SeqCst);
                // If the thread has ended, this drops the job, which releases its stream.
                let _ = proxy.jobs.send(Some(job));
            })
        }
    }

    unsafe fn after(
        self: &Arc<Self>,
        (gpu, stream): (&Gpu, &Stream),
        operation: Operation,
        callback: impl FnOnce(&Self) + Send + 'static,
    ) -> Result<()> {
        let proxy = self.clone();
        self.callbacks.fetch_add(1, SeqCst);
        // SAFETY: the caller's promise.
        unsafe {
            stream.then(gpu, operation, move || {
                callback(&proxy);
                proxy.callbacks.fetch_sub(1, SeqCst);
            })
        }
    }

    /// A test for whether the jobs that it has been given so far are done.
    pub fn catch_up(&self) -> impl Fn() -> bool {
        let given = self.given.load(SeqCst);
        move || self.done.load(SeqCst) >= given
    }

    /// Whether no stream has work left for it.
    pub fn is_idle(&self) -> bool {
        self.callbacks.load(SeqCst) == 0 && self.catch_up()()
    }

    /// Makes an access now, on the caller's thread.
    ///
    /// # Safety
    ///
    /// The job's data is valid.
    pub unsafe fn access(&self, job: &Job) -> Result<()> {
        self.state.check(job.operation)?;
        let group = self.state.group().with_timeout(job.limit);
        // SAFETY: the caller's promise.
        unsafe {
            match job.direction {
                Direction::Put(add) => self.state.links.put(&group, job.data, job.place, add),
                Direction::Get => self.state.links.get(&group, job.data, job.place),
            }
        }
    }

    /// The thread's body.
    pub fn run(&self, queue: Receiver<Option<Job>>) {
        let mut has_failed = false;
        for job in queue.iter().map_while(|job| job) {
            // SAFETY: the promise of `submit_after`.
            if !has_failed && let Err(error) = unsafe { self.access(&job) } {
                self.state.fail(job.operation, error);
                has_failed = true;
                thread::sleep(NOTICE_TIME);
            }
            drop(job.buffer);
            self.done.fetch_add(1, SeqCst);
        }
    }

    pub fn stop(&self) {
        let _ = self.jobs.send(None);
    }
}
