//! A call that has started, and is not waited for yet.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::any::InFlight;
use super::any::sealed::{Calls, Handles};
use super::handle::RequestHandle;
use crate::{Received, Result};

/// What a finished request gives: `()`, or [`Received`] for a receive.
pub trait Outcome: sealed::FromReceived {}

impl Outcome for () {}
impl Outcome for Received {}

pub(super) mod sealed {
    use crate::Received;

    pub trait FromReceived: Sized {
        fn from_received(received: Received) -> Self;
    }

    impl FromReceived for () {
        fn from_received(_: Received) -> Self {}
    }

    impl FromReceived for Received {
        fn from_received(received: Received) -> Self {
            received
        }
    }
}

/// A call in a [`Scope`](super::Scope). It advances whether or not anyone waits for it.
#[must_use = "a request that is unfinished when its scope ends is cancelled"]
#[derive(Debug)]
pub struct Request<'scope, T = ()> {
    /// Nothing if the call succeeded without the executor.
    pub(super) handle: Option<Arc<RequestHandle>>,
    pub(super) marker: PhantomData<fn() -> (&'scope (), T)>,
}

impl<T> InFlight for Request<'_, T> {}

impl<T> Calls for Request<'_, T> {
    fn handles(&self) -> Handles<'_> {
        Handles(self.handle.as_slice())
    }
}

impl<T: Outcome> Request<'_, T> {
    /// Blocks until the call has finished. Waiting again gives the same outcome.
    ///
    /// # Errors
    ///
    /// Those of the blocking call, and [`Cancelled`](crate::Error::Cancelled).
    pub fn wait(&self) -> Result<T> {
        self.handle
            .as_deref()
            .map_or(Ok(Received::NOTHING), RequestHandle::wait)
            .map(T::from_received)
    }

    /// The outcome, if the call has finished. It never blocks.
    pub fn test(&self) -> Option<Result<T>> {
        self.wait_for(Duration::ZERO)
    }

    /// The outcome, if the call finishes within `patience`. If it does not, it carries on.
    pub fn wait_for(&self, patience: Duration) -> Option<Result<T>> {
        let Some(handle) = &self.handle else { return Some(self.wait()) };
        Some(handle.wait_until(Instant::now().checked_add(patience))?.map(T::from_received))
    }

    /// Ends the call now, unless it has finished. Cancelling a collective ends its group.
    pub fn cancel(&self) {
        self.handle.as_deref().inspect(|handle| handle.cancel());
    }
}
