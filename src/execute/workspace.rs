//! Runs one stage's segments, a few at a time. It keeps its plan, steps and scratch for the next call,
//! which so often has the same shape.

use allfold_transport::engine::Engine;

use super::call::{Operands, Stage, UniformCall};
use super::group::Group;
use super::slot::{PipelineSlot, Site};
use crate::algorithm::{Plan, select};
use crate::reduce::Invocation;

/// How many idle workspaces keep their memory.
const KEPT: usize = 4;

/// Which pipeline slots can run again.
#[derive(Clone, Copy)]
pub(super) enum Resume {
    /// The stage is new.
    All,
    /// One of this slot's transfers has finished.
    AfterTransfer(usize),
    /// This slot's call of a user's reduction function has returned.
    AfterFunction(usize),
}

#[derive(Default)]
pub(super) struct Workspace {
    /// The latest stage, its group's id and its plan. Its tensors are not touched once it is over.
    stage: Option<(Stage<'static>, u64, Plan)>,
    slots: Vec<PipelineSlot>,
    /// How many slots have segments left.
    busy: usize,
    /// The numbers that this stage's segments have on the wire, after those of earlier stages.
    segments: std::ops::Range<usize>,
}

impl Workspace {
    pub fn load(&mut self, group: &Group, stage: Stage<'static>) {
        let plan = match &self.stage {
            Some((last, id, plan))
                if *id == group.id && last.shape == stage.shape && last.dtype == stage.dtype =>
            {
                *plan
            }
            _ => {
                self.slots.iter_mut().for_each(PipelineSlot::forget_steps);
                select(&stage.shape, &group.hosts, group.algorithm)
            }
        };
        self.slots.resize_with(plan.depth.max(self.slots.len()), PipelineSlot::default);
        self.stage = Some((stage, group.id, plan));
        self.rewind(group);
    }

    /// Puts the slots at the start of the stage.
    #[inline(always)]
    fn rewind(&mut self, group: &Group) {
        let Some((stage, _, plan)) = &self.stage else { return };
        for (segment, slot) in self.slots[..plan.depth].iter_mut().enumerate() {
            slot.load(group, stage, plan, segment);
        }
        self.busy = plan.depth;
        self.segments = self.segments.end..self.segments.end + plan.segments;
    }

    pub fn poll_invocation(&mut self) -> Option<(usize, Invocation)> {
        (0..).zip(&mut self.slots).find_map(|(index, slot)| Some((index, slot.poll_invocation()?)))
    }

    /// Runs the slots that can go on. True once the stage is over.
    #[inline]
    pub fn advance(
        &mut self,
        engine: &mut Engine,
        group: &Group,
        site: &Site,
        resume: Resume,
    ) -> bool {
        let Some((stage, _, plan)) = self.stage.as_ref().filter(|_| self.busy > 0) else {
            return true;
        };
        let slots = match resume {
            Resume::AfterTransfer(slot) if self.slots[slot].finish_transfer() => slot..slot + 1,
            Resume::AfterTransfer(_) => return false,
            Resume::AfterFunction(slot) => {
                self.slots[slot].finish_function();
                slot..slot + 1
            }
            Resume::All => 0..plan.depth,
        };
        for index in slots {
            let slot = &mut self.slots[index];
            while slot.run(engine, stage, site, index, self.segments.start) {
                let next = slot.segment() + plan.depth;
                if next >= plan.segments {
                    self.busy -= 1;
                    break;
                }
                slot.load(group, stage, plan, next);
            }
        }
        self.busy == 0
    }
}

/// Idle workspaces, the warmest last.
#[derive(Default)]
#[allow(clippy::vec_box, reason = "a workspace moves between here and its call")]
pub(super) struct Workspaces(Vec<Box<Workspace>>);

impl Workspaces {
    #[inline]
    pub fn take(&mut self) -> Box<Workspace> {
        self.0.pop().unwrap_or_default()
    }

    /// The warmest, loaded with `uniform`, if that differs from its last stage only by its addresses.
    #[inline(always)]
    pub fn take_for_repeat(
        &mut self,
        group: &Group,
        uniform: &mut UniformCall<'static>,
    ) -> Option<Box<Workspace>> {
        let Operands { input, output, .. } = &uniform.operands;
        let (stage, id, _) = self.0.last_mut()?.stage.as_mut()?;
        if *id != group.id
            || stage.plan_key? != uniform.plan_key()?
            || !input.is_well_placed()
            || !output.is_well_placed()
        {
            return None;
        }
        stage.input = *input;
        std::mem::swap(&mut stage.output, &mut uniform.operands.output);
        let mut workspace = self.0.pop()?;
        workspace.rewind(group);
        Some(workspace)
    }

    #[inline(always)]
    pub fn keep(&mut self, mut workspace: Box<Workspace>) {
        (workspace.busy, workspace.segments) = (0, 0..0);
        if let Some((stage @ Stage { plan_key: None, .. }, ..)) = &mut workspace.stage {
            // The caller must hold the last reference to a user's function.
            stage.reducer = None;
            workspace.slots.iter_mut().for_each(PipelineSlot::finish_function);
        }
        if self.0.len() < KEPT {
            self.0.push(workspace);
        }
    }
}
