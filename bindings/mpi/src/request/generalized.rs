//! Requests that the program itself completes.

use std::ffi::c_int;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::abi::{Abi, Address, Status, Statuses};
use crate::error::{Error, Result, lock};
use crate::message::Outcome;

pub type QueryFunction = unsafe extern "C" fn(Address, Address) -> c_int;
pub type FreeFunction = unsafe extern "C" fn(Address) -> c_int;
pub type CancelFunction = unsafe extern "C" fn(Address, c_int) -> c_int;

pub struct Generalized {
    callbacks: (QueryFunction, FreeFunction, CancelFunction),
    state: Address,
    /// That of the status which the query fills.
    abi: Abi,
    progress: Mutex<Progress>,
    completed: Condvar,
}

#[derive(Default)]
struct Progress {
    is_complete: bool,
    is_abandoned: bool,
}

impl Generalized {
    pub fn new(
        callbacks: (QueryFunction, FreeFunction, CancelFunction),
        state: Address,
        abi: Abi,
    ) -> Self {
        Self { callbacks, state, abi, progress: Mutex::default(), completed: Condvar::new() }
    }

    /// Returns whether the program has freed the request already.
    pub fn complete(&self) -> bool {
        let mut progress = lock(&self.progress);
        progress.is_complete = true;
        self.completed.notify_all();
        progress.is_abandoned
    }

    /// Notes that the program has freed the request. Returns whether it is complete already.
    pub fn abandon(&self) -> bool {
        let mut progress = lock(&self.progress);
        progress.is_abandoned = true;
        progress.is_complete
    }

    pub(super) fn wait_for(&self, patience: Duration) -> bool {
        let waited =
            self.completed.wait_timeout_while(lock(&self.progress), patience, |progress| {
                !progress.is_complete
            });
        waited.unwrap_or_else(PoisonError::into_inner).0.is_complete
    }

    pub(super) fn query(&self) -> Outcome {
        let mut memory = [0u64; Statuses::MAX_LEN / 2];
        let address = Address::of(memory.as_mut_ptr());
        let status = Statuses::new(address, self.abi);
        status.set(Status::EMPTY);
        // SAFETY: the program gave the callback for this use.
        let code = unsafe { self.callbacks.0(self.state, address) };
        (status.get().unwrap_or(Status::EMPTY), Error::check_callback(code, "request's query"))
    }

    pub fn free(&self) -> Result {
        // SAFETY: the program gave the callback for this use.
        Error::check_callback(unsafe { self.callbacks.1(self.state) }, "request's free")
    }

    pub(super) fn cancel(&self) -> Result {
        let is_complete = lock(&self.progress).is_complete;
        // SAFETY: the program gave the callback for this use.
        Error::check_callback(
            unsafe { self.callbacks.2(self.state, is_complete.into()) },
            "request's cancel",
        )
    }
}
