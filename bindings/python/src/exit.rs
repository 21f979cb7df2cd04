//! Closes groups after the last Python code has run, so that exit handlers and finalisers can use them.

use std::sync::{Arc, Mutex, Once, PoisonError, Weak};

use allfold::Context;
use pyo3::Python;

use crate::interrupt::Detached;

/// While Python runs, its lock is taken only with the GIL, so a forked child never finds it locked.
static OPEN: Mutex<Vec<Weak<Detached<Context>>>> = Mutex::new(Vec::new());

pub fn close_at_exit(_: Python<'_>, context: &Arc<Detached<Context>>) {
    static REGISTRATION: Once = Once::new();
    REGISTRATION.call_once(|| {
        // SAFETY: we hold the GIL, and `close_all` does not use the interpreter. If Python's table of
        // such functions is full, the process exits without a goodbye to its peers.
        unsafe { pyo3::ffi::Py_AtExit(Some(close_all)) };
    });
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    open.retain(|context| context.strong_count() > 0);
    open.push(Arc::downgrade(context));
}

extern "C" fn close_all() {
    let open = std::mem::take(&mut *OPEN.lock().unwrap_or_else(PoisonError::into_inner));
    for context in open.iter().rev().filter_map(Weak::upgrade) {
        // Nobody is left to hear of a failure.
        Context::clone(&context).close().ok();
    }
}
