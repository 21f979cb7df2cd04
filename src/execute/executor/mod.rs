//! The executor: starts calls, acts on the engine's events, and ends calls.

mod access;
mod callback;
mod collective;
mod message;
mod observe;
mod request;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use allfold_transport::engine::{CallId, Engine, Event, GroupKey};
use allfold_transport::progress::Scheduler;

use self::callback::{Callback, Callbacks, Returned};
use super::group::{Group, Groups};
use super::id::RequestId;
use super::recorder::Recorder;
use super::reporter::Reporter;
use super::request::{Received, Request, Requests, State};
use super::stalls::Stalls;
use super::timer::{Due, Timers};
use super::workspace::{Resume, Workspaces};
use crate::Error;
use crate::status::RendezvousTable;

/// The requests of one device, and the memory that they work in.
#[derive(Default)]
pub(crate) struct Executor {
    groups: Groups,
    requests: Requests,
    unfinished: usize,
    /// A request has finished, and whoever waits for it has not been told.
    has_news: bool,
    /// Collectives that wait for earlier ones of their group and tag, and whether each uses the arena.
    queued: BTreeMap<(GroupKey, CallId), (RequestId, bool)>,
    workspaces: Workspaces,
    timers: Timers,
    callbacks: Callbacks,
    /// Present if the device keeps a trace.
    recorder: Option<Box<Recorder>>,
    reporter: Reporter,
    stalls: Stalls,
    rendezvous: RendezvousTable,
}

impl Executor {
    pub fn join(&mut self, engine: &mut Engine, group: Arc<Group>) -> GroupKey {
        let key = engine.join(group.id, group.rank, &group.endpoints);
        if let Some(recorder) = &mut self.recorder {
            recorder.handle_join(&group);
        }
        self.groups.insert(key, group);
        key
    }

    /// Ends the group's unfinished requests, and forgets it.
    pub fn leave(&mut self, engine: &mut Engine, key: GroupKey) {
        self.reporter.settle(engine, &self.groups);
        self.stalls.handle_leave(key);
        // Before the requests end, because the engine copies half-written frames out of their scratch.
        engine.release(key);
        self.end_requests(key, |_, operation| Error::Closed { operation });
        for (_, request) in self.requests.unfinished().filter(|(_, it)| it.group == key) {
            request.is_closed = true;
        }
        // A shrink has no request, yet its caller must look again.
        self.has_news = true;
        self.groups.remove(key);
        if let Some(recorder) = &mut self.recorder {
            recorder.flush();
        }
    }

    /// For a request that may not be driven at once.
    pub fn start_timer(&mut self, id: RequestId, now: Instant) {
        if let Some(request) = self.requests.get(id) {
            request.timer.start(now);
        }
    }

    fn run_timer(&mut self, engine: &mut Engine, id: RequestId, now: Instant) {
        let Some(&mut Request { group, operation, ref mut timer, ref state, .. }) =
            self.requests.get(id)
        else {
            return;
        };
        match state {
            State::Finished(_) => {}
            State::Transfer(waiting) => {
                if self.timers.run(id, timer, false, now).expire {
                    let (after, ranks) = (timer.limit(), waiting.peers.ranks().to_vec());
                    engine.cancel(waiting.transfer);
                    self.finish(id, Err(Box::new(Error::TimedOut { operation, after, ranks })));
                }
            }
            State::Collective(running) => {
                let Due { ask, expire } = self.timers.run(id, timer, running.has_begun(), now);
                if ask {
                    engine.ask(group, running.call(), running.signature().method.needs_all());
                }
                if expire {
                    engine.find_stragglers(group, running.call(), timer.limit());
                }
            }
        }
    }
}

impl Scheduler for Executor {
    type Callback = Callback;
    type Returned = Option<Returned>;

    #[inline]
    fn handle_events(&mut self, engine: &mut Engine) {
        while let Some(event) = engine.poll_event() {
            match event {
                Event::Finished { token, .. } => {
                    let (id, slot) = RequestId::from_token(token);
                    match self.requests.get(id).map(|request| &request.state) {
                        Some(State::Collective(_)) => {
                            self.resume(engine, id, Resume::AfterTransfer(slot))
                        }
                        Some(State::Transfer(_)) => self.finish(id, Ok(Received::NOTHING)),
                        Some(State::Finished(_)) | None => {}
                    }
                }
                Event::Received { token, rank, tag, len } => {
                    self.handle_received(token, (rank, tag), len)
                }
                Event::Gone { token } => self.handle_gone(token),
                Event::Lost { token, rank } => self.handle_lost(engine, token, rank),
                Event::TooLong { token, rank, tag, len } => {
                    self.handle_too_long(token, (rank, tag), len)
                }
                Event::Freed { token, rank } => self.handle_freed(token, rank),
                Event::GroupFailed(key) => self.handle_group_failure(engine, key),
                // It only wakes the caller, who reads the outcome from the engine.
                Event::Shrunk(_) => {}
            }
        }
        self.has_news = false;
    }

    fn handle_time(&mut self, engine: &mut Engine, now: Instant) -> Option<Instant> {
        while let Some(id) = self.timers.poll(now) {
            self.run_timer(engine, id, now);
        }
        self.timers.next().into_iter().chain(self.observe(engine, now)).min()
    }

    #[inline]
    fn has_news(&self) -> bool {
        self.has_news
    }

    #[inline]
    fn is_busy(&self) -> bool {
        self.unfinished > 0
    }

    #[inline]
    fn has_callbacks(&self) -> bool {
        self.callbacks.are_due()
    }

    fn poll_callback(&mut self) -> Option<Callback> {
        self.callbacks.poll(&mut self.requests)
    }

    fn run_callback(callback: Callback) -> Option<Returned> {
        callback.run()
    }

    fn handle_returned(&mut self, engine: &mut Engine, returned: Option<Returned>) {
        let Some(Returned { id, slot, result }) = returned else { return };
        match (self.callbacks.handle_returned(), result) {
            (Some(outcome), _) => self.finish(id, outcome),
            (None, Ok(())) => self.resume(engine, id, Resume::AfterFunction(slot)),
            (None, Err(_)) => self.abort_collective(engine, id, "its reduction function panicked"),
        }
    }
}
