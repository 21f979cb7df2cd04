//! Carries out the steps of one pass.
//!
//! Every pointer here is a region of the stage's tensors or of the lane's scratch, checked against
//! its bounds. That no two steps in flight conflict is the schedule's promise, which its checker proves.

use allfold_transport::protocol::{Engine, Envelope, GroupKey, Owner};
use allfold_transport::{Fold, Sink, UnboundBuffer};

use super::{Group, RequestId, Stage};
use crate::DType;
use crate::algorithm::{Plan, Region, Schedule, Space, Step};
use crate::reduce::{NORMALISE_BOOLS, Panicked, Reducer};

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
    /// Holds `Space::Scratch`, and then `Space::Wide` from `wide_at`.
    scratch: Vec<CacheLine>,
    wide_at: usize,
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct CacheLine(#[allow(dead_code, reason = "reached through pointers")] [u8; 64]);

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
        let lines = |bytes: usize| bytes.div_ceil(size_of::<CacheLine>());
        self.wide_at = lines(self.schedule.scratch * stage.dtype.size());
        let needed = self.wide_at + lines(self.schedule.wide * accumulator(stage).size());
        if self.scratch.len() < needed {
            // Freed first, so that the old and the new never count together.
            self.scratch = Vec::new();
            self.scratch = vec![CacheLine([0; 64]); needed];
        }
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
        let memory = Memory::new(stage, &mut self.scratch, self.wide_at);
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
                | Step::Finish { .. } => {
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

#[inline]
fn accumulator(stage: &Stage<'_>) -> DType {
    stage.reducer.as_ref().map_or(stage.dtype, Reducer::accumulator)
}

/// Receives elements of `dtype` unchanged, except that no byte but 0 or 1 may reach a `bool`.
#[inline]
pub(super) fn copying_sink(into: UnboundBuffer, dtype: DType) -> Sink {
    if dtype != DType::Bool {
        return Sink::copy(into);
    }
    // SAFETY: the kernel takes any bytes, one for one.
    unsafe {
        Sink::fold(into, Fold { kernel: NORMALISE_BOOLS, operand: into, size: 1, wire_size: 1 })
    }
}

/// Turns regions into addresses, and does arithmetic on them.
struct Memory<'a> {
    stage: &'a Stage<'a>,
    /// The start and length in bytes of `Space::Scratch` and of `Space::Wide`.
    scratch: (*mut u8, usize),
    wide: (*mut u8, usize),
}

impl<'a> Memory<'a> {
    #[inline]
    fn new(stage: &'a Stage<'a>, scratch: &mut Vec<CacheLine>, wide_at: usize) -> Self {
        // Through the vector's own pointer: a slice would be a reference to bytes that are lent out.
        let (start, line) = (scratch.as_mut_ptr(), size_of::<CacheLine>());
        let wide = (start.wrapping_add(wide_at).cast(), (scratch.len() - wide_at) * line);
        Self { stage, scratch: (start.cast(), wide_at * line), wide }
    }

    #[inline]
    fn dtype(&self, region: Region) -> DType {
        if region.space == Space::Wide { accumulator(self.stage) } else { self.stage.dtype }
    }

    /// The region's address, and its length in bytes.
    #[inline(always)]
    fn locate(&self, region: Region) -> (*mut u8, usize) {
        let Stage { input, output, .. } = self.stage;
        let (start, room) = match region.space {
            Space::Input => (input.as_ptr().cast_mut(), input.byte_len()),
            Space::Output => (output.as_ptr().cast_mut(), output.byte_len()),
            Space::Scratch => self.scratch,
            Space::Wide => self.wide,
        };
        let size = self.dtype(region).size();
        let (offset, len) = (region.start * size, region.len * size);
        assert!(len == 0 || offset + len <= room, "a schedule stays within its tensors");
        (start.wrapping_add(offset), len)
    }

    #[inline]
    fn at(&self, region: Region) -> *mut u8 {
        self.locate(region).0
    }

    #[inline(always)]
    fn lend(&self, region: Region) -> UnboundBuffer {
        let (start, len) = self.locate(region);
        // SAFETY: see the top of the file. The request outlives its transfers.
        unsafe { UnboundBuffer::new(start, len) }
    }

    #[inline]
    fn reducer(&self) -> &Reducer {
        self.stage.reducer.as_ref().expect("only a reduction reduces")
    }

    #[inline]
    fn copying(&self, into: Region) -> Sink {
        copying_sink(self.lend(into), self.dtype(into))
    }

    #[inline(always)]
    fn reducing(&self, with: Region, into: Region) -> Sink {
        let kernel = self.reducer().kernel().expect("a user's function is never fused");
        let size = self.dtype(into).size() as u8;
        // SAFETY: a built-in kernel takes any bytes, and both regions hold its type.
        unsafe {
            Sink::fold(
                self.lend(into),
                Fold { kernel, operand: self.lend(with), size, wire_size: size },
            )
        }
    }

    fn compute(&self, step: Step) -> Result<(), Panicked> {
        // SAFETY: see the top of the file. A step's regions have one length.
        unsafe {
            match step {
                Step::Copy { from, into } if self.stage.dtype == DType::Bool => {
                    NORMALISE_BOOLS(self.at(into), self.at(into), self.at(from), into.len);
                }
                Step::Copy { from, into } => {
                    let (target, len) = self.locate(into);
                    target.copy_from(self.at(from), len);
                }
                Step::Reduce { left, right, into }
                    if right.space != Space::Wide && into.space == Space::Wide =>
                {
                    self.reducer().accumulate(
                        self.at(into),
                        self.at(left),
                        self.at(right),
                        into.len,
                    )?;
                }
                Step::Reduce { left, right, into } => {
                    self.reducer().combine(
                        self.at(into),
                        self.at(left),
                        self.at(right),
                        into.len,
                    )?;
                }
                Step::Load { from, into } => {
                    self.reducer().load(self.at(into), self.at(from), into.len)
                }
                Step::Finish { from, into } => {
                    self.reducer().finish(self.at(into), self.at(from), into.len)
                }
                Step::Send { .. }
                | Step::Recv { .. }
                | Step::RecvReduce { .. }
                | Step::Exchange { .. }
                | Step::Wait => {}
            }
        }
        Ok(())
    }
}
