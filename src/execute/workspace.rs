//! Runs one stage's segments, a few at a time. It keeps its plan, steps and scratch for the next call,
//! which so often has the same shape.

use allfold_transport::engine::{Engine, GroupKey, Label};

use super::arena::Opening;
use super::call::{Operands, UniformCall};
use super::group::{ArenaState, Group};
use super::memory::Scratch;
use super::slot::{PipelineSlot, TransferOptions};
use super::stage::Stage;
use crate::algorithm::{Algorithm, BINOMIAL, Plan, SCRATCH_LIMIT, select};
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

/// What a plan depends on, besides its stage.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Setting {
    group: u64,
    arena: ArenaState,
}

impl Setting {
    #[inline]
    fn of(group: &Group, tag: u32) -> Self {
        Self { group: group.id, arena: group.arena(tag) }
    }
}

#[derive(Default)]
pub(super) struct Workspace {
    /// The latest stage, and its plan. Its tensors are not touched once it is over.
    stage: Option<(Stage<'static>, Setting, Plan)>,
    /// Present while the stages that open the group's arena run, ahead of the call's own.
    opening: Option<Box<Opening>>,
    slots: Vec<PipelineSlot>,
    /// How many slots have a segment to finish.
    busy: usize,
    /// The first segment that no slot has taken. Segments start in order, so that ranks of unequal
    /// depths cannot deadlock.
    next_segment: usize,
    /// The numbers that this stage's segments have on the wire, after those of earlier stages.
    segments: std::ops::Range<usize>,
}

impl Workspace {
    pub fn load(&mut self, group: &Group, tag: u32, stage: Stage<'static>) {
        if group.arena(tag) == ArenaState::Unopened && group.would_use_arena(tag, &stage.shape) {
            self.opening = Some(Box::new(Opening::new(stage)));
        } else {
            self.load_in(group, Setting::of(group, tag), group.algorithm, stage);
        }
    }

    /// Loads the next stage that opens the arena, or else the one that has waited for it. False if
    /// no arena is being opened.
    #[inline]
    pub fn continue_opening(&mut self, engine: &mut Engine, group: &Group, key: GroupKey) -> bool {
        let Some(opening) = &mut self.opening else { return false };
        if let Some(stage) = opening.next(engine, group, key) {
            // SAFETY: the stage borrows from `opening`, which is not touched until it has finished.
            let stage = unsafe { stage.unbound() };
            // The arena's wake-ups need this tree's links.
            self.load_in(
                group,
                Setting { group: group.id, arena: ArenaState::Opening },
                Some(BINOMIAL),
                stage,
            );
        } else if let Some(opening) = self.opening.take() {
            self.load_in(group, Setting::of(group, 0), group.algorithm, opening.deferred);
        }
        true
    }

    fn load_in(
        &mut self,
        group: &Group,
        setting: Setting,
        forced: Option<Algorithm>,
        stage: Stage<'static>,
    ) {
        let plan = match &self.stage {
            Some((last, was, plan))
                if *was == setting && last.shape == stage.shape && last.dtype == stage.dtype =>
            {
                *plan
            }
            _ => {
                self.slots.iter_mut().for_each(PipelineSlot::forget_steps);
                select(&stage.shape, &group.hosts, forced, setting.arena.capacity())
            }
        };
        self.slots.resize_with(plan.depth.max(self.slots.len()), PipelineSlot::default);
        self.stage = Some((stage, setting, plan));
        self.rewind(group);
        self.limit_scratch(plan.depth, plan.depth, 0);
    }

    /// Puts the slots at the start of the stage.
    #[inline(always)]
    fn rewind(&mut self, group: &Group) {
        let Some((stage, _, plan)) = &self.stage else { return };
        for (segment, slot) in self.slots[..plan.depth].iter_mut().enumerate() {
            slot.load(group, stage, plan, segment);
        }
        (self.busy, self.next_segment) = (plan.depth, plan.depth);
        self.segments = self.segments.end..self.segments.end + plan.segments;
    }

    /// The algorithm of the latest stage.
    #[inline]
    pub fn algorithm(&self) -> Option<Algorithm> {
        self.stage.as_ref().map(|(_, _, plan)| plan.algorithm)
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
        transfers: &TransferOptions,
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
            while slot.run(engine, stage, transfers, index, self.segments.start) {
                if self.next_segment == plan.segments {
                    self.busy -= 1;
                    break;
                }
                slot.load(group, stage, plan, self.next_segment);
                self.next_segment += 1;
            }
        }
        if self.next_segment < plan.segments
            && matches!(resume, Resume::All)
            && group.hosts.members.len() > 1
        {
            self.deepen(engine, group, transfers);
        }
        self.busy == 0
    }

    /// Starts as many more segments as the round trip calls for and the scratch limit allows.
    #[cold]
    fn deepen(&mut self, engine: &mut Engine, group: &Group, transfers: &TransferOptions) {
        let Some((stage, _, plan)) = &self.stage else { return };
        let schedule = self.slots[0].schedule();
        let wanted =
            plan.depth_for(&stage.shape, &group.hosts, schedule, engine.round_trip(transfers.key));
        // Another segment's pieces may each be an element longer than this one's.
        let each =
            Scratch::bytes_for(schedule, stage) + 4 * group.size() * stage.shape.element_bytes;
        let running = self.slots[..plan.depth].iter().map(|slot| slot.scratch_held().max(each));
        let fitting = plan.depth + SCRATCH_LIMIT.saturating_sub(running.sum()) / each;
        let added = plan.depth..wanted.min(fitting);
        self.limit_scratch(added.start, added.end, each);
        self.slots.resize_with(self.slots.len().max(added.end), PipelineSlot::default);

        let Some((stage, _, plan)) = &self.stage else { return };
        for index in added {
            let slot = &mut self.slots[index];
            while self.next_segment < plan.segments {
                slot.load(group, stage, plan, self.next_segment);
                self.next_segment += 1;
                if !slot.run(engine, stage, transfers, index, self.segments.start) {
                    self.busy += 1;
                    break;
                }
            }
        }
    }

    /// Frees what earlier calls left beyond the `running` slots, if the scratch would pass its
    /// limit once the first `count` slots hold `each` bytes.
    fn limit_scratch(&mut self, running: usize, count: usize, each: usize) {
        let growth = |index: usize| {
            each.saturating_sub(self.slots.get(index).map_or(0, PipelineSlot::scratch_held))
        };
        let held: usize = self.slots.iter().map(PipelineSlot::scratch_held).sum();
        if held + (0..count).map(growth).sum::<usize>() > SCRATCH_LIMIT {
            self.slots.truncate(running);
        }
    }
}

/// Idle workspaces, the most recently used last.
#[derive(Default)]
#[allow(clippy::vec_box, reason = "a workspace moves between here and its call")]
pub(super) struct Workspaces(Vec<Box<Workspace>>);

impl Workspaces {
    #[inline]
    pub fn take(&mut self) -> Box<Workspace> {
        self.0.pop().unwrap_or_default()
    }

    /// The algorithm of a call that has just ended without waiting.
    #[inline]
    pub fn last_algorithm(&self) -> Option<Algorithm> {
        self.0.last()?.algorithm()
    }

    /// The most recently used workspace, loaded with `uniform`, if that call differs from its last
    /// stage only by its addresses.
    #[inline(always)]
    pub fn take_for_repeat(
        &mut self,
        group: &Group,
        tag: u32,
        uniform: &mut UniformCall<'static>,
        label: Label,
    ) -> Option<Box<Workspace>> {
        let Operands { input, output, .. } = &uniform.operands;
        let (stage, setting, _) = self.0.last_mut()?.stage.as_mut()?;
        if *setting != Setting::of(group, tag)
            || stage.plan_key? != uniform.plan_key(label)?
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
        (workspace.busy, workspace.segments, workspace.opening) = (0, 0..0, None);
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use allfold_transport::engine::{Envelope, Slot};
    use allfold_transport::{EndpointId, EndpointInfo};

    use super::*;
    use crate::algorithm::{Blocks, Collective, Hosts, ReduceMode, Shape};
    use crate::execute::RequestId;
    use crate::reduce::Reducer;
    use crate::{DType, ReduceOp, Tensor};

    /// Starts an all-reduce of `data` as rank 0, whose peers never answer.
    fn start(workspace: &mut Workspace, hosts: &[u64], mode: ReduceMode, data: &mut [f32]) {
        let endpoint = |id| Arc::new(EndpointInfo::new(EndpointId(id), String::new(), Vec::new()));
        let endpoints = (1..=hosts.len() as u128).map(endpoint).collect();
        let group = Group::new((hosts.len() as u64, 0), endpoints, Hosts::new(hosts, true), None);
        let shape = Shape {
            collective: Collective::AllReduce,
            rank: 0,
            size: hosts.len(),
            root: 0,
            input: Blocks::Even(data.len()),
            output: Blocks::Even(data.len()),
            in_place: true,
            element_bytes: size_of::<f32>(),
            mode,
        };
        let stage = Stage {
            shape,
            dtype: DType::F32,
            record_len: 1,
            reducer: Reducer::new(DType::F32, ReduceOp::Sum.into(), hosts.len(), false).ok(),
            input: Tensor::from_bytes(&[], DType::F32),
            output: data.into(),
            plan_key: None,
        };
        let mut engine = Engine::new(group.endpoints[0].clone(), 0);
        let key = engine.join(group.id, 0, &group.endpoints);
        let slot = Slot { group: group.id, sequence: 1, tag: 0, segment: 0 };
        let envelope = Envelope { slot, label: Label(0, 0) };
        // SAFETY: the engine ends here, and the workspace is not advanced again with this stage.
        workspace.load(&group, 0, unsafe { stage.unbound() });
        let transfers = TransferOptions { id: RequestId::first(0), key, envelope, polls: 0 };
        assert!(!workspace.advance(&mut engine, &group, &transfers, Resume::All));
    }

    #[test]
    fn deep_pipelines_stay_within_the_scratch_limit_whatever_ran_before() {
        let (mut workspace, mut data) = (Workspace::default(), vec![0f32; 16 << 20]);
        let fast = ReduceMode::default();
        let modes =
            [ReduceMode { staged: true, ..fast }, fast, ReduceMode { quantised: true, ..fast }];
        for hosts in [&[0, 0, 1, 2][..], &[0, 0, 1, 2, 3, 4, 5, 6], &[0, 0, 1]] {
            for mode in modes {
                start(&mut workspace, hosts, mode, &mut data);
                let held: usize = workspace.slots.iter().map(PipelineSlot::scratch_held).sum();
                assert!(held <= SCRATCH_LIMIT, "{held} bytes for {hosts:?} in {mode:?}");
                assert!(
                    workspace.busy > 8,
                    "{} segments for {hosts:?} in {mode:?}",
                    workspace.busy
                );
            }
        }
    }
}
