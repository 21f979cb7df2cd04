//! The caller's hold on a non-blocking call, and the list of those that a scope has started.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Poll, Waker};
use std::time::Instant;

use allfold_transport::foreign::contain;

use super::member::Member;
use crate::execute::{Call, CallOptions, Locked, RequestId};
use crate::reduce::Custom;
use crate::{Error, Operation, Received, Result};

/// Keeps a request in the executor until it is dropped.
pub(super) struct RequestHandle {
    member: Arc<Member>,
    operation: Operation,
    is_receive: bool,
    /// An error if the call could not start.
    id: Result<RequestId, Box<Error>>,
    /// Its owner has seen how it ended, or has cancelled it.
    settled: AtomicBool,
    /// Outlives the executor's references, so that the user's closure is dropped without the lock.
    function: Mutex<Option<Custom>>,
}

impl RequestHandle {
    fn is_settled(&self) -> bool {
        self.settled.load(Relaxed)
    }

    pub fn wait(&self) -> Result<Received> {
        self.wait_until(None).expect("a wait with no limit ends with its request")
    }

    pub fn wait_until(&self, limit: Option<Instant>) -> Option<Result<Received>> {
        let outcome = self.settle(|locked, id| locked.wait(id, limit))?;
        Some(outcome.map_err(|error| self.member.report(*error)))
    }

    /// Has `waker` woken when there is an outcome, if there is none yet.
    pub fn poll(&self, waker: &Waker) -> Poll<Result<Received>> {
        // Cloning and dropping a waker run the user's code, so both happen without the lock.
        let mut waker = Some(waker.clone());
        let outcome = self.settle(|locked, id| locked.poll(id, &mut waker));
        contain(|| drop(waker));
        outcome.map_or(Poll::Pending, Poll::Ready).map_err(|error| self.member.report(*error))
    }

    /// Whether the call has succeeded, if it has ended. `has_succeeded` says that of a request.
    pub fn peek(&self, has_succeeded: impl FnOnce(RequestId) -> Option<bool>) -> Option<bool> {
        self.id.as_ref().map_or(Some(false), |&id| has_succeeded(id))
    }

    /// Like [`peek`](Self::peek), and has `waker` woken when the call ends. It stays unsettled.
    pub fn watch(&self, waker: &Waker) -> Option<bool> {
        let mut waker = Some(waker.clone());
        let outcome = self.lock().map(|(mut locked, id)| locked.poll(id, &mut waker));
        contain(|| drop(waker));
        outcome.map_or(Some(false), |outcome| Some(outcome?.is_ok()))
    }

    pub fn is_receive(&self) -> bool {
        self.is_receive
    }

    pub fn shares_device(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.member.endpoint, &other.member.endpoint)
    }

    pub fn lock_device(&self) -> Result<Locked<'_>> {
        self.member.endpoint.lock(self.operation)
    }

    pub fn cancel(&self) {
        self.settle(|locked, id| {
            locked.cancel(id);
            Some(Ok(()))
        });
    }

    /// Takes the lock, even if the group is closed: its requests still have their outcomes.
    fn lock(&self) -> Result<(Locked<'_>, RequestId), Box<Error>> {
        let id = self.id.clone()?;
        Ok((self.lock_device()?, id))
    }

    /// Marks the request as settled if `outcome` finds that it has ended.
    fn settle<T>(
        &self,
        outcome: impl FnOnce(&mut Locked<'_>, RequestId) -> Option<Result<T, Box<Error>>>,
    ) -> Option<Result<T, Box<Error>>> {
        let outcome = match self.lock() {
            Ok((mut locked, id)) => outcome(&mut locked, id)?,
            Err(error) => Err(error),
        };
        self.settled.store(true, Relaxed);
        let function = self.function.lock().unwrap_or_else(PoisonError::into_inner).take();
        drop(function);
        Some(outcome)
    }
}

impl Drop for RequestHandle {
    fn drop(&mut self) {
        if let Ok((mut locked, id)) = self.lock() {
            locked.forget(id);
        }
    }
}

impl std::fmt::Debug for RequestHandle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.operation.fmt(f)
    }
}

/// Whether waiting for each call in turn, up to the first error, would not block.
pub(super) fn have_ended(
    handles: &[Arc<RequestHandle>],
    has_succeeded: impl FnMut(&Arc<RequestHandle>) -> Option<bool>,
) -> bool {
    handles.iter().map(has_succeeded).find(|&it| it != Some(true)) != Some(None)
}

/// The requests of one scope. Dropping it ends them all.
#[derive(Debug, Default)]
pub(super) struct RequestSet(Mutex<Vec<Arc<RequestHandle>>>);

impl RequestSet {
    /// Starts a call. It gets no handle if it has succeeded already. With `is_attended`, the caller
    /// is about to wait for it.
    ///
    /// # Safety
    ///
    /// The request set is dropped or cancelled before the call's borrows end.
    pub unsafe fn start(
        &self,
        member: &Arc<Member>,
        options: CallOptions,
        is_attended: bool,
        call: Call<'_>,
    ) -> Option<Arc<RequestHandle>> {
        let (operation, function) = (Operation::named(call.name()), Mutex::new(call.function()));
        let is_receive = matches!(call, Call::Receive(..));
        let id = member.lock(operation).map_err(Box::new).map(|mut locked| {
            // SAFETY: the caller's promise, and the handle gets the function.
            let id = unsafe { locked.begin(options, call) };
            if is_attended {
                locked.release_before_waiting();
            }
            id
        });
        let (id, member, settled) = (id.transpose()?, member.clone(), false.into());
        let handle =
            Arc::new(RequestHandle { member, operation, is_receive, id, settled, function });
        let mut handles = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if handles.len() == handles.capacity() {
            // A long-lived scope holds only what is outstanding.
            handles.retain(|handle| !handle.is_settled());
            let room = handles.len();
            handles.reserve(room);
        }
        handles.push(handle.clone());
        Some(handle)
    }

    /// The requests that nobody has waited for or cancelled, oldest first.
    pub fn unsettled(&self) -> Vec<Arc<RequestHandle>> {
        let handles = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        handles.iter().filter(|handle| !handle.is_settled()).cloned().collect()
    }

    /// The engine lets go of every buffer before the first waker or destructor runs.
    pub fn cancel(&self) {
        let handles = self.unsettled();
        for (locked, id) in handles.iter().filter_map(|handle| handle.lock().ok()) {
            locked.begin_cancel(id);
        }
        handles.iter().for_each(|handle| handle.cancel());
    }
}

impl Drop for RequestSet {
    fn drop(&mut self) {
        self.cancel();
    }
}
