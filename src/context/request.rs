//! A call that has started, and is not waited for yet.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::Context;
use super::member::Member;
use crate::execute::{Call, RequestId};
use crate::{Operation, Received, Result};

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
    pub(super) ticket: Option<Arc<Ticket>>,
    pub(super) marker: PhantomData<fn() -> (&'scope (), T)>,
}

impl<T: Outcome> Request<'_, T> {
    /// Blocks until the call has finished. Waiting again gives the same outcome.
    ///
    /// # Errors
    ///
    /// Those of the blocking call, and [`Cancelled`](crate::Error::Cancelled).
    pub fn wait(&self) -> Result<T> {
        self.ticket.as_deref().map_or(Ok(Received::NOTHING), Ticket::wait).map(T::from_received)
    }

    /// The outcome, if the call has finished. It never blocks.
    pub fn test(&self) -> Option<Result<T>> {
        self.wait_for(Duration::ZERO)
    }

    /// The outcome, if the call finishes within `patience`. If it does not, it carries on.
    pub fn wait_for(&self, patience: Duration) -> Option<Result<T>> {
        let Some(ticket) = &self.ticket else { return Some(self.wait()) };
        Some(ticket.wait_until(Instant::now().checked_add(patience))?.map(T::from_received))
    }

    /// Ends the call now, unless it has finished. Cancelling a collective ends its group.
    pub fn cancel(&self) {
        self.ticket.as_deref().inspect(|ticket| ticket.cancel());
    }
}

/// Holds a request's place in the executor.
pub(super) struct Ticket {
    member: Arc<Member>,
    operation: Operation,
    /// An error if the call could not start.
    id: Result<RequestId>,
    /// Its owner has seen how it ended, or has cancelled it.
    settled: AtomicBool,
}

impl Ticket {
    /// # Safety
    ///
    /// The ticket is cancelled or dropped, or seen to finish, before the call's borrows end.
    pub unsafe fn start(context: &Context, call: Call<'_>) -> Self {
        let (member, operation) = (context.member.clone(), Operation::named(call.name()));
        let id = member.lock(operation).map(|mut guard| {
            let core = &mut *guard;
            // SAFETY: the caller's promise.
            let id = unsafe {
                core.scheduler.start(
                    &mut core.engine,
                    member.key,
                    context.tag,
                    context.timeout,
                    call,
                )
            };
            core.scheduler.start_timer(id, Instant::now());
            if context.is_attended {
                guard.release_before_waiting();
            }
            id
        });
        Self { member, operation, id, settled: false.into() }
    }

    pub fn is_settled(&self) -> bool {
        self.settled.load(Relaxed)
    }

    pub fn wait(&self) -> Result<Received> {
        self.wait_until(None).expect("a wait with no limit ends with its request")
    }

    pub fn wait_until(&self, limit: Option<Instant>) -> Option<Result<Received>> {
        self.settle(|guard, id| self.member.wait(guard, id, limit))
    }

    /// Has `waker` woken when there is an outcome, if there is none yet.
    pub fn poll(&self, waker: &Waker) -> Poll<Result<Received>> {
        let outcome = self.settle(|guard, id| {
            let Some(outcome) = guard.scheduler.outcome(id) else {
                guard.scheduler.watch(id, waker);
                return None;
            };
            Some(outcome.map_err(|error| self.member.report(guard, *error)))
        });
        outcome.map_or(Poll::Pending, Poll::Ready)
    }

    pub fn cancel(&self) {
        self.settle(|guard, id| {
            let core = &mut **guard;
            core.scheduler.cancel(&mut core.engine, id);
            core.scheduler.outcome(id).map(|outcome| outcome.map_err(|error| *error))
        });
    }

    fn settle(
        &self,
        outcome: impl FnOnce(&mut super::member::Guard<'_>, RequestId) -> Option<Result<Received>>,
    ) -> Option<Result<Received>> {
        let outcome = match self
            .id
            .clone()
            .and_then(|id| Ok((self.member.endpoint.lock(self.operation)?, id)))
        {
            Ok((mut guard, id)) => outcome(&mut guard, id)?,
            Err(error) => Err(error),
        };
        self.settled.store(true, Relaxed);
        Some(outcome)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let (Ok(id), Ok(mut guard)) = (&self.id, self.member.endpoint.lock(self.operation)) {
            let core = &mut *guard;
            core.scheduler.forget(&mut core.engine, *id);
        }
    }
}

impl std::fmt::Debug for Ticket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.operation.fmt(f)
    }
}
