//! A collective that has its number. It may wait for its turn, and then runs stage by stage.

use allfold_transport::engine::{CallId, Engine, Envelope, GroupKey, Label, Slot};

use super::call::Work;
use super::group::Group;
use super::id::RequestId;
use super::signature::Signature;
use super::slot::TransferOptions;
use super::stage::Stages;
use super::workspace::{Resume, Workspace, Workspaces};
use crate::algorithm::Algorithm;
use crate::reduce::Invocation;

pub(super) struct Running {
    call: CallId,
    label: Label,
    /// The work, until its turn comes. Boxed, since most calls start at once.
    queued: Option<Box<Work<'static>>>,
    stages: Option<Box<dyn Stages>>,
    /// Present from the call's turn until its end.
    workspace: Option<Box<Workspace>>,
}

impl Running {
    /// `workspace` is given if it has the call's only stage loaded already.
    #[inline(always)]
    pub fn new(call: CallId, label: Label, workspace: Option<Box<Workspace>>) -> Self {
        Self { call, label, queued: None, stages: None, workspace }
    }

    #[inline]
    pub fn call(&self) -> CallId {
        self.call
    }

    pub fn signature(&self) -> Signature {
        Signature::from_label(self.label).expect("this rank made the label")
    }

    pub fn label(&self) -> Label {
        self.label
    }

    /// The algorithm of its latest stage.
    pub fn algorithm(&self) -> Option<Algorithm> {
        self.workspace.as_ref()?.algorithm()
    }

    pub fn has_begun(&self) -> bool {
        self.workspace.is_some()
    }

    pub fn enqueue(&mut self, work: Work<'static>) {
        self.queued = Some(Box::new(work));
    }

    pub fn begin_queued(&mut self, group: &Group, workspaces: &mut Workspaces) {
        if let Some(work) = self.queued.take() {
            self.begin(group, workspaces, *work);
        }
    }

    pub fn begin(&mut self, group: &Group, workspaces: &mut Workspaces, work: Work<'static>) {
        let workspace = self.workspace.insert(workspaces.take());
        match work {
            Work::One(stage) => workspace.load(group, self.call.tag, stage),
            Work::Several(stages) => self.stages = Some(stages),
        }
    }

    /// Runs as far as it can without waiting. True at the call's end. An error says why this rank
    /// cannot go on.
    #[inline]
    pub fn advance(
        &mut self,
        engine: &mut Engine,
        group: &Group,
        (id, key): (RequestId, GroupKey),
        mut resume: Resume,
        polls: u32,
    ) -> Result<bool, String> {
        // If the group has failed, its event is on the way, and the other transfers are dropped.
        let Some(workspace) = self.workspace.as_mut().filter(|_| engine.failure(key).is_none())
        else {
            return Ok(false);
        };
        let CallId { tag, sequence } = self.call;
        let slot = Slot { group: group.id, sequence, tag, segment: 0 };
        let transfers =
            TransferOptions { id, key, envelope: Envelope { slot, label: self.label }, polls };
        while workspace.advance(engine, group, &transfers, resume) {
            resume = Resume::All;
            if workspace.continue_opening(engine, group, key) {
                continue;
            }
            let stage = self.stages.as_mut().map(|stages| stages.next()).transpose()?;
            let Some(stage) = stage.flatten() else {
                engine.finish(key, self.call);
                return Ok(true);
            };
            // SAFETY: the stage borrows from `stages`, which is not touched until it has finished.
            workspace.load(group, tag, unsafe { stage.unbound() });
        }
        Ok(false)
    }

    /// A call of the user's reduction function that a pipeline slot waits for, and that slot.
    pub fn poll_invocation(&mut self) -> Option<(usize, Invocation)> {
        self.workspace.as_mut()?.poll_invocation()
    }

    #[inline]
    pub fn take_workspace(&mut self) -> Option<Box<Workspace>> {
        self.workspace.take()
    }
}
