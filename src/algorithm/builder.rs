//! Writes the steps of one segment, and applies the call's [`ReduceMode`] so that no algorithm has to.

use super::pieces::Pieces;
use super::shape::{ReduceMode, Shape};
use super::step::{Schedule, Space, Span, Step, WIRE_BLOCK};

/// Appends to a schedule. Each method is named for its [`Step`], and leaves out what does nothing.
pub(super) struct Builder<'a> {
    schedule: &'a mut Schedule,
    rank: usize,
    mode: ReduceMode,
    /// Elements handed out by `scratch`.
    reserved: usize,
    /// Elements handed out by `wire`.
    wire_reserved: usize,
    /// The index of the first transfer that no `Wait` follows.
    in_flight: Option<usize>,
    /// In the last reducing transfer, this rank's operand comes first.
    is_left: bool,
}

impl<'a> Builder<'a> {
    /// Empties `schedule`, keeping its allocation.
    pub fn new(schedule: &'a mut Schedule, shape: &Shape) -> Self {
        schedule.steps.clear();
        (schedule.scratch, schedule.wide, schedule.wire) = (0, 0, 0);
        Self {
            schedule,
            rank: shape.rank,
            mode: shape.mode,
            reserved: 0,
            wire_reserved: 0,
            in_flight: None,
            is_left: false,
        }
    }

    /// Room for `len` elements as they travel, until the segment ends.
    pub fn scratch(&mut self, len: usize) -> Span {
        let span = self.room_at(self.reserved, len);
        self.reserved += len;
        span
    }

    fn room_at(&mut self, start: usize, len: usize) -> Span {
        let (space, used) = if self.mode.staged {
            (Space::Wide, &mut self.schedule.wide)
        } else {
            (Space::Scratch, &mut self.schedule.scratch)
        };
        *used = (start + len).max(*used);
        Span { space, start, len }
    }

    /// Room for `count` quantised messages of `len` elements, as a function of their index.
    pub fn wire(&mut self, count: usize, len: usize) -> impl Fn(usize) -> Span + use<> {
        let (first, stride) = (self.wire_reserved, len.next_multiple_of(WIRE_BLOCK));
        self.wire_reserved += count * stride;
        self.schedule.wire = self.schedule.wire.max(self.wire_reserved);
        move |index| Span { space: Space::Wire, start: first + index * stride, len }
    }

    /// Takes back all that `wire` has handed out.
    pub fn free_wire(&mut self) {
        self.wire_reserved = 0;
    }

    pub fn send(&mut self, to: usize, from: Span) {
        self.start(Step::Send { to, from });
    }

    pub fn recv(&mut self, from: usize, into: Span) {
        self.start(Step::Recv { from, into });
    }

    pub fn recv_reduce(&mut self, from: usize, with: Span, into: Span) {
        self.is_left = true;
        // An empty message needs no kernel, and a barrier has none.
        if into.len == 0 {
            self.recv(from, into);
        } else {
            self.start(Step::RecvReduce { from, with, into });
        }
    }

    /// Like [`Self::recv_reduce`], where the message is the left operand, as a scan needs. It is the
    /// only reducing transfer before the next wait.
    pub fn recv_prefix(&mut self, from: usize, with: Span, into: Span) {
        self.recv_reduce(from, with, into);
        self.is_left = false;
    }

    /// The only exchange before the next wait. `is_left` says that this rank's operand comes first.
    pub fn exchange(
        &mut self,
        (peer, is_left): (usize, bool),
        with: Span,
        into: Span,
        spare: Span,
    ) {
        self.is_left = is_left;
        if into.len == 0 || self.mode.unfused {
            self.send(peer, with);
        }
        if into.len == 0 {
            self.recv(peer, into);
        } else {
            // If unfused, `wait` turns this into the receiving half.
            self.start(Step::Exchange { peer, with, into, spare });
        }
    }

    fn start(&mut self, transfer: Step) {
        self.in_flight.get_or_insert(self.schedule.steps.len());
        self.schedule.steps.push(transfer);
    }

    pub fn wait(&mut self) {
        let Some(first) = self.in_flight.take() else { return };
        self.schedule.steps.push(Step::Wait);
        if self.mode.unfused {
            self.unfuse(first);
        }
    }

    /// Makes each reducing transfer from step `first` on a plain receive, and appends its reduction.
    fn unfuse(&mut self, first: usize) {
        // The messages are dead once reduced, so their room is not reserved.
        let mut free = self.reserved;
        for index in first..self.schedule.steps.len() {
            let (from, message, with, into) = match self.schedule.steps[index] {
                Step::RecvReduce { from, with, into } => {
                    let message = self.room_at(free, into.len);
                    free += into.len;
                    (from, message, with, into)
                }
                Step::Exchange { peer, with, into, spare } => (peer, spare, with, into),
                _ => continue,
            };
            self.schedule.steps[index] = Step::Recv { from, into: message };
            let (left, right) = if self.is_left { (with, message) } else { (message, with) };
            self.reduce(left, right, into);
        }
    }

    pub fn publish(&mut self, from: Span, at: usize, reader: Option<usize>) {
        self.compute(Step::Publish { from, at, reader: reader.map(|rank| rank as u32) }, from);
    }

    pub fn barrier(&mut self) {
        self.wait();
        self.schedule.steps.push(Step::Barrier);
    }

    /// Whether sums must be made by [`Self::fold`].
    pub fn is_ordered(&self) -> bool {
        self.mode.ordered
    }

    pub fn copy(&mut self, from: Span, into: Span) {
        if from != into {
            self.compute(Step::Copy { from, into }, into);
        }
    }

    pub fn reduce(&mut self, left: Span, right: Span, into: Span) {
        self.compute(Step::Reduce { left, right, into }, into);
    }

    /// `into` = `first` ⊕ each of `rest` in turn, in the accumulator's type.
    pub fn fold(&mut self, first: Span, rest: impl Iterator<Item = Span>, into: Span) {
        if self.mode.staged {
            let sum = self.scratch(into.len);
            self.copy(first, sum);
            rest.for_each(|term| self.reduce(sum, term, sum));
            self.copy(sum, into);
        } else {
            self.schedule.wide = self.schedule.wide.max(into.len);
            let sum = Span { space: Space::Wide, start: 0, len: into.len };
            self.load(first, sum);
            rest.for_each(|term| self.reduce(sum, term, sum));
            self.compute(Step::Finish { from: sum, into }, into);
        }
    }

    pub fn encode(&mut self, from: Span, into: Span) {
        self.compute(Step::Encode { from, into }, into);
    }

    pub fn decode(&mut self, from: Span, with: Option<Span>, into: Span) {
        self.compute(Step::Decode { from, with, into }, into);
    }

    /// `own` with the bits that a message would give it, in `room` if that takes rounding.
    pub fn as_peers_get_it(&mut self, own: Span, room: Span) -> Span {
        if !self.mode.narrowed {
            return own;
        }
        self.compute(Step::Round { from: own, into: room }, room);
        room
    }

    pub fn round(&mut self, data: Span) {
        self.compute(Step::Round { from: data, into: data }, data);
    }

    fn compute(&mut self, step: Step, into: Span) {
        if into.len > 0 {
            self.schedule.steps.push(step);
        }
    }

    /// Runs a reduction of `input`. `algorithm` gets this rank's contribution and a place for its
    /// sum, which may be the same span. `output` is `None` on a rank that gets no result.
    pub fn reduction(
        &mut self,
        input: Span,
        output: Option<Span>,
        algorithm: impl FnOnce(&mut Self, Span, Span),
    ) {
        let (own, sum) = if self.mode.staged {
            let wide = self.scratch(input.len);
            self.load(input, wide);
            (wide, wide)
        } else {
            (input, output.unwrap_or_else(|| self.scratch(input.len)))
        };
        algorithm(self, own, sum);
        if let Some(output) = output {
            self.finish(sum, output);
        }
    }

    /// Like [`Self::reduction`], where `output` is the sum of this rank's piece of `input`.
    pub fn scattered_reduction<'p>(
        &mut self,
        input: Pieces<'p>,
        output: Span,
        algorithm: impl FnOnce(&mut Self, Pieces<'p>, Span),
    ) {
        let (own, sum) = if self.mode.staged {
            let wide = input.packed_in(self.scratch(input.len()));
            input.pair_with(wide, |from, into| self.load(from, into));
            (wide, wide.piece(self.rank))
        } else {
            (input, output)
        };
        algorithm(self, own, sum);
        self.finish(sum, output);
    }

    fn load(&mut self, from: Span, into: Span) {
        self.compute(Step::Load { from, into }, into);
    }

    fn finish(&mut self, from: Span, into: Span) {
        let ReduceMode { staged, finished, ordered, .. } = self.mode;
        if staged || finished && !ordered {
            self.wait();
            self.compute(Step::Finish { from, into }, into);
        }
    }

    /// Ends the segment, which waits without being told to.
    pub fn end(mut self) {
        self.wait();
        self.schedule.steps.pop_if(|step| *step == Step::Wait);
    }
}
