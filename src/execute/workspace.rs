//! Runs one stage's passes, a few at a time. It keeps its plan, steps and scratch for the next call,
//! which so often has the same shape.

use allfold_transport::protocol::Engine;

use super::lane::{Lane, Site};
use super::{Group, Stage};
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
    /// Readies it for a new call.
    #[inline]
    pub fn clear(&mut self) {
        (self.busy, self.passes) = (0, 0..0);
    }

    #[inline]
    pub fn load(&mut self, group: &Group, stage: Stage<'static>) {
        let plan = match &self.stage {
            Some((last, id, plan)) if *id == group.id && last.shape == stage.shape => *plan,
            _ => {
                self.lanes.iter_mut().for_each(Lane::forget_steps);
                select(&stage.shape, &group.hosts, group.algorithm)
            }
        };
        if self.lanes.len() < plan.window {
            self.lanes.resize_with(plan.window, Lane::default);
        }
        for (pass, lane) in self.lanes[..plan.window].iter_mut().enumerate() {
            lane.load(group, &stage, &plan, pass);
        }
        self.busy = plan.window;
        self.passes = self.passes.end..self.passes.end + plan.passes;
        self.stage = Some((stage, group.id, plan));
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

    /// Puts it back among the idle ones.
    #[inline]
    #[allow(clippy::vec_box, reason = "a workspace moves between there and its call")]
    pub fn retire(mut self: Box<Self>, idle: &mut Vec<Box<Self>>) {
        if let Some((stage, ..)) = &mut self.stage {
            // A user's function may own anything, and should go when its call does.
            stage.reducer = None;
        }
        if idle.len() < KEPT {
            idle.push(self);
        }
    }
}
