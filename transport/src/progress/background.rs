//! The thread that drives when no caller does, so that posted work overlaps computation and a busy
//! rank still answers its peers.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{Guard, Progress, Scheduler};

/// How long callers may be away before the background thread takes over.
const PATIENCE: Duration = Duration::from_millis(10);

impl<S: Scheduler> Progress<S> {
    pub(crate) fn start_background(self: &Arc<Self>) -> io::Result<JoinHandle<()>> {
        let progress = self.clone();
        let handle = thread::Builder::new()
            .name("allfold-progress".into())
            .spawn(move || progress.stand_by())?;
        self.background.get_or_init(|| handle.thread().clone());
        Ok(handle)
    }

    pub(crate) fn stop_background(&self) {
        self.lock().threads.stopping = true;
        self.request_background();
    }

    fn stand_by(&self) {
        let mut seen = 0;
        loop {
            let activity = self.activity.load(Relaxed);
            if !self.background_requested.swap(false, Relaxed) && activity != seen {
                // Taking the lock to look would stall the caller that is spinning under it.
                seen = activity;
                self.housekeeping_due.store(true, Relaxed);
                thread::park_timeout(PATIENCE);
                continue;
            }
            let mut core = self.lock();
            if !core.threads.driven {
                core.take_over(seen);
            }
            core.flush();
            core.run_callbacks();
            let (stopping, dormant) =
                (core.threads.stopping, core.threads.driven && self.activity.load(Relaxed) == seen);
            core.threads.background_dormant = dormant;
            core.release_without_callbacks();
            if stopping {
                return;
            } else if dormant {
                thread::park();
            }
        }
    }
}

impl<S: Scheduler> Guard<'_, S> {
    /// Drives until a caller does. It never spins: the cores belong to the computation.
    fn take_over(&mut self, seen: usize) {
        self.threads.background_driving = true;
        let mut last_housekeeping = Instant::now();
        while !self.threads.stopping
            && !self.threads.driven
            && (self.scheduler.is_busy() || self.progress.activity.load(Relaxed) == seen)
        {
            if !self.step() {
                self.sleep(None);
            }
            let now = Instant::now();
            if now - last_housekeeping >= PATIENCE {
                self.do_housekeeping(now);
                last_housekeeping = Instant::now();
            }
            if self.has_callbacks() {
                self.run_callbacks();
            } else if self.progress.contenders.load(Relaxed) > 0 {
                self.give_way();
            }
        }
        self.threads.background_driving = false;
        // A driver may be waiting for the poller.
        self.threads.unpark_all();
    }
}
