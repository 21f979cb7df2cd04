//! Closes groups and devices after the last Python code has run, so that exit handlers and finalisers can use them.

use std::sync::{Arc, Mutex, Once, PoisonError, Weak};

use allfold::Context;
use pyo3::Python;

use crate::detached::Detached;

/// What must tell its peers that it is leaving, or finish a trace.
pub trait Close: Send + Sync + 'static {
    fn close(&self);
}

impl Close for Detached<Context> {
    fn close(&self) {
        // No Python code is left to raise a failure in.
        Context::clone(self).close().ok();
    }
}

/// While Python runs, its lock is taken only with the GIL, so a forked child never finds it locked.
static OPEN: Mutex<Vec<Weak<dyn Close>>> = Mutex::new(Vec::new());

pub fn close_at_exit(_: Python<'_>, handle: &Arc<impl Close>) {
    static REGISTRATION: Once = Once::new();
    REGISTRATION.call_once(|| {
        // SAFETY: we hold the GIL, and `close_all` does not use the interpreter. If Python's table of
        // such functions is full, the process exits without telling its peers.
        unsafe { pyo3::ffi::Py_AtExit(Some(close_all)) };
    });
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    open.retain(|handle| handle.strong_count() > 0);
    open.push(Arc::downgrade(handle) as Weak<dyn Close>);
}

extern "C" fn close_all() {
    let open = std::mem::take(&mut *OPEN.lock().unwrap_or_else(PoisonError::into_inner));
    open.iter().rev().filter_map(Weak::upgrade).for_each(|handle| handle.close());
}
