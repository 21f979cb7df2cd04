//! Calls that have started.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use allfold::{Error, InFlight, Outcome, Pending};

use crate::arguments::{Out, array, borrow, borrow_optional, duration};
use crate::handle::free;
use crate::status::{Result, Status, guard};

/// A call that has started. It advances whether or not anyone waits for it.
pub struct Request(Box<dyn Work>);

impl Request {
    /// Hands out a request for `pending`, unless it was refused. `deliver` writes the call's
    /// out-parameters, when it is first seen to have ended.
    pub(crate) fn give<B: 'static, T: Outcome + 'static>(
        out: &Out<*mut Self>,
        pending: Pending<B, T>,
        deliver: impl FnOnce(&allfold::Result<T>) + 'static,
    ) -> Result {
        if let Some(Err(refusal @ Error::Refused { .. })) = pending.test() {
            return Err(refusal.into());
        }
        out.give(Self(Box::new(Started { pending, deliver: Mutex::new(Some(deliver)) })));
        Ok(())
    }
}

trait Work {
    fn wait_for(&self, limit: Duration) -> Option<allfold::Result<()>>;

    fn cancel(&self);

    fn in_flight(&self) -> &dyn InFlight;
}

struct Started<B, T, F> {
    /// Declared first, so that the call ends before what `deliver` owns is freed.
    pending: Pending<B, T>,
    deliver: Mutex<Option<F>>,
}

impl<B, T: Outcome, F: FnOnce(&allfold::Result<T>)> Work for Started<B, T, F> {
    fn wait_for(&self, limit: Duration) -> Option<allfold::Result<()>> {
        let outcome = self.pending.wait_for(limit)?;
        // Held throughout, so that no other waiter returns before the results are written.
        let mut deliver = self.deliver.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(deliver) = deliver.take() {
            deliver(&outcome);
        }
        Some(outcome.map(drop))
    }

    fn cancel(&self) {
        self.pending.cancel();
    }

    fn in_flight(&self) -> &dyn InFlight {
        &self.pending
    }
}

/// Blocks until the call has ended, and returns its status. Waiting again gives the same.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_request_wait(request: *const Request) -> Status {
    // SAFETY: the header's rules.
    unsafe { allfold_request_wait_for(request, f64::INFINITY, &mut false) }
}

/// Sets `*ended` to whether the call ends within `seconds`, and if so returns its status. If not, it
/// carries on. With 0 seconds this never blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_request_wait_for(
    request: *const Request,
    seconds: f64,
    ended: *mut bool,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let ended = Out::required(ended, "ended")?;
        ended.set(false);
        let outcome = borrow(request, "request")?.0.wait_for(duration(seconds)?);
        ended.set(outcome.is_some());
        Ok(outcome.unwrap_or(Ok(()))?)
    })
}

/// Waits up to `seconds` for one of `count` requests to end, and skips those that are null. It sets
/// `*index` to the first that has ended, and returns that call's status. If none has, or all are null,
/// `*index` is `count`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_request_wait_any(
    requests: *const *mut Request,
    count: usize,
    seconds: f64,
    index: *mut usize,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let index = Out::required(index, "index")?;
        index.set(count);
        let mut present = Vec::new();
        for (place, &request) in array(requests, count, "requests")?.iter().enumerate() {
            present.extend(borrow_optional(request, "request")?.map(|request| (place, &request.0)));
        }
        let calls: Vec<_> = present.iter().map(|(_, work)| work.in_flight()).collect();
        let Some(ended) = allfold::wait_any(&calls, duration(seconds)?) else { return Ok(()) };
        let (place, work) = present[ended];
        index.set(place);
        Ok(work.wait_for(Duration::MAX).unwrap_or(Ok(()))?)
    })
}

/// Ends the call now, unless it has ended: a wait tells which. Cancelling a collective ends its group.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_request_cancel(request: *const Request) -> Status {
    guard(|| {
        // SAFETY: the header's rules.
        unsafe { borrow(request, "request") }?.0.cancel();
        Ok(())
    })
}

/// Cancels the call if it has not ended. Nothing touches its buffers afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_request_free(request: *mut Request) {
    // SAFETY: the header's rules.
    unsafe { free(request) }
}
