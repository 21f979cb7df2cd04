//! A pipeline slot carries out the steps of one segment at a time.

use std::sync::Arc;

use allfold_transport::engine::{Engine, Envelope, GroupKey, Owner, Published, Purpose, Wanted};
use allfold_transport::sys::SharedMemory;

use super::group::Group;
use super::id::RequestId;
use super::memory::{Memory, Scratch};
use super::signature::Signature;
use super::stage::Stage;
use crate::algorithm::{Plan, Schedule, Step};
use crate::reduce::Invocation;

/// What a call's transfers have in common.
pub(super) struct TransferOptions {
    pub id: RequestId,
    pub key: GroupKey,
    pub envelope: Envelope,
    /// See [`CallOptions::polls`](super::CallOptions::polls).
    pub polls: u32,
}

#[derive(Default)]
pub(super) struct PipelineSlot {
    schedule: Schedule,
    /// The segment whose steps `schedule` holds.
    built: Option<usize>,
    next_step: usize,
    in_flight: usize,
    /// Reductions that wait for the transfers in flight.
    deferred: Vec<Step>,
    scratch: Scratch,
    /// The next step waits for a user's reduction function to return.
    awaits_function: bool,
    /// That function's arguments, until a thread takes them.
    invocation: Option<Invocation>,
    /// The arena that the function may be reading, even if the group is closed meanwhile.
    arena: Option<Arc<SharedMemory>>,
    /// What the ranks published before the last barrier.
    published: Published,
}

impl PipelineSlot {
    pub fn forget_steps(&mut self) {
        self.built = None;
    }

    #[inline]
    pub fn segment(&self) -> usize {
        self.built.unwrap_or(0)
    }

    #[inline(always)]
    pub fn load(&mut self, group: &Group, stage: &Stage<'_>, plan: &Plan, segment: usize) {
        if self.built != Some(segment) {
            self.build(group, stage, plan, segment);
        }
        (self.next_step, self.in_flight) = (0, 0);
        self.deferred.clear();
    }

    fn build(&mut self, group: &Group, stage: &Stage<'_>, plan: &Plan, segment: usize) {
        plan.build(&stage.shape, &group.hosts, segment, &mut self.schedule);
        self.built = Some(segment);
        self.scratch.fit(&self.schedule, stage);
    }

    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    pub fn scratch_held(&self) -> usize {
        self.scratch.bytes_held()
    }

    pub fn poll_invocation(&mut self) -> Option<Invocation> {
        self.invocation.take()
    }

    /// The user's function has returned, or will not be called.
    pub fn finish_function(&mut self) {
        (self.awaits_function, self.invocation, self.arena) = (false, None, None);
    }

    /// True if the slot can run again.
    #[inline]
    pub fn finish_transfer(&mut self) -> bool {
        self.in_flight -= 1;
        self.in_flight == 0 && !self.awaits_function
    }

    /// Runs until it must wait. True once the segment is over.
    #[inline]
    pub fn run(
        &mut self,
        engine: &mut Engine,
        stage: &Stage<'_>,
        transfers: &TransferOptions,
        slot: usize,
        first_segment: usize,
    ) -> bool {
        let mut envelope = transfers.envelope;
        envelope.slot.segment = (first_segment + self.segment()) as u32;
        let owner = Owner { token: transfers.id.token(slot), group: transfers.key };
        let mut memory = Memory::new(stage, &mut self.scratch, self.published);
        let purpose = if stage.reducer.is_some() { Purpose::Any } else { Purpose::Copy };
        while let Some(step) = self.deferred.pop() {
            memory.compute(step);
        }
        while let Some(&step) = self.schedule.steps.get(self.next_step) {
            self.next_step += 1;
            // The sink is built in place. Copying it out of a tuple would read it back in wider
            // pieces than were written, which stalls until the last send has reached its peer's core.
            let source;
            let sink = match step {
                Step::Wait if self.in_flight > 0 => return false,
                Step::Wait => continue,
                Step::Send { to, from } => {
                    self.in_flight += usize::from(
                        engine.send(owner, to, envelope, memory.unbound(from), purpose).is_some(),
                    );
                    continue;
                }
                Step::Recv { from, into } => {
                    source = from;
                    memory.copying(into)
                }
                Step::RecvReduce { from, with, into } => {
                    source = from;
                    memory.reducing(with, into)
                }
                Step::RecvDecode { from, with, into } => {
                    source = from;
                    memory.decoding(with, into)
                }
                Step::Exchange { peer, with, into, spare } => {
                    source = peer;
                    let sent =
                        engine.send(owner, peer, envelope, memory.unbound(with), purpose).is_none();
                    self.in_flight += usize::from(!sent);
                    if sent || with != into {
                        memory.reducing(with, into)
                    } else {
                        self.deferred.push(Step::Reduce { left: with, right: spare, into });
                        memory.copying(spare)
                    }
                }
                Step::Publish { from, at, reader } => {
                    let (bytes, offset) = memory.to_publish(from, at);
                    engine.publish(transfers.key, offset, bytes, reader.map(|rank| rank as usize));
                    continue;
                }
                Step::Barrier => {
                    // Later segments go through the wait, where other threads and timers get a turn.
                    let polls = if envelope.slot.segment == 0 { transfers.polls.max(1) } else { 0 };
                    let has_passed;
                    (self.published, has_passed) =
                        engine.arrive(owner, &envelope, polls, Signature::comparable);
                    if !has_passed {
                        self.in_flight += 1;
                        return false;
                    }
                    memory.published = self.published;
                    continue;
                }
                Step::Copy { .. }
                | Step::Reduce { .. }
                | Step::Load { .. }
                | Step::Finish { .. }
                | Step::Encode { .. }
                | Step::Decode { .. }
                | Step::Round { .. } => {
                    memory.each_read_of_arena(step, |rank, len| {
                        engine.count_read(transfers.key, rank, len)
                    });
                    if let Some(invocation) = memory.compute(step) {
                        self.arena = engine.arena_memory(transfers.key);
                        (self.awaits_function, self.invocation) = (true, Some(invocation));
                        return false;
                    }
                    continue;
                }
            };
            // With no other transfer to start or to serve, nothing is lost by looking for it here.
            let is_alone = self.in_flight == 0
                && !self.schedule.steps.get(self.next_step).is_some_and(Step::is_transfer);
            if !(is_alone
                && transfers.polls > 0
                && engine.try_receive(transfers.key, source, &envelope, &sink, transfers.polls))
            {
                engine.receive(owner, &[source], envelope, (sink, Wanted::default()));
                self.in_flight += 1;
            }
        }
        self.in_flight == 0
    }
}
