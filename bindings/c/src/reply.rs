//! What passes between allfold and a callback.

use std::ffi::{c_int, c_void};

use crate::arguments::{Checked, borrow_mut, copy_bytes};
use crate::status::{Status, guard};

/// Called once allfold has no more use for `user`, unless the call that took it failed.
pub type Release = Option<unsafe extern "C" fn(user: *mut c_void)>;

/// A callback's own data.
pub(crate) struct User(*mut c_void, Release);

// SAFETY: the header says that callbacks run on any thread, and at the same time.
unsafe impl Send for User {}
// SAFETY: as above.
unsafe impl Sync for User {}

impl User {
    pub unsafe fn new(data: *mut c_void, release: Release) -> Self {
        Self(data, release)
    }

    pub fn get(&self) -> *mut c_void {
        self.0
    }
}

impl Drop for User {
    fn drop(&mut self) {
        if let Some(release) = self.1 {
            // SAFETY: the header's rules.
            unsafe { release(self.0) };
        }
    }
}

/// Where a callback leaves its value or, if it fails, a text that says why.
pub struct Reply(Checked<Option<Vec<u8>>>);

impl Reply {
    /// Runs a callback. Gives its value, if it left one, or why it failed.
    pub(crate) fn of(
        name: &str,
        callback: impl FnOnce(*mut Self) -> c_int,
    ) -> Checked<Option<Vec<u8>>> {
        let mut reply = Self(Ok(None));
        match (callback(&raw mut reply), reply.0) {
            (0, Ok(value)) => Ok(value),
            (_, Err(reason)) => Err(format!("the callback `{name}` gave a bad reply: {reason}")),
            (code, Ok(None)) => Err(format!("the callback `{name}` returned {code}")),
            (_, Ok(Some(text))) => {
                Err(format!("the callback `{name}` failed: {}", String::from_utf8_lossy(&text)))
            }
        }
    }
}

/// Copies `length` bytes into `reply`, in place of any earlier ones. If this fails, so does the
/// callback, whatever it returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_reply_set(
    reply: *mut Reply,
    data: *const c_void,
    length: usize,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let reply = borrow_mut(reply, "reply")?;
        reply.0 = copy_bytes(data.cast(), length, "data").map(Some);
        reply.0.as_ref().map(drop).map_err(|reason| reason.clone().into())
    })
}
