//! Lets the library's threads run Python code, until the interpreter is about to end.
//!
//! Python stops for ever a thread that asks for the GIL while it is being torn down, and closing a
//! group waits for that thread. So callbacks end before then.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

/// How long exit waits for a callback, which may be blocked on anything.
const PATIENCE: Duration = Duration::from_secs(5);

static RUNNING: PerProcess<AtomicUsize> = PerProcess::new();
static HAVE_ENDED: AtomicBool = AtomicBool::new(false);

/// Runs `code` with the GIL, unless Python is exiting.
pub fn call_back<T>(code: impl FnOnce(Python<'_>) -> T) -> Option<T> {
    let running = RUNNING.get();
    running.fetch_add(1, SeqCst);
    let outcome = if HAVE_ENDED.load(SeqCst) { None } else { Python::try_attach(code) };
    running.fetch_sub(1, SeqCst);
    outcome
}

/// For after the last exit handler.
#[pyfunction]
pub fn end_callbacks(py: Python<'_>) {
    HAVE_ENDED.store(true, SeqCst);
    let began = Instant::now();
    while RUNNING.get().load(SeqCst) > 0 && began.elapsed() < PATIENCE {
        py.detach(|| std::thread::sleep(Duration::from_millis(1)));
    }
    crate::log::deliver(py);
}

/// A value that starts afresh in a forked child, which has none of the threads that were using it.
pub struct PerProcess<T>(AtomicPtr<(u32, T)>);

impl<T: Default + Sync> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    pub fn get(&self) -> &'static T {
        loop {
            let current = self.0.load(SeqCst);
            // SAFETY: it is null, or a box that is never freed.
            match unsafe { current.as_ref() } {
                Some((pid, value)) if *pid == std::process::id() => return value,
                _ => {
                    let fresh = Box::into_raw(Box::new((std::process::id(), T::default())));
                    self.0.compare_exchange(current, fresh, SeqCst, SeqCst).ok();
                }
            }
        }
    }
}
