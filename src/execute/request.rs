//! Starts, cancels and finishes requests.

use std::task::Waker;
use std::time::Duration;

use allfold_transport::engine::{Engine, Failure, GroupKey};

use super::table::{Request, RequestId, State};
use super::{Call, Executor, Group, Received, Terms, blame};
use crate::{Error, Operation};

impl Executor {
    /// Starts a call that may take `limit`. A collective is numbered under `tag`.
    ///
    /// # Safety
    ///
    /// The request finishes, or is cancelled or forgotten, before the call's borrows end.
    #[inline]
    pub unsafe fn start(
        &mut self,
        engine: &mut Engine,
        key: GroupKey,
        tag: u32,
        limit: Duration,
        call: Call<'_>,
    ) -> RequestId {
        let operation = Operation::named(call.name());
        // SAFETY: the caller's promise.
        let id = unsafe { self.attempt(engine, Terms { key, tag, limit, polls: 0 }, call) };
        id.unwrap_or_else(|| {
            self.requests.insert(key, operation, limit, State::Finished(Ok(Received::NOTHING)))
        })
    }

    /// Like [`start`](Self::start), but gives no request for a call that has succeeded already and
    /// has nothing to report.
    ///
    /// # Safety
    ///
    /// As for `start`.
    #[inline(always)]
    pub unsafe fn attempt(
        &mut self,
        engine: &mut Engine,
        terms: Terms,
        call: Call<'_>,
    ) -> Option<RequestId> {
        // SAFETY: the caller's promise. A finished request holds no buffer.
        match unsafe { std::mem::transmute::<Call<'_>, Call<'static>>(call) } {
            Call::Plain(plain) => self.start_plain(engine, terms, plain),
            Call::Collective(signature, work) => {
                self.start_collective(engine, terms, signature, *work)
            }
            Call::Message { tag, direction } => {
                Some(self.start_message(engine, terms.key, tag, terms.limit, direction))
            }
            Call::Access(map, access) => self.start_access(engine, terms, map, access),
        }
    }

    /// How the request ended, if it has.
    #[inline]
    pub fn outcome(&mut self, id: RequestId) -> Option<Result<Received, Box<Error>>> {
        if let State::Finished(outcome) = &self.requests.get(id)?.state {
            Some(outcome.clone())
        } else {
            None
        }
    }

    /// Wakes `waker` when the request finishes.
    pub fn watch(&mut self, id: RequestId, waker: &Waker) {
        if let Some(request) = self.requests.get(id) {
            request.waker = Some(waker.clone());
        }
    }

    /// Ends a request now, unless it has finished. A collective takes its group with it.
    pub fn cancel(&mut self, engine: &mut Engine, id: RequestId) {
        let Some(&mut Request { group, operation, ref state, .. }) = self.requests.get(id) else {
            return;
        };
        match state {
            State::Finished(_) => return,
            State::Message(_) => engine.cancel(id.token(0)),
            State::Collective(_) => self.abort(engine, group, format!("it cancelled {operation}")),
        }
        self.finish(id, Err(Box::new(Error::Cancelled { operation })));
    }

    /// Cancels a request if it is unfinished, and frees its place.
    #[inline]
    pub fn forget(&mut self, engine: &mut Engine, id: RequestId) {
        match self.requests.get(id) {
            None => return,
            Some(Request { state: State::Finished(_), .. }) => {}
            Some(_) => self.cancel(engine, id),
        }
        self.requests.remove(id);
    }

    /// Ends a group on purpose.
    pub fn abort(&mut self, engine: &mut Engine, key: GroupKey, mut reason: String) {
        const LONGEST: usize = 1024;
        reason.truncate((0..=LONGEST).rev().find(|&len| reason.is_char_boundary(len)).unwrap_or(0));
        engine.fail(key, Failure::Aborted { rank: self.groups[key].rank, reason });
    }

    /// Records an unfinished request's outcome. The engine must hold none of its buffers.
    #[inline]
    pub(super) fn finish(&mut self, id: RequestId, outcome: Result<Received, Box<Error>>) {
        let Some(request) = self.requests.get(id) else { return };
        let key = request.group;
        self.wakers.extend(request.waker.take());
        if let State::Collective(running) = &mut request.state {
            match running.workspace.take() {
                Some(workspace) => self.workspaces.keep(workspace),
                None => drop(self.queued.remove(&(key, running.call))),
            }
        }
        request.state = State::Finished(outcome);
        self.requests.unfinished -= 1;
        self.requests.has_news = true;
    }

    pub(super) fn end_requests(
        &mut self,
        key: GroupKey,
        error: impl Fn(&Group, Operation) -> Error,
    ) {
        for id in self.requests.select(|request| request.group == key).collect::<Vec<_>>() {
            let Some(operation) = self.requests.get(id).map(|request| request.operation) else {
                continue;
            };
            self.finish(id, Err(Box::new(error(&self.groups[key], operation))));
        }
    }

    pub(super) fn handle_group_failure(&mut self, engine: &Engine, key: GroupKey) {
        if let Some(failure) = engine.failure(key) {
            self.end_requests(key, |group, operation| blame::failure(group, operation, failure));
        }
    }

    /// The error that `operation` would get, if the group has failed.
    pub fn failure(&self, engine: &Engine, key: GroupKey, operation: Operation) -> Option<Error> {
        engine.failure(key).map(|failure| blame::failure(&self.groups[key], operation, failure))
    }

    #[inline]
    pub(super) fn handle_finished(
        &mut self,
        engine: &mut Engine,
        token: u64,
        rank: usize,
        len: usize,
    ) {
        let (id, lane) = RequestId::from_token(token);
        match self.requests.get(id).map(|request| &mut request.state) {
            Some(State::Collective(_)) => self.resume(engine, id, lane),
            Some(State::Message(waiting)) => {
                let received = waiting.received(rank, len);
                self.finish(id, Ok(received));
            }
            Some(State::Finished(_)) | None => {}
        }
    }
}
