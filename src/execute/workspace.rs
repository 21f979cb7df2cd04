//! Runs one stage's passes, a few at a time. It keeps its plan, steps and scratch for the next call,
//! which so often has the same shape.

use allfold_transport::engine::Engine;

use super::lane::{Lane, Site};
use super::{Group, Operands, Plain, Stage};
use crate::algorithm::{Plan, select};
use crate::reduce::Panicked;

/// How many idle workspaces keep their memory.
const KEPT: usize = 4;

#[derive(Default)]
pub(super) struct Workspace {
    /// The latest stage, its group's id and its plan. Its tensors are not touched once it is over.
    stage: Option<(Stage<'static>, u64, Plan)>,
    lanes: Vec<Lane>,
    /// How many lanes have passes left.
    busy: usize,
    /// The numbers that this stage's passes have on the wire, after those of earlier stages.
    passes: std::ops::Range<usize>,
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
                self.lanes.iter_mut().for_each(Lane::forget_steps);
                select(&stage.shape, &group.hosts, group.algorithm)
            }
        };
        self.lanes.resize_with(plan.window.max(self.lanes.len()), Lane::default);
        self.stage = Some((stage, group.id, plan));
        self.rewind(group);
    }

    /// Puts the lanes at the start of the stage.
    #[inline(always)]
    fn rewind(&mut self, group: &Group) {
        let Some((stage, _, plan)) = &self.stage else { return };
        for (pass, lane) in self.lanes[..plan.window].iter_mut().enumerate() {
            lane.load(group, stage, plan, pass);
        }
        self.busy = plan.window;
        self.passes = self.passes.end..self.passes.end + plan.passes;
    }

    /// Runs every lane of a new stage, or the one that has seen a transfer finish. True once the
    /// stage is over.
    #[inline]
    pub fn advance(
        &mut self,
        engine: &mut Engine,
        group: &Group,
        site: &Site,
        resumed: Option<usize>,
    ) -> Result<bool, Panicked> {
        let Some((stage, _, plan)) = self.stage.as_ref().filter(|_| self.busy > 0) else {
            return Ok(true);
        };
        let lanes = match resumed {
            Some(lane) if self.lanes[lane].finish_transfer() => lane..lane + 1,
            Some(_) => return Ok(false),
            None => 0..plan.window,
        };
        for index in lanes {
            let lane = &mut self.lanes[index];
            while lane.run(engine, stage, site, index, self.passes.start)? {
                let next = lane.pass() + plan.window;
                if next >= plan.passes {
                    self.busy -= 1;
                    break;
                }
                lane.load(group, stage, plan, next);
            }
        }
        Ok(self.busy == 0)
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

    /// The warmest, loaded with `plain`, if that differs from its last stage only by its addresses.
    #[inline(always)]
    pub fn take_for_repeat(
        &mut self,
        group: &Group,
        plain: &mut Plain<'static>,
    ) -> Option<Box<Workspace>> {
        let Operands { input, output, .. } = &plain.operands;
        let (stage, id, _) = self.0.last_mut()?.stage.as_mut()?;
        if *id != group.id
            || stage.recipe? != plain.recipe()?
            || !input.is_well_placed()
            || !output.is_well_placed()
        {
            return None;
        }
        stage.input = *input;
        std::mem::swap(&mut stage.output, &mut plain.operands.output);
        let mut workspace = self.0.pop()?;
        workspace.rewind(group);
        Some(workspace)
    }

    #[inline(always)]
    pub fn keep(&mut self, mut workspace: Box<Workspace>) {
        (workspace.busy, workspace.passes) = (0, 0..0);
        if let Some((stage @ Stage { recipe: None, .. }, ..)) = &mut workspace.stage {
            // A user's function may own anything, and should go when its call does.
            stage.reducer = None;
        }
        if self.0.len() < KEPT {
            self.0.push(workspace);
        }
    }
}
