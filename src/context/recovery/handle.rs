//! What `shrink` and `grow` need of a group. A context has it, and so has a simulated rank.

use std::pin::pin;
use std::sync::{Arc, PoisonError};
use std::task::{self, Poll, Waker};
use std::time::{Duration, Instant};

use allfold_transport::EndpointInfo;
use allfold_transport::engine::Outcome;

use super::shrink::Unfinished;
use crate::context::Context;
use crate::context::member::Member;
use crate::execute::{Call, Group};
use crate::{Error, Operation, Result};

/// One rank's hold on a group, which it leaves when the last clone is dropped.
///
/// The methods that wait are `async`, so that the simulation can run many ranks on one thread.
pub(crate) trait GroupHandle: Clone {
    fn group(&self) -> &Arc<Group>;

    fn now(&self) -> Instant;

    /// Makes another group on the same device. It takes no communication.
    fn join_group(
        &self,
        operation: Operation,
        id: u64,
        rank: usize,
        endpoints: Vec<Arc<EndpointInfo>>,
    ) -> Result<Self>;

    /// Ends the group, and gives the number of the last collective completed under the handle's tag.
    fn end(&self, reason: &str) -> u64;

    /// Ends the group if this rank has lost any of its members.
    fn end_if_any_lost(&self);

    /// Swaps what the next `shrink` of this group must finish first.
    fn swap_unfinished(&self, next: Option<Unfinished<Self>>) -> Option<Unfinished<Self>>;

    /// Agrees on the survivors, and on the least of their values. `None` if the group is closed.
    async fn agree(&self, value: u64, gone: &[usize], limit: Duration) -> Option<Outcome>;

    /// Makes a collective call, under `tag` or else the handle's own.
    async fn call(&self, call: Call<'_>, tag: Option<u32>, limit: Duration) -> Result<()>;
}

/// Runs a future that waits only in a context's methods, which block instead of yielding.
pub(super) fn block_on<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut task::Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => value,
        Poll::Pending => unreachable!("a context's methods never yield"),
    }
}

const RECOVERY: Operation = Operation::named("recovery");

impl GroupHandle for Context {
    fn group(&self) -> &Arc<Group> {
        &self.member.group
    }

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn join_group(
        &self,
        operation: Operation,
        id: u64,
        rank: usize,
        endpoints: Vec<Arc<EndpointInfo>>,
    ) -> Result<Self, Error> {
        let (device, notes) = (self.member.device(operation)?, self.member.notes.clone());
        Ok(self.child(Member::join(device, id, rank, endpoints, notes)?))
    }

    fn end(&self, reason: &str) -> u64 {
        self.abort(reason);
        self.member.note_reported();
        self.member.lock(RECOVERY).map_or(0, |locked| locked.completed(self.member.key, self.tag))
    }

    fn end_if_any_lost(&self) {
        if let Ok(mut locked) = self.member.lock(RECOVERY) {
            for rank in 0..self.size() {
                locked.fail_if_lost(self.member.key, rank, self.rank());
            }
        }
    }

    fn swap_unfinished(&self, next: Option<Unfinished<Self>>) -> Option<Unfinished<Self>> {
        let mut unfinished = self.member.unfinished.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut unfinished, next)
    }

    async fn agree(&self, value: u64, gone: &[usize], limit: Duration) -> Option<Outcome> {
        let member = &self.member;
        member.lock(RECOVERY).ok()?.agree(member.key, (value, gone), limit, || member.is_closed())
    }

    async fn call(&self, call: Call<'_>, tag: Option<u32>, limit: Duration) -> Result<()> {
        Self { tag: tag.unwrap_or(self.tag), timeout: limit, ..self.clone() }.run(call).map(drop)
    }
}
