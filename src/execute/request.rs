//! The table of requests: every call, from its start until its caller has the outcome.

use std::task::Waker;
use std::time::Duration;

use allfold_transport::protocol::{Engine, Failure, GroupKey};

use super::collective::Running;
use super::message::Waiting;
use super::timer::Timer;
use super::{Call, Executor, Group, Received, Terms, blame};
use crate::{Error, Operation};

/// Names a request until it is forgotten. With a lane's number, it is a transfer's token.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct RequestId {
    index: u32,
    /// Tells the request from earlier ones in its place, whose events may still be queued.
    generation: u32,
}

impl RequestId {
    const GENERATIONS: u32 = 1 << 24;

    #[inline]
    pub(super) fn token(self, lane: usize) -> u64 {
        u64::from(self.index) << 32 | u64::from(self.generation) << 8 | lane as u64
    }

    #[inline]
    pub(super) fn from_token(token: u64) -> (Self, usize) {
        (
            Self { index: (token >> 32) as u32, generation: token as u32 >> 8 },
            usize::from(token as u8),
        )
    }
}

pub(super) struct Request {
    pub group: GroupKey,
    pub operation: Operation,
    pub timer: Timer,
    pub state: State,
    waker: Option<Waker>,
}

pub(super) enum State {
    Collective(Running),
    Message(Waiting),
    Finished(Result<Received, Box<Error>>),
}

#[derive(Default)]
pub(super) struct Requests {
    places: Vec<(u32, Option<Request>)>,
    free: Vec<u32>,
    pub unfinished: usize,
    /// A request has finished, and whoever waits for it has not been told.
    pub has_news: bool,
}

impl Requests {
    #[inline]
    pub fn insert(
        &mut self,
        group: GroupKey,
        operation: Operation,
        limit: Duration,
        state: State,
    ) -> RequestId {
        let id = self.next_id();
        if self.free.pop().is_none() {
            self.places.push((0, None));
        }
        let (generation, place) = &mut self.places[id.index as usize];
        *generation = id.generation;
        self.unfinished += usize::from(!matches!(state, State::Finished(_)));
        *place = Some(Request { group, operation, timer: Timer::new(limit), state, waker: None });
        id
    }

    /// The id that the next request will have.
    #[inline]
    pub fn next_id(&self) -> RequestId {
        let Some(&index) = self.free.last() else {
            return RequestId { index: self.places.len() as u32, generation: 0 };
        };
        RequestId {
            index,
            generation: (self.places[index as usize].0 + 1) % RequestId::GENERATIONS,
        }
    }

    #[inline]
    pub fn get(&mut self, id: RequestId) -> Option<&mut Request> {
        let (generation, place) = self.places.get_mut(id.index as usize)?;
        place.as_mut().filter(|_| *generation == id.generation)
    }

    /// The ids of the unfinished requests that are `wanted`.
    pub fn select(&self, wanted: impl Fn(&Request) -> bool) -> impl Iterator<Item = RequestId> {
        (0..).zip(&self.places).filter_map(move |(index, (generation, place))| {
            let request =
                place.as_ref().filter(|request| !matches!(request.state, State::Finished(_)))?;
            wanted(request).then_some(RequestId { index, generation: *generation })
        })
    }

    pub fn at(&self, index: usize) -> Option<RequestId> {
        self.places.get(index).map(|&(generation, _)| RequestId { index: index as u32, generation })
    }
}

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
        self.requests.places[id.index as usize].1 = None;
        self.requests.free.push(id.index);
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
