//! Makes and frees the handles that C holds.

use crate::arguments::{Out, check};
use crate::status::{Result, guard};

/// The body of a function that makes a handle.
pub(crate) unsafe fn create<T>(out: *mut *mut T, make: impl FnOnce() -> Result<T>) -> Result {
    // SAFETY: the header's rules.
    unsafe { Out::handle(out, "out") }?.give(make()?);
    Ok(())
}

/// The whole of a function that frees a handle.
pub(crate) unsafe fn free<T>(handle: *mut T) {
    if !handle.is_null() {
        // SAFETY: by the header's rules it came from `give`, and nothing else uses it.
        guard(|| Ok(check(handle, "handle").map(|()| drop(unsafe { Box::from_raw(handle) }))?));
    }
}
