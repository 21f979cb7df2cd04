//! Carries out the steps of one pass.

use allfold_transport::engine::{Engine, Envelope, GroupKey, Owner};

use super::memory::{Memory, Scratch};
use super::{Group, RequestId, Stage};
use crate::algorithm::{Plan, Schedule, Step};
use crate::reduce::Panicked;

/// What a call's transfers have in common.
pub(super) struct Site {
    pub id: RequestId,
    pub key: GroupKey,
    pub envelope: Envelope,
    /// See [`Terms::polls`](super::Terms::polls).
    pub polls: u32,
}

#[derive(Default)]
pub(super) struct Lane {
    schedule: Schedule,
    /// The pass whose steps `schedule` holds.
    built: Option<usize>,
    next_step: usize,
    in_flight: usize,
    /// Reductions that wait for the transfers in flight.
    deferred: Vec<Step>,
    scratch: Scratch,
}

impl Lane {
    pub fn forget_steps(&mut self) {
        self.built = None;
    }

    #[inline]
    pub fn pass(&self) -> usize {
        self.built.unwrap_or(0)
    }

    #[inline(always)]
    pub fn load(&mut self, group: &Group, stage: &Stage<'_>, plan: &Plan, pass: usize) {
        if self.built != Some(pass) {
            self.build(group, stage, plan, pass);
        }
        (self.next_step, self.in_flight) = (0, 0);
        self.deferred.clear();
    }

    fn build(&mut self, group: &Group, stage: &Stage<'_>, plan: &Plan, pass: usize) {
        plan.build(&stage.shape, &group.hosts, pass, &mut self.schedule);
        self.built = Some(pass);
        self.scratch.fit(&self.schedule, stage);
    }

    /// True if that was the last transfer in flight.
    #[inline]
    pub fn finish_transfer(&mut self) -> bool {
        self.in_flight -= 1;
        self.in_flight == 0
    }

    /// Runs until it must wait. True once the pass is over.
    #[inline]
    pub fn run(
        &mut self,
        engine: &mut Engine,
        stage: &Stage<'_>,
        site: &Site,
        lane: usize,
        first_pass: usize,
    ) -> Result<bool, Panicked> {
        let mut envelope = site.envelope;
        envelope.slot.pass = (first_pass + self.pass()) as u32;
        let owner = Owner { token: site.id.token(lane), group: site.key };
        let memory = Memory::new(stage, &mut self.scratch);
        while let Some(step) = self.deferred.pop() {
            memory.compute(step)?;
        }
        while let Some(&step) = self.schedule.steps.get(self.next_step) {
            self.next_step += 1;
            let (from, sink) = match step {
                Step::Wait if self.in_flight > 0 => return Ok(false),
                Step::Wait => continue,
                Step::Send { to, from } => {
                    self.in_flight +=
                        usize::from(!engine.send(owner, to, envelope, memory.lend(from)));
                    continue;
                }
                Step::Recv { from, into } => (from, memory.copying(into)),
                Step::RecvReduce { from, with, into } => (from, memory.reducing(with, into)),
                Step::RecvWiden { from, with, into } => (from, memory.widening(with, into)),
                Step::Exchange { peer, with, into, spare } => {
                    let sent = engine.send(owner, peer, envelope, memory.lend(with));
                    self.in_flight += usize::from(!sent);
                    if sent || with != into {
                        (peer, memory.reducing(with, into))
                    } else {
                        self.deferred.push(Step::Reduce { left: with, right: spare, into });
                        (peer, memory.copying(spare))
                    }
                }
                Step::Copy { .. }
                | Step::Reduce { .. }
                | Step::Load { .. }
                | Step::Finish { .. }
                | Step::Narrow { .. }
                | Step::Round { .. } => {
                    memory.compute(step)?;
                    continue;
                }
            };
            // With no other transfer to start or to serve, nothing is lost by looking for it here.
            let is_alone = self.in_flight == 0
                && !self.schedule.steps.get(self.next_step).is_some_and(Step::is_transfer);
            if !(is_alone
                && site.polls > 0
                && engine.try_receive(site.key, from, envelope, sink, site.polls))
            {
                engine.receive(owner, &[from], envelope, sink);
                self.in_flight += 1;
            }
        }
        Ok(self.in_flight == 0)
    }
}
