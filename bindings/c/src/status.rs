//! How a call ended: a code for the caller, and the details for its thread.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use allfold::Error;

use crate::arguments::{Out, to_c_text, to_int};

/// How a call ended. Later versions may add codes: treat any but ALLFOLD_OK as a failure.
///
/// cbindgen:rename-all=None
#[repr(i32)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(non_camel_case_types, reason = "these are the names in C")]
pub enum Status {
    ALLFOLD_OK = 0,
    /// The arguments make no sense. Nothing was sent.
    ALLFOLD_REFUSED = 1,
    /// A rank that the call needs has died, left or vanished. Ranks: that one.
    ALLFOLD_PEER_LOST = 2,
    /// One rank could not connect to another. Ranks: the one dialled, then the one that dialled.
    ALLFOLD_UNREACHABLE = 3,
    /// The time limit passed. Ranks: those that it was waiting for.
    ALLFOLD_TIMED_OUT = 4,
    /// Two ranks made different calls at the same point. Ranks: both.
    ALLFOLD_MISMATCH = 5,
    /// A message is longer than the buffer. It stays queued, unless the filter has ALLFOLD_TRUNCATE.
    /// Ranks: its sender.
    ALLFOLD_TOO_LONG = 6,
    /// A rank ended the group on purpose. Ranks: that one.
    ALLFOLD_ABORTED = 7,
    /// The request was cancelled before it finished.
    ALLFOLD_CANCELLED = 8,
    /// The group has been closed.
    ALLFOLD_CLOSED = 9,
    /// A forked child used something that its parent made.
    ALLFOLD_FORKED = 10,
    /// The others shrank the group without this rank. Ranks: the survivors.
    ALLFOLD_EVICTED = 11,
    /// Too few ranks answered a shrink. Ranks: those that did.
    ALLFOLD_NO_MAJORITY = 12,
    /// A setting is unknown or missing, or its value cannot be used.
    ALLFOLD_BAD_SETTING = 13,
    /// The ranks could not form a group. Ranks: those at fault, if known.
    ALLFOLD_RENDEZVOUS_FAILED = 14,
    /// A store failed.
    ALLFOLD_STORE_FAILED = 15,
    /// Something is larger than allfold accepts.
    ALLFOLD_OVER_LIMIT = 16,
    /// The operating system refused something.
    ALLFOLD_SYSTEM_ERROR = 17,
    /// This build of the library lacks the feature.
    ALLFOLD_UNSUPPORTED = 18,
    /// A bug in allfold.
    ALLFOLD_INTERNAL_ERROR = 19,
    /// A failure that has no code of its own.
    ALLFOLD_FAILED = 20,
    /// NCCL, the CUDA driver or the GPU is missing or unusable. The CPU's collectives still work.
    ALLFOLD_NO_GPU = 21,
    /// NCCL or the CUDA driver gave an error.
    ALLFOLD_GPU_ERROR = 22,
}

pub(crate) type Result<T = (), E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) struct Failure {
    status: Status,
    message: CString,
    ranks: Vec<c_int>,
}

impl Failure {
    pub fn new(status: Status, message: &str) -> Self {
        Self { status, message: to_c_text(message), ranks: Vec::new() }
    }

    pub fn not_built_in(feature: &str) -> Self {
        let message = format!("this allfold was built without the feature `{feature}`");
        Self::new(Status::ALLFOLD_UNSUPPORTED, &message)
    }
}

/// A bare sentence is the reason to refuse an argument.
impl From<String> for Failure {
    fn from(reason: String) -> Self {
        Self::new(Status::ALLFOLD_REFUSED, &reason)
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        use Status::*;
        let status = match &error {
            Error::Refused { .. } => ALLFOLD_REFUSED,
            Error::PeerLost { .. } => ALLFOLD_PEER_LOST,
            Error::Unreachable { .. } => ALLFOLD_UNREACHABLE,
            Error::TimedOut { .. } => ALLFOLD_TIMED_OUT,
            Error::Mismatch { .. } => ALLFOLD_MISMATCH,
            Error::TooLong { .. } => ALLFOLD_TOO_LONG,
            Error::Aborted { .. } => ALLFOLD_ABORTED,
            Error::Cancelled { .. } => ALLFOLD_CANCELLED,
            Error::Closed { .. } => ALLFOLD_CLOSED,
            Error::Forked { .. } => ALLFOLD_FORKED,
            Error::Evicted { .. } => ALLFOLD_EVICTED,
            Error::NoMajority { .. } => ALLFOLD_NO_MAJORITY,
            Error::Setting { .. } | Error::MissingSetting { .. } => ALLFOLD_BAD_SETTING,
            Error::Disagreement { .. } | Error::Rendezvous { .. } => ALLFOLD_RENDEZVOUS_FAILED,
            Error::Store { .. } | Error::StoreTimedOut { .. } => ALLFOLD_STORE_FAILED,
            Error::Limit { .. } => ALLFOLD_OVER_LIMIT,
            Error::System { .. } => ALLFOLD_SYSTEM_ERROR,
            Error::NoGpu { .. } => ALLFOLD_NO_GPU,
            Error::Gpu { .. } => ALLFOLD_GPU_ERROR,
            _ => ALLFOLD_FAILED,
        };
        let mut ranks: Vec<_> = error.ranks().into_iter().map(to_int).collect();
        // C has no other way to learn which rank dialled.
        if let Error::Unreachable { from, .. } = error {
            ranks.push(to_int(from));
        }
        Self { ranks, ..Self::new(status, &error.to_string()) }
    }
}

thread_local! {
    /// Reached with `try_with`, since it is gone by the time that `atexit` handlers call us.
    static LAST: RefCell<Option<Failure>> = const { RefCell::new(None) };
}

/// The boundary: runs `body`, stops any panic, and keeps a failure for this thread to ask about.
#[inline]
pub(crate) fn guard(body: impl FnOnce() -> Result) -> Status {
    let failure = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return Status::ALLFOLD_OK,
        Ok(Err(failure)) => failure,
        Err(panic) => {
            let formatted = panic.downcast_ref::<String>().map(String::as_str);
            let text = formatted.or(panic.downcast_ref().copied()).unwrap_or("no message");
            Failure::new(Status::ALLFOLD_INTERNAL_ERROR, &format!("a bug in allfold: {text}"))
        }
    };
    let status = failure.status;
    let _ = LAST.try_with(|last| last.replace(Some(failure)));
    status
}

/// The boundary of a function that returns a value, which is `otherwise` if it fails.
pub(crate) fn guard_or<T>(otherwise: T, body: impl FnOnce() -> Result<T>) -> T {
    let mut result = otherwise;
    guard(|| body().map(|value| result = value));
    result
}

/// Why this thread's latest failed call failed, in UTF-8, or "" if none has. It lasts until the
/// thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn allfold_error_message() -> *const c_char {
    let message = LAST.try_with(|last| last.borrow().as_ref().map(|it| it.message.as_ptr()));
    let gone = c"the cause was not kept, since this thread is ending";
    message.unwrap_or(Some(gone.as_ptr())).unwrap_or(c"".as_ptr())
}

/// The `*count` ranks that the same failure involves, as listed with each status. They last as long
/// as the message. `count` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_error_ranks(count: *mut usize) -> *const c_int {
    let ranks = LAST.try_with(|last| {
        let last = last.borrow();
        let ranks = &last.as_ref()?.ranks;
        (!ranks.is_empty()).then_some((ranks.as_ptr(), ranks.len()))
    });
    let (start, len) = ranks.ok().flatten().unwrap_or((ptr::null(), 0));
    // SAFETY: the header's rules.
    if let Ok(count) = unsafe { Out::required(count, "count") } {
        count.set(len);
    }
    start
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    fn message() -> String {
        // SAFETY: it lasts until this thread's next failure.
        unsafe { CStr::from_ptr(allfold_error_message()) }.to_str().unwrap().to_owned()
    }

    #[test]
    fn a_panic_becomes_a_status() {
        assert_eq!(guard(|| panic!("plain")), Status::ALLFOLD_INTERNAL_ERROR);
        assert_eq!(message(), "a bug in allfold: plain");
        let number = std::hint::black_box(7);
        assert_eq!(guard_or(-1, || panic!("number {number}")), -1);
        assert_eq!(message(), "a bug in allfold: number 7");
    }

    #[test]
    fn a_message_is_whole_and_belongs_to_its_thread() {
        assert_eq!(guard(|| Err("a\0b".to_owned().into())), Status::ALLFOLD_REFUSED);
        assert_eq!(guard(|| Ok(())), Status::ALLFOLD_OK);
        assert_eq!(message(), "a\\0b");
        assert_eq!(std::thread::spawn(message).join().unwrap(), "");
    }
}
