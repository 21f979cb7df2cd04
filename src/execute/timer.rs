//! What happens when a request takes long.

use std::time::{Duration, Instant};

use allfold_transport::engine::Engine;

use super::table::{Request, State};
use super::{Executor, RequestId};
use crate::Error;

/// A collective that has run this long asks whether the other ranks made the same call.
const ASK_AFTER: Duration = Duration::from_millis(250);

pub(super) struct Timer {
    limit: Duration,
    /// Set when the timers first run, so that a quick call never reads the clock.
    began: Option<Instant>,
    asked: bool,
    expired: bool,
}

impl Timer {
    #[inline]
    pub fn new(limit: Duration) -> Self {
        Self { limit, began: None, asked: false, expired: false }
    }
}

impl Executor {
    /// For a request that may not be driven at once.
    pub fn start_timer(&mut self, id: RequestId, now: Instant) {
        if let Some(request) = self.requests.get(id) {
            request.timer.began = Some(now);
        }
    }

    pub(super) fn run_timers(&mut self, engine: &mut Engine, now: Instant) -> Option<Instant> {
        let (mut next, mut index) = (None, 0);
        while self.requests.unfinished > 0
            && let Some(id) = self.requests.at(index)
        {
            next = next.into_iter().chain(self.run_timer(engine, id, now)).min();
            index += 1;
        }
        next
    }

    fn run_timer(&mut self, engine: &mut Engine, id: RequestId, now: Instant) -> Option<Instant> {
        let &mut Request { group, operation, ref mut timer, ref state, .. } =
            self.requests.get(id)?;
        let began = *timer.began.get_or_insert(now);
        let deadline = began.checked_add(timer.limit).filter(|_| !timer.expired);
        let is_due = |at: Option<Instant>| at.is_some_and(|at| at <= now);
        match state {
            State::Finished(_) => None,
            State::Message(waiting) if is_due(deadline) => {
                let error = Error::TimedOut {
                    operation,
                    after: timer.limit,
                    ranks: waiting.peers.ranks().to_vec(),
                };
                engine.cancel(id.token(0));
                self.finish(id, Err(Box::new(error)));
                None
            }
            State::Message(_) => deadline,
            State::Collective(running) => {
                let question =
                    (!timer.asked && running.workspace.is_some()).then(|| began + ASK_AFTER);
                // A call that differs is worth knowing of even under a short limit.
                if is_due(question) || question.is_some() && is_due(deadline) {
                    timer.asked = true;
                    engine.ask(group, running.call, running.signature.method.needs_all());
                }
                if is_due(deadline) {
                    timer.expired = true;
                    engine.call_the_roll(group, running.call, timer.limit, now);
                }
                question.into_iter().chain(deadline).filter(|&at| now < at).min()
            }
        }
    }
}
