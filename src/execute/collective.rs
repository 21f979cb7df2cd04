//! A collective request: numbered, perhaps queued, then run stage by stage.

use allfold_transport::engine::{CallId, Engine, Envelope, GroupKey, Slot};

use super::call::{Plain, Stages, Terms, Work};
use super::lane::Site;
use super::table::{Request, RequestId, State};
use super::workspace::{Workspace, Workspaces};
use super::{Executor, Group, Received, Signature};
use crate::{Error, Operation};

/// How many collectives of one group and tag run at once. More would only share the same links,
/// finish later and need more scratch. All ranks start them in one order, so the rest can wait.
const AT_ONCE: u64 = 4;

pub(super) struct Running {
    pub call: CallId,
    pub signature: Signature,
    /// What waits for its turn. Boxed, since most calls start at once.
    queued: Option<Box<Work<'static>>>,
    stages: Option<Box<dyn Stages>>,
    /// Present from the call's turn until its end.
    pub workspace: Option<Box<Workspace>>,
}

/// How far a collective got.
enum Reached {
    Transfers,
    End,
    /// This rank cannot go on, for this reason.
    Trouble(String),
}

impl Running {
    #[inline(always)]
    fn new(call: CallId, signature: Signature) -> Self {
        Self { call, signature, queued: None, stages: None, workspace: None }
    }

    fn operation(&self) -> Operation {
        Operation { name: self.signature.method.name(), sequence: Some(self.call.sequence) }
    }

    fn begin(&mut self, group: &Group, workspaces: &mut Workspaces, work: Work<'static>) {
        let workspace = self.workspace.insert(workspaces.take());
        match work {
            Work::One(stage) => workspace.load(group, stage),
            Work::Several(stages) => self.stages = Some(stages),
        }
    }

    /// Runs `lane`, or all lanes of a new stage, as far as they go without waiting.
    #[inline]
    fn advance(
        &mut self,
        engine: &mut Engine,
        group: &Group,
        (id, key): (RequestId, GroupKey),
        mut lane: Option<usize>,
        polls: u32,
    ) -> Reached {
        // If the group has failed, its event is on the way, and the other transfers are dropped.
        let Some(workspace) = self.workspace.as_mut().filter(|_| engine.failure(key).is_none())
        else {
            return Reached::Transfers;
        };
        let slot =
            Slot { group: group.id, sequence: self.call.sequence, tag: self.call.tag, pass: 0 };
        let site =
            Site { id, key, envelope: Envelope { slot, label: self.signature.label() }, polls };
        loop {
            match workspace.advance(engine, group, &site, lane.take()) {
                Ok(false) => return Reached::Transfers,
                Ok(true) => {}
                Err(_) => return Reached::Trouble("its reduction function panicked".into()),
            }
            let Some(stages) = &mut self.stages else { break };
            match stages.next() {
                // SAFETY: the stage borrows from `stages`, which is not touched until it has finished.
                Ok(Some(stage)) => workspace.load(group, unsafe { stage.unbound() }),
                Ok(None) => break,
                Err(reason) => return Reached::Trouble(reason),
            }
        }
        engine.finish(key, self.call);
        Reached::End
    }
}

impl Executor {
    /// Like [`Self::start_collective`], and quicker if the call repeats the last one.
    #[inline(always)]
    pub(super) fn start_plain(
        &mut self,
        engine: &mut Engine,
        terms: Terms,
        mut plain: Plain<'static>,
    ) -> Option<RequestId> {
        let (Terms { key, tag, .. }, signature) = (terms, plain.signature);
        let group = &self.groups[key];
        if self.requests.unfinished == 0
            && engine.failure(key).is_none()
            && let Some(workspace) = self.workspaces.take_for_repeat(group, &mut plain)
        {
            let call = CallId { tag, sequence: engine.enter(key, tag, signature.label()) };
            let running = Running { workspace: Some(workspace), ..Running::new(call, signature) };
            return self.launch(engine, terms, running);
        }
        self.start_collective(engine, terms, signature, plain.into_work(group))
    }

    /// `None` if the call has succeeded already, and so needs no request.
    pub(super) fn start_collective(
        &mut self,
        engine: &mut Engine,
        terms: Terms,
        mut signature: Signature,
        work: Result<Work<'static>, String>,
    ) -> Option<RequestId> {
        let Terms { key, tag, limit, .. } = terms;
        signature.refused = work.is_err();
        let call = CallId { tag, sequence: engine.enter(key, tag, signature.label()) };
        let mut running = Running::new(call, signature);
        match work {
            Ok(work) if engine.failure(key).is_none() => {
                if call.sequence <= engine.completed(key, tag) + AT_ONCE {
                    running.begin(&self.groups[key], &mut self.workspaces, work);
                } else {
                    running.queued = Some(Box::new(work));
                    self.queued.insert((key, call), self.requests.next_id());
                }
                self.launch(engine, terms, running)
            }
            other => {
                let error = self.turn_away(engine, key, call, running.operation(), other.err());
                Some(self.requests.insert(
                    key,
                    running.operation(),
                    limit,
                    State::Finished(Err(error)),
                ))
            }
        }
    }

    /// Runs a new call as far as it goes, and makes it a request unless that is the end.
    #[inline(always)]
    fn launch(
        &mut self,
        engine: &mut Engine,
        terms: Terms,
        mut running: Running,
    ) -> Option<RequestId> {
        let (id, key) = (self.requests.next_id(), terms.key);
        let reached = running.advance(engine, &self.groups[key], (id, key), None, terms.polls);
        if let Some(workspace) = running.workspace.take_if(|_| matches!(reached, Reached::End)) {
            self.workspaces.keep(workspace);
            return None;
        }
        self.requests.insert(key, running.operation(), terms.limit, State::Collective(running));
        self.conclude(engine, id, reached);
        Some(id)
    }

    /// The error of a call that was refused, or whose group has failed.
    #[cold]
    fn turn_away(
        &self,
        engine: &mut Engine,
        key: GroupKey,
        call: CallId,
        operation: Operation,
        refusal: Option<String>,
    ) -> Box<Error> {
        Box::new(match refusal {
            Some(reason) => {
                engine.finish(key, call);
                Error::Refused { operation, reason }
            }
            None => self.failure(engine, key, operation).unwrap_or(Error::Closed { operation }),
        })
    }

    /// One of `lane`'s transfers has finished.
    #[inline]
    pub(super) fn resume(&mut self, engine: &mut Engine, id: RequestId, lane: usize) {
        let Some(&mut Request { group: key, state: State::Collective(ref mut running), .. }) =
            self.requests.get(id)
        else {
            return;
        };
        let tag = running.call.tag;
        let reached = running.advance(engine, &self.groups[key], (id, key), Some(lane), 0);
        self.conclude(engine, id, reached);
        if !self.queued.is_empty() {
            self.begin_queued(engine, key, tag);
        }
    }

    #[inline]
    fn conclude(&mut self, engine: &mut Engine, id: RequestId, reached: Reached) {
        match reached {
            Reached::Transfers => {}
            Reached::End => self.finish(id, Ok(Received::NOTHING)),
            Reached::Trouble(reason) => {
                if let Some(&mut Request { group, operation, .. }) = self.requests.get(id) {
                    self.abort(engine, group, format!("in {operation}, {reason}"));
                }
            }
        }
    }

    fn begin_queued(&mut self, engine: &mut Engine, key: GroupKey, tag: u32) {
        loop {
            let due = |sequence| (key, CallId { tag, sequence });
            let due = due(0)..=due(engine.completed(key, tag) + AT_ONCE);
            let Some((&place, &id)) = self.queued.range(due).next() else { return };
            self.queued.remove(&place);
            if let Some(Request { state: State::Collective(running), .. }) = self.requests.get(id)
                && let Some(work) = running.queued.take()
            {
                running.begin(&self.groups[key], &mut self.workspaces, *work);
                let reached = running.advance(engine, &self.groups[key], (id, key), None, 0);
                self.conclude(engine, id, reached);
            }
        }
    }
}
