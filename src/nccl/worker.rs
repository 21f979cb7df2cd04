//! A thread that runs other threads' calls.

use std::mem;
use std::sync::mpsc::{self, Receiver, Sender};

pub(super) type Job<'a> = Box<dyn FnOnce() + Send + 'a>;

/// The callers' end of the thread's queue. The queue ends when this is dropped.
pub(super) struct Worker(Sender<Job<'static>>);

impl Worker {
    /// The thread must run each job of the queue.
    pub fn new() -> (Self, Receiver<Job<'static>>) {
        let (jobs, queue) = mpsc::channel();
        (Self(jobs), queue)
    }

    /// Runs `call` on the thread, and waits for it.
    pub fn run<T: Send>(&self, call: impl FnOnce() -> T + Send) -> T {
        let ((running, finished), mut outcome) = (mpsc::channel::<()>(), None);
        // One value, so that `running` is dropped last even if the job never runs.
        let parts = (call, &mut outcome, running);
        let job: Job<'_> = Box::new(move || {
            let (call, outcome, _running) = { parts };
            *outcome = Some(call());
        });
        // SAFETY: `recv` returns only once the job has dropped `running`, and has done with its borrows.
        let _ = self.0.send(unsafe { mem::transmute::<Job<'_>, Job<'static>>(job) });
        let _ = finished.recv();
        outcome.expect("the thread runs each job")
    }
}
