//! A device's executor and engine, while this thread holds their lock.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use allfold_transport::engine::{self, CallId, Failure, GroupKey, Label, Traffic};
use allfold_transport::link::LinkReport;
use allfold_transport::progress::{Core, Guard};

use super::call::{Call, CallOptions};
use super::executor::Executor;
use super::group::Group;
use super::id::RequestId;
use super::request::Outcome;
use super::window::WindowMap;
use crate::{Error, Operation, ZeroCopy};

/// Dropping it unlocks, and runs the users' code that is due.
pub(crate) struct Locked<'a>(Guard<'a, Executor>);

impl<'a> From<Guard<'a, Executor>> for Locked<'a> {
    #[inline]
    fn from(guard: Guard<'a, Executor>) -> Self {
        Self(guard)
    }
}

impl Locked<'_> {
    /// `ranks_per_core` is how many of the group's ranks share each core of this host.
    pub fn join(
        &mut self,
        group: Arc<Group>,
        ranks_per_core: usize,
        zero_copy: ZeroCopy,
    ) -> GroupKey {
        let is_crowded = ranks_per_core > 1;
        if is_crowded {
            self.0.share_core(ranks_per_core);
        }
        let Core { engine, scheduler, .. } = &mut *self.0;
        let key = scheduler.join(engine, group);
        if is_crowded && zero_copy == ZeroCopy::Auto {
            engine.note_crowding(key);
        }
        key
    }

    /// Closes a group, and gives the error that `operation` would have got in it.
    pub fn leave(&mut self, key: GroupKey, operation: Operation) -> Option<Error> {
        self.0.do_housekeeping(Instant::now());
        let failure = self.failure(key, operation);
        let Core { engine, scheduler, .. } = &mut *self.0;
        scheduler.leave(engine, key);
        failure
    }

    /// Starts a call whose caller will wait for it at once, and so may poll for a small message.
    ///
    /// # Safety
    ///
    /// As for [`Executor::begin_call`].
    #[inline(always)]
    pub unsafe fn begin_blocking(
        &mut self,
        options: CallOptions,
        call: Call<'_>,
    ) -> Option<RequestId> {
        self.0.check_in();
        let options = CallOptions { polls: self.0.express_polls(), ..options };
        let Core { engine, scheduler, .. } = &mut *self.0;
        // SAFETY: the caller's promise.
        unsafe { scheduler.begin_call(engine, options, call) }
    }

    /// Starts a call that nobody may wait for.
    ///
    /// # Safety
    ///
    /// As for [`Executor::begin_call`].
    pub unsafe fn begin(&mut self, options: CallOptions, call: Call<'_>) -> Option<RequestId> {
        let Core { engine, scheduler, .. } = &mut *self.0;
        // SAFETY: the caller's promise.
        let id = unsafe { scheduler.begin_call(engine, options, call) }?;
        scheduler.start_timer(id, Instant::now());
        Some(id)
    }

    /// Makes progress until the request finishes, or else until `limit`.
    #[inline]
    pub fn wait(&mut self, id: RequestId, limit: Option<Instant>) -> Option<Outcome> {
        self.0.wait_until(limit, |core| core.scheduler.outcome(id))
    }

    /// Makes progress until `find` gives a value, or else until `limit`. It can ask of any request
    /// whether it has succeeded, if it has ended.
    pub fn wait_for_outcomes<T>(
        &mut self,
        limit: Option<Instant>,
        find: impl Fn(&mut dyn FnMut(RequestId) -> Option<bool>) -> Option<T>,
    ) -> Option<T> {
        self.0.wait_until(limit, |core| find(&mut |id| core.scheduler.has_succeeded(id)))
    }

    pub fn unclaim(&mut self, claim: u64) {
        self.0.engine.unclaim(claim);
    }

    /// The request's outcome. If there is none yet, see [`Executor::watch`].
    pub fn poll(&mut self, id: RequestId, waker: &mut Option<Waker>) -> Option<Outcome> {
        let outcome = self.0.scheduler.outcome(id);
        if outcome.is_none() {
            self.0.scheduler.watch(id, waker);
        }
        outcome
    }

    /// Ends a request, and waits for its reduction function if that is running on another thread.
    #[inline]
    pub fn cancel(&mut self, id: RequestId) {
        let Core { engine, scheduler, .. } = &mut *self.0;
        if !scheduler.cancel(engine, id) {
            self.wait(id, None);
        }
    }

    /// Takes a request's buffers from the engine, and unlocks without running any user's code.
    /// [`cancel`](Self::cancel) must follow.
    pub fn begin_cancel(mut self, id: RequestId) {
        let Core { engine, scheduler, .. } = &mut *self.0;
        scheduler.cancel(engine, id);
        self.0.release_without_callbacks();
    }

    /// Cancels a request if it is unfinished, and frees its id.
    #[inline]
    pub fn forget(&mut self, id: RequestId) {
        self.cancel(id);
        self.0.scheduler.forget(id);
    }

    /// Unlocks for a caller that is about to wait, without waking the background thread.
    pub fn release_before_waiting(self) {
        self.0.release_before_waiting();
    }

    /// Runs users' code, with the lock released for that long. A panic counts as `true`.
    pub fn without_lock(&mut self, code: fn() -> bool) -> bool {
        self.0.run_unlocked(|| allfold_transport::foreign::contain(code).unwrap_or(true))
    }

    pub fn give_reason_to_leave(&mut self, key: GroupKey, reason: &str) {
        const LONGEST: usize = 512;
        self.0.engine.give_reason_to_leave(key, reason.chars().take(LONGEST).collect());
    }

    /// Makes progress until all control frames are written, or else until `limit`.
    pub fn flush(&mut self, limit: Instant) {
        self.0.wait_until(Some(limit), |core| core.engine.is_flushed().then_some(()));
    }

    pub fn abort(&mut self, key: GroupKey, reason: String) {
        let Core { engine, scheduler, .. } = &mut *self.0;
        scheduler.abort(engine, key, reason);
    }

    /// Ends a group over the loss of `rank`, if `witness`, which is this rank, has lost it.
    pub fn fail_if_lost(&mut self, key: GroupKey, rank: usize, witness: usize) {
        if let Some(loss) = self.0.engine.loss(key, rank) {
            self.0.engine.fail(key, Failure::Lost { rank, witness, loss });
        }
    }

    /// The error that `operation` would get, if the group has failed.
    pub fn failure(&self, key: GroupKey, operation: Operation) -> Option<Error> {
        self.0.scheduler.failure(&self.0.engine, key, operation)
    }

    pub fn completed(&self, key: GroupKey, tag: u32) -> u64 {
        self.0.engine.completed(key, tag)
    }

    /// Agrees on a group's survivors, and on the least of their values. `None` if the group is closed
    /// meanwhile.
    pub fn agree(
        &mut self,
        key: GroupKey,
        (value, gone): (u64, &[usize]),
        limit: Duration,
        is_closed: impl Fn() -> bool,
    ) -> Option<engine::Outcome> {
        self.0.engine.agree(key, value, gone, limit, Instant::now());
        self.0.wait_until(None, |core| match is_closed() {
            true => Some(None),
            false => core.engine.agreement(key).cloned().map(Some),
        })?
    }

    pub fn open_window(&mut self, key: GroupKey, map: &WindowMap) {
        self.0.engine.open_window(key, map.id, map.regions.clone());
    }

    pub fn close_window(&mut self, map: &WindowMap) {
        self.0.engine.close_window(map.id);
    }

    /// Wakes `rank`, whose signal this rank has raised through shared memory.
    pub fn notify_signal(&mut self, key: GroupKey, rank: usize) {
        self.0.engine.notify_signal(key, rank);
    }

    pub fn traffic(&self, key: GroupKey, rank: usize) -> Traffic {
        self.0.engine.traffic(key, rank)
    }

    pub fn link_report(&self, key: GroupKey, rank: usize) -> LinkReport {
        self.0.engine.link_report(key, rank)
    }

    pub fn recent_calls(&self, key: GroupKey) -> impl Iterator<Item = (CallId, Label, bool)> {
        self.0.engine.recent_calls(key)
    }
}
