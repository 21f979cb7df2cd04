//! Numbers collectives, and gives each its turn.

use allfold_transport::engine::{CallId, Engine, GroupKey};

use super::Executor;
use crate::execute::call::{CallOptions, UniformCall, Work};
use crate::execute::group::ArenaState;
use crate::execute::id::RequestId;
use crate::execute::reporter::Note;
use crate::execute::request::{Received, Request, State};
use crate::execute::running::Running;
use crate::execute::signature::Signature;
use crate::execute::workspace::Resume;
use crate::{Error, Operation};

/// How many collectives of one group and tag run at once. More would only share the same links,
/// finish later and need more scratch. All ranks start them in one order, so the rest can wait.
const AT_ONCE: u64 = 4;

/// Whether a collective may run now. One that `uses_arena` waits for all those before it.
#[inline]
fn is_due(engine: &Engine, key: GroupKey, call: CallId, uses_arena: bool) -> bool {
    call.sequence <= engine.completed(key, call.tag) + if uses_arena { 1 } else { AT_ONCE }
}

fn operation(signature: Signature, call: CallId) -> Operation {
    Operation { name: signature.method.name(), sequence: Some(call.sequence) }
}

impl Executor {
    /// Numbers a call that repeats the last one, and so needs no checks and no plan.
    #[inline(always)]
    pub(super) fn repeat(
        &mut self,
        engine: &mut Engine,
        CallOptions { key, tag, .. }: CallOptions,
        uniform: &mut UniformCall<'static>,
    ) -> Option<Running> {
        if self.unfinished > 0 || engine.failure(key).is_some() {
            return None;
        }
        let label = uniform.signature.label();
        let workspace = self.workspaces.take_for_repeat(&self.groups[key], tag, uniform, label)?;
        let call = CallId { tag, sequence: engine.enter(key, tag, label) };
        self.reporter.note(key, Note::Collective { tag });
        Some(Running::new(call, label, Some(workspace)))
    }

    pub(super) fn begin_collective(
        &mut self,
        engine: &mut Engine,
        options: CallOptions,
        mut signature: Signature,
        work: Result<Work<'static>, String>,
    ) -> Option<RequestId> {
        let CallOptions { key, tag, .. } = options;
        signature.refused = work.is_err();
        let call = CallId { tag, sequence: engine.enter(key, tag, signature.label()) };
        self.reporter.note(key, Note::Collective { tag });
        let operation = operation(signature, call);
        let work = match work {
            Ok(work) => work,
            Err(reason) => {
                engine.finish(key, call);
                return Some(self.refuse(options, operation, Error::Refused { operation, reason }));
            }
        };
        if let Some(error) = self.failure(engine, key, operation) {
            return Some(self.refuse(options, operation, error));
        }
        let mut running = Running::new(call, signature.label(), None);
        let uses_arena = match &work {
            Work::One(stage) => self.groups[key].would_use_arena(tag, &stage.shape),
            Work::Several(_) => self.groups[key].arena(tag) != ArenaState::Absent,
        };
        if is_due(engine, key, call, uses_arena) {
            running.begin(&self.groups[key], &mut self.workspaces, work);
        } else {
            running.enqueue(work);
            self.queued.insert((key, call), (self.requests.next_id(), uses_arena));
        }
        self.launch(engine, options, running)
    }

    /// Runs a new call as far as it goes, and makes it a request unless that is its end.
    #[inline(always)]
    pub(super) fn launch(
        &mut self,
        engine: &mut Engine,
        options: CallOptions,
        mut running: Running,
    ) -> Option<RequestId> {
        let (id, key) = (self.requests.next_id(), options.key);
        let ended =
            running.advance(engine, &self.groups[key], (id, key), Resume::All, options.polls);
        if let Ok(true) = ended {
            self.end_call(key, State::Collective(running));
            return None;
        }
        let signature = running.signature();
        self.track(options, operation(signature, running.call()), State::Collective(running));
        self.conclude(engine, id, signature, ended);
        Some(id)
    }

    /// Runs a collective further, and then those whose turn has come.
    #[inline]
    pub(super) fn resume(&mut self, engine: &mut Engine, id: RequestId, resume: Resume) {
        let Some((key, tag)) = self.advance(engine, id, resume) else { return };
        while let Some(id) = self.next_in_turn(engine, key, tag) {
            if let Some(Request { state: State::Collective(running), .. }) = self.requests.get(id) {
                running.begin_queued(&self.groups[key], &mut self.workspaces);
                self.timers.add(id);
                self.advance(engine, id, Resume::All);
            }
        }
    }

    /// Gives the collective's group and tag.
    #[inline]
    fn advance(
        &mut self,
        engine: &mut Engine,
        id: RequestId,
        resume: Resume,
    ) -> Option<(GroupKey, u32)> {
        let &mut Request { group: key, state: State::Collective(ref mut running), .. } =
            self.requests.get(id).filter(|_| !self.callbacks.is_postponed(id))?
        else {
            return None;
        };
        let (tag, signature) = (running.call().tag, running.signature());
        let ended = running.advance(engine, &self.groups[key], (id, key), resume, 0);
        self.conclude(engine, id, signature, ended);
        Some((key, tag))
    }

    #[inline]
    fn conclude(
        &mut self,
        engine: &mut Engine,
        id: RequestId,
        signature: Signature,
        ended: Result<bool, String>,
    ) {
        match ended {
            Ok(true) => self.finish(id, Ok(Received::NOTHING)),
            Ok(false) if signature.has_function() => self.callbacks.reduce(id),
            Ok(false) => {}
            Err(reason) => self.abort_collective(engine, id, &reason),
        }
    }

    /// Ends the group of a collective that this rank cannot finish.
    #[cold]
    pub(super) fn abort_collective(&mut self, engine: &mut Engine, id: RequestId, reason: &str) {
        if let Some(&mut Request { group, operation, .. }) = self.requests.get(id) {
            self.abort(engine, group, format!("in {operation}, {reason}"));
        }
    }

    #[inline]
    fn next_in_turn(&mut self, engine: &Engine, key: GroupKey, tag: u32) -> Option<RequestId> {
        if self.queued.is_empty() {
            return None;
        }
        let place = |sequence| (key, CallId { tag, sequence });
        let due = place(0)..=place(engine.completed(key, tag) + AT_ONCE);
        let (&first, _) = self
            .queued
            .range(due)
            .find(|((_, call), (_, uses_arena))| is_due(engine, key, *call, *uses_arena))?;
        self.queued.remove(&first).map(|(id, _)| id)
    }
}
