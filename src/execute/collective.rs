//! A collective request: numbered, perhaps queued, then run stage by stage.

use std::time::Duration;

use allfold_transport::protocol::{CallId, Engine, Envelope, GroupKey, Slot};

use super::call::{Stages, Work};
use super::lane::Site;
use super::request::{Request, RequestId, State};
use super::workspace::Workspace;
use super::{Executor, Received, Signature};
use crate::{Error, Operation};

/// How many collectives of one group and tag run at once. More would only share the same links,
/// finish later and need more scratch. All ranks start them in one order, so the rest can wait.
const AT_ONCE: u64 = 4;

pub(super) struct Running {
    pub call: CallId,
    pub signature: Signature,
    /// What has not been started. Boxed, since most calls start at once.
    work: Option<Box<Work<'static>>>,
    stages: Option<Box<dyn Stages>>,
    /// Present from the call's turn until its end.
    pub workspace: Option<Box<Workspace>>,
}

impl Executor {
    #[inline]
    pub(super) fn start_collective(
        &mut self,
        engine: &mut Engine,
        key: GroupKey,
        tag: u32,
        limit: Duration,
        mut signature: Signature,
        work: Result<Work<'static>, String>,
    ) -> RequestId {
        signature.refused = work.is_err();
        let call = CallId { tag, sequence: engine.enter(key, tag, signature.label()) };
        let operation = Operation { name: signature.method.name(), sequence: Some(call.sequence) };
        let error = match work {
            Ok(work) if engine.failure(key).is_none() => {
                let running =
                    Running { call, signature, work: None, stages: None, workspace: None };
                let id = self.requests.insert(key, operation, limit, State::Collective(running));
                if call.sequence <= engine.completed(key, tag) + AT_ONCE {
                    self.begin(engine, id, work);
                } else if let Some(running) = self.running(id) {
                    running.work = Some(Box::new(work));
                    self.queued.insert((key, call), id);
                }
                return id;
            }
            Ok(_) => self.failure(engine, key, operation).unwrap_or(Error::Closed { operation }),
            Err(reason) => {
                engine.finish(key, call);
                Error::Refused { operation, reason }
            }
        };
        self.requests.insert(key, operation, limit, State::Finished(Err(Box::new(error))))
    }

    #[inline]
    fn running(&mut self, id: RequestId) -> Option<&mut Running> {
        if let State::Collective(running) = &mut self.requests.get(id)?.state {
            Some(running)
        } else {
            None
        }
    }

    #[inline]
    fn begin(&mut self, engine: &mut Engine, id: RequestId, work: Work<'static>) {
        let Some(Request { group, state: State::Collective(running), .. }) = self.requests.get(id)
        else {
            return;
        };
        let workspace = running.workspace.insert(self.workspaces.pop().unwrap_or_default());
        workspace.clear();
        match work {
            Work::One(stage) => workspace.load(&self.groups[*group], stage),
            Work::Several(stages) => running.stages = Some(stages),
        }
        self.advance(engine, id, None);
    }

    /// One of `lane`'s transfers has finished.
    #[inline]
    pub(super) fn resume(&mut self, engine: &mut Engine, id: RequestId, lane: usize) {
        let Some(Request { group: key, state: State::Collective(Running { call, .. }), .. }) =
            self.requests.get(id)
        else {
            return;
        };
        let (key, tag) = (*key, call.tag);
        self.advance(engine, id, Some(lane));
        if !self.queued.is_empty() {
            self.begin_queued(engine, key, tag);
        }
    }

    /// Runs `lane`, or all lanes of a new stage, as far as they go without waiting.
    fn advance(&mut self, engine: &mut Engine, id: RequestId, mut lane: Option<usize>) {
        let Some(&mut Request {
            group: key,
            operation,
            state: State::Collective(ref mut running),
            ..
        }) = self.requests.get(id)
        else {
            return;
        };
        let (group, call) = (&self.groups[key], running.call);
        let Some(workspace) = &mut running.workspace else { return };
        // The failure's event is on its way, and the engine has already dropped the other transfers.
        if engine.failure(key).is_some() {
            return;
        }
        let slot = Slot { group: group.id, sequence: call.sequence, tag: call.tag, pass: 0 };
        let site = Site { id, key, envelope: Envelope { slot, label: running.signature.label() } };
        let trouble = loop {
            match workspace.advance(engine, group, &site, lane.take()) {
                Ok(false) => return,
                Ok(true) => {}
                Err(_) => break "its reduction function panicked".to_owned(),
            }
            match running.stages.as_mut().map_or(Ok(None), |stages| stages.next()) {
                // SAFETY: the stage borrows from `stages`, which is not touched until it has finished.
                Ok(Some(stage)) => workspace.load(group, unsafe { stage.unbound() }),
                Ok(None) => {
                    engine.finish(key, call);
                    return self.finish(id, Ok(Received::NOTHING));
                }
                Err(reason) => break reason,
            }
        };
        self.abort(engine, key, format!("in {operation}, {trouble}"));
    }

    fn begin_queued(&mut self, engine: &mut Engine, key: GroupKey, tag: u32) {
        loop {
            let due = |sequence| (key, CallId { tag, sequence });
            let due = due(0)..=due(engine.completed(key, tag) + AT_ONCE);
            let Some((&place, &id)) = self.queued.range(due).next() else { return };
            self.queued.remove(&place);
            if let Some(work) = self.running(id).and_then(|running| running.work.take()) {
                self.begin(engine, id, *work);
            }
        }
    }
}
