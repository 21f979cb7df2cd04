//! A call's way in and out. Every call passes `begin_call` and `end_call` once.

use std::task::Waker;

use allfold_transport::engine::{Engine, Failure, GroupKey};

use super::Executor;
use crate::execute::blame;
use crate::execute::call::{Call, CallOptions};
use crate::execute::group::Group;
use crate::execute::id::RequestId;
use crate::execute::request::{Kind, Outcome, Request, State, Waiting};
use crate::execute::timer::Timer;
use crate::{Error, Operation};

impl Executor {
    /// Starts a call. It gets no request if it has succeeded already and has nothing to report.
    ///
    /// # Safety
    ///
    /// The request finishes before the call's borrows end. The caller holds [`Call::function`]
    /// until then, so that the user's closure is never dropped under the lock.
    #[inline(always)]
    pub unsafe fn begin_call(
        &mut self,
        engine: &mut Engine,
        options: CallOptions,
        call: Call<'_>,
    ) -> Option<RequestId> {
        // SAFETY: the caller's promise. A finished request holds no buffer.
        let call = unsafe { std::mem::transmute::<Call<'_>, Call<'static>>(call) };
        match self.recorder {
            None => self.start(engine, options, call),
            Some(_) => self.start_recorded(engine, options, call),
        }
    }

    #[inline(always)]
    pub(super) fn start(
        &mut self,
        engine: &mut Engine,
        options: CallOptions,
        mut call: Call<'static>,
    ) -> Option<RequestId> {
        if let Call::Uniform(uniform) = &mut call
            && let Some(running) = self.repeat(engine, options, uniform)
        {
            return self.launch(engine, options, running);
        }
        match call {
            Call::Uniform(call) => {
                let (signature, work) = (call.signature, call.into_work(&self.groups[options.key]));
                self.begin_collective(engine, options, signature, work)
            }
            Call::Collective(signature, work) => {
                self.begin_collective(engine, options, signature, *work)
            }
            Call::Send(outgoing) => self.begin_send(engine, options, outgoing),
            Call::Receive(filter, target) => {
                Some(self.begin_receive(engine, options, filter, target))
            }
            Call::Access(map, access) => self.begin_access(engine, options, map, access),
        }
    }

    /// Frees what a call holds. The engine must hold none of its buffers.
    #[inline(always)]
    pub(super) fn end_call(&mut self, key: GroupKey, state: State) {
        match state {
            State::Collective(mut running) => match running.take_workspace() {
                Some(workspace) => self.workspaces.keep(workspace),
                None => drop(self.queued.remove(&(key, running.call()))),
            },
            State::Transfer(Waiting { kind: Kind::Send, .. }) => self.groups.end_send(key),
            State::Transfer(_) | State::Finished(_) => {}
        }
    }

    /// Makes the request of a call that has begun. Its id is `requests.next_id()`.
    #[inline]
    pub(super) fn track(
        &mut self,
        options: CallOptions,
        operation: Operation,
        state: State,
    ) -> RequestId {
        let (group, timer) = (options.key, Timer::new(options.limit));
        let (waker, is_awaited, is_closed) = (None, false, false);
        let request = Request { group, operation, timer, state, waker, is_awaited, is_closed };
        let id = self.requests.insert(request);
        self.unfinished += 1;
        self.timers.add(id);
        id
    }

    /// Makes the request of a call that ends before it has begun anything.
    #[cold]
    pub(super) fn refuse(
        &mut self,
        options: CallOptions,
        operation: Operation,
        error: Error,
    ) -> RequestId {
        let outcome: Outcome = Err(Box::new(error));
        let id = self.track(options, operation, State::Finished(outcome.clone()));
        self.finish(id, outcome);
        id
    }

    /// Records an unfinished request's outcome. The engine must hold none of its buffers.
    #[inline]
    pub(super) fn finish(&mut self, id: RequestId, outcome: Outcome) {
        let Some(outcome) = self.callbacks.postpone(id, outcome) else { return };
        let Some(request) = self.requests.get(id) else { return };
        self.timers.remove(id, &mut request.timer);
        if let Some(recorder) = &mut self.recorder {
            recorder.handle_finish(id, &request.state, &outcome);
        }
        if let Some(waker) = request.waker.take() {
            self.callbacks.wake(waker);
        }
        let state = std::mem::replace(&mut request.state, State::Finished(outcome));
        let key = request.group;
        self.end_call(key, state);
        self.unfinished -= 1;
        self.has_news = true;
    }

    /// How the request ended, if it has.
    #[inline]
    pub fn outcome(&mut self, id: RequestId) -> Option<Outcome> {
        self.requests.outcome(id).cloned()
    }

    /// Whether the request has succeeded, if it has ended.
    pub fn has_succeeded(&mut self, id: RequestId) -> Option<bool> {
        self.requests.outcome(id).map(Result::is_ok)
    }

    /// Has the waker woken when the request finishes. It leaves the earlier waker in its place, for
    /// the caller to drop without the lock.
    pub fn watch(&mut self, id: RequestId, waker: &mut Option<Waker>) {
        if let Some(request) = self.requests.get(id) {
            std::mem::swap(&mut request.waker, waker);
        }
    }

    /// Ends a request, unless it has finished. Cancelling a collective ends its group. False if the
    /// request will finish only when its reduction function returns.
    #[inline]
    pub fn cancel(&mut self, engine: &mut Engine, id: RequestId) -> bool {
        let Some(&mut Request { group, operation, ref state, .. }) = self.requests.get(id) else {
            return true;
        };
        match state {
            State::Finished(_) => return true,
            // Its group may be closed by now.
            _ if self.callbacks.is_postponed(id) => return false,
            State::Transfer(waiting) => engine.cancel(waiting.transfer),
            State::Collective(_) => self.abort(engine, group, format!("it cancelled {operation}")),
        }
        self.finish(id, Err(Box::new(Error::Cancelled { operation })));
        !self.callbacks.is_postponed(id)
    }

    /// Frees the id of a request that has finished.
    #[inline]
    pub fn forget(&mut self, id: RequestId) {
        if let Some(Request { state: State::Finished(_), .. }) = self.requests.get(id) {
            self.requests.remove(id);
        }
    }

    /// Ends a group on purpose.
    pub fn abort(&mut self, engine: &mut Engine, key: GroupKey, mut reason: String) {
        const LONGEST: usize = 1024;
        reason.truncate((0..=LONGEST).rev().find(|&len| reason.is_char_boundary(len)).unwrap_or(0));
        engine.fail(key, Failure::Aborted { rank: self.groups[key].rank, reason });
    }

    pub(super) fn end_requests(
        &mut self,
        key: GroupKey,
        error: impl Fn(&Group, Operation) -> Error,
    ) {
        for (id, operation) in self.requests.unfinished_in(key) {
            self.finish(id, Err(Box::new(error(&self.groups[key], operation))));
        }
    }

    pub(super) fn handle_group_failure(&mut self, engine: &Engine, key: GroupKey) {
        if let Some(failure) = engine.failure(key) {
            self.end_requests(key, |group, operation| blame::failure(group, operation, failure));
        }
    }

    /// The error that `operation` would get, if the group has failed.
    #[inline]
    pub fn failure(&self, engine: &Engine, key: GroupKey, operation: Operation) -> Option<Error> {
        engine.failure(key).map(|failure| blame::failure(&self.groups[key], operation, failure))
    }
}
