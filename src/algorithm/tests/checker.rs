//! Runs all ranks' schedules on symbolic values, and compares the outputs with the definition of
//! the collective.
//!
//! Every send waits for its receive. No step's effect depends on timing unless spans conflict,
//! so one order of execution stands for all.
//!
//! Segments run one after another, and that proves any depths, even unequal ones. Results cannot
//! differ, because segments share no memory that either writes. And the lowest segment that some
//! rank has yet to finish is running or finished on every rank, where it needs nothing from a later
//! one, so it ends as it does here.

use super::arena::Arena;
use super::call::Call;
use super::memory::{Fault, Memory, Stage, Use, Value, mark, require};
use crate::algorithm::Collective::*;
use crate::algorithm::{ReduceMode, Schedule, Space, Span, Step, WIRE_BLOCK};

/// `segments` has each segment's schedule on each rank.
pub fn check(call: &Call, segments: &[Vec<Schedule>]) -> Result<(), Fault> {
    let ranks = (0..call.size()).map(|rank| Rank::new(call, rank)).collect();
    let mut world =
        World { ranks, arena: Arena::new(call.size()), runnable: Vec::new(), mode: call.mode };
    for schedules in segments {
        world.run_segment(schedules)?;
    }
    require(call.size() == 1 || world.ranks.iter().all(|rank| rank.has_spoken), Fault::Silent)?;
    let heard_all = world.ranks.iter().all(|rank| rank.heard.iter().all(|&heard| heard));
    require(heard_all, Fault::LeftBarrierEarly)?;
    check_results(call, &world.ranks)
}

struct Rank {
    memory: Memory,
    next_step: usize,
    /// Transfers that have started and found no match yet, with their peers.
    sends: Vec<(usize, Span)>,
    receives: Vec<(usize, Step)>,
    /// Exchanges that end at the next wait.
    exchanges: Vec<[Span; 3]>,
    has_spoken: bool,
    is_at_barrier: bool,
    /// In a barrier, who this rank knows to have entered; and who it will know of after a wait.
    heard: Vec<bool>,
    hearing: Vec<bool>,
}

impl Rank {
    fn new(call: &Call, rank: usize) -> Self {
        let (size, root, collective) = (call.size(), call.root, call.collective);
        let (inputs, before_own, outputs): (usize, usize, usize) = (
            match collective {
                Scatter | ReduceScatter | AllToAll => (0..size).map(|to| call.flow(rank, to)).sum(),
                _ => call.flow(rank, root),
            },
            if collective == AllGather {
                (0..rank).map(|from| call.flow(from, rank)).sum()
            } else {
                0
            },
            match collective {
                AllGather | Gather | AllToAll => (0..size).map(|from| call.flow(from, rank)).sum(),
                _ => call.flow(root, rank),
            },
        );
        let (has_input, has_result) = match collective {
            Barrier => (false, false),
            Broadcast => (rank == root, rank != root),
            Scatter => (rank == root, true),
            Reduce | Gather => (true, rank == root),
            ExclusiveScan => (true, rank > 0),
            _ => (true, true),
        };
        let in_place = call.in_place && (collective != Reduce || rank == root);
        let mut input =
            has_input.then(|| (0..inputs).map(|i| Value::input(rank, i)).collect::<Vec<_>>());
        let mut output = (has_result || in_place).then(|| vec![Value::UNWRITTEN; outputs]);
        if let (Some(input), Some(output)) = (input.take_if(|_| in_place), &mut output) {
            output[before_own..][..inputs].copy_from_slice(&input);
        }
        let heard: Vec<_> =
            (0..if collective == Barrier { size } else { 0 }).map(|r| r == rank).collect();
        Self {
            memory: Memory::new(input, output, has_result),
            next_step: 0,
            sends: Vec::new(),
            receives: Vec::new(),
            exchanges: Vec::new(),
            has_spoken: false,
            is_at_barrier: false,
            hearing: heard.clone(),
            heard,
        }
    }

    fn is_blocked(&self) -> bool {
        !self.sends.is_empty() || !self.receives.is_empty()
    }

    fn end_wait(&mut self, mode: ReduceMode) -> Result<(), Fault> {
        while let Some([with, into, spare]) = self.exchanges.pop() {
            for i in 0..into.len {
                let message = std::mem::replace(self.memory.at(spare, i), Value::UNWRITTEN);
                *self.memory.at(into, i) = self.memory.at(with, i).combine(message, mode)?;
            }
        }
        self.heard.clone_from(&self.hearing);
        self.memory.release();
        Ok(())
    }

    /// Runs a local step.
    fn compute(
        &mut self,
        [left, right]: [Span; 2],
        into: Span,
        apply: impl Fn(Value, Value) -> Result<Value, Fault>,
    ) -> Result<(), Fault> {
        require(left.len == into.len && right.len == into.len, Fault::LengthMismatch)?;
        self.memory.claim(&[left, right], &[into], Use::Local)?;
        for i in 0..into.len {
            let value = apply(*self.memory.at(left, i), *self.memory.at(right, i))?;
            // Loaded values, and no others, have the accumulator's type.
            let fits = (value.stage == Stage::Loaded) == (into.space == Space::Wide);
            require(fits || into.space == Space::Wire, Fault::Mixed)?;
            *self.memory.at(into, i) = value;
        }
        Ok(())
    }
}

struct World {
    ranks: Vec<Rank>,
    arena: Arena,
    runnable: Vec<usize>,
    mode: ReduceMode,
}

impl World {
    fn run_segment(&mut self, schedules: &[Schedule]) -> Result<(), Fault> {
        for (rank, schedule) in self.ranks.iter_mut().zip(schedules) {
            rank.memory.begin_segment(schedule);
            rank.next_step = 0;
        }
        self.runnable.extend(0..schedules.len());
        while let Some(me) = self.runnable.pop() {
            let steps = &schedules[me].steps;
            // The end of a segment is one more wait.
            while self.ranks[me].next_step <= steps.len() && !self.ranks[me].is_at_barrier {
                let step = steps.get(self.ranks[me].next_step).unwrap_or(&Step::Wait);
                if matches!(step, Step::Wait) && self.ranks[me].is_blocked() {
                    break;
                }
                self.run_step(me, *step)?;
                self.ranks[me].next_step += 1;
            }
        }
        require(!self.ranks.iter().any(Rank::is_blocked), Fault::Deadlock)?;
        self.arena.end_segment()
    }

    fn run_step(&mut self, me: usize, step: Step) -> Result<(), Fault> {
        let (rank, mode) = (&mut self.ranks[me], self.mode);
        if let Step::Reduce { left, right, .. } = step {
            let spans = [left, right].into_iter().filter_map(|span| self.arena.read(me, span));
            rank.memory.fetch(spans.collect::<Result<Vec<_>, _>>()?.into_iter());
        } else if let Step::Copy { from, .. } | Step::Load { from, .. } = step {
            rank.memory.fetch(self.arena.read(me, from).transpose()?.into_iter());
        }
        let advance = |from: Stage, stage| {
            move |value: Value, _| {
                require(value.stage == from, Fault::Mixed).map(|()| Value { stage, ..value })
            }
        };
        match step {
            Step::Send { to, from } => {
                rank.memory.claim(&[from], &[], Use::Transfer)?;
                self.send(me, to, from)
            }
            Step::Recv { from, into } => {
                rank.memory.claim(&[], &[into], Use::Transfer)?;
                self.receive(me, from, step)
            }
            Step::RecvReduce { from, with, into } => {
                require(!mode.unfused, Fault::Fused)?;
                require(with.len == into.len, Fault::LengthMismatch)?;
                rank.memory.claim(&[with], &[into], Use::Transfer)?;
                self.receive(me, from, step)
            }
            Step::RecvDecode { from, with, into } => {
                require(with.is_none_or(|with| with.len == into.len), Fault::LengthMismatch)?;
                rank.memory.claim(with.as_slice(), &[into], Use::Transfer)?;
                self.receive(me, from, step)
            }
            Step::Exchange { peer, with, into, spare } => {
                require(!mode.unfused, Fault::Fused)?;
                require(with.len == into.len, Fault::LengthMismatch)?;
                require(spare != with, Fault::Conflict)?;
                rank.memory.claim(&[with], &[into, spare], Use::Transfer)?;
                rank.exchanges.push([with, into, spare]);
                self.send(me, peer, with)?;
                self.receive(me, peer, Step::Recv { from: peer, into: spare })
            }
            Step::Wait => rank.end_wait(mode),
            Step::Publish { from, at, reader } => {
                require((from.space == Space::Wide) == mode.staged, Fault::Mixed)?;
                rank.memory.claim(&[from], &[], Use::Local)?;
                (0..from.len).try_for_each(|i| {
                    self.arena.publish(me, at + i, *rank.memory.at(from, i), reader)
                })
            }
            Step::Barrier => {
                require(!rank.is_blocked(), Fault::Conflict)?;
                (rank.is_at_barrier, rank.has_spoken) = (true, true);
                for passed in self.arena.arrive(me) {
                    self.ranks[passed].is_at_barrier = false;
                    self.ranks[passed].hearing.fill(true);
                    self.runnable.push(passed);
                }
                Ok(())
            }
            Step::Copy { from, into } => rank.compute([from; 2], into, |value, _| Ok(value)),
            Step::Reduce { left, right, into } => {
                rank.compute([left, right], into, |left, right| left.combine(right, mode))
            }
            Step::Load { from, into } => {
                rank.compute([from; 2], into, advance(Stage::Plain, Stage::Loaded))
            }
            Step::Encode { from, into } if mode.quantised => {
                require(from.space != Space::Wire && starts_a_block(into), Fault::Mixed)?;
                rank.compute([from; 2], into, |value, _| value.quantised())
            }
            Step::Decode { from, with, into } => {
                require(starts_a_block(from) && into.space != Space::Wire, Fault::Mixed)?;
                rank.compute([with.unwrap_or(from), from], into, |left, right| {
                    if with.is_some() { left.combine(right, mode) } else { Ok(right) }
                })
            }
            Step::Encode { from, into } | Step::Round { from, into } => {
                let narrows = matches!(step, Step::Encode { .. });
                require(mode.narrowed && narrows == (into.space == Space::Wire), Fault::Mixed)?;
                rank.compute([from; 2], into, |value, _| Ok(value.rounded()))
            }
            Step::Finish { from, into } => {
                let sum = if mode.staged || mode.ordered { Stage::Loaded } else { Stage::Plain };
                rank.compute([from; 2], into, advance(sum, Stage::Finished))
            }
        }
    }

    fn send(&mut self, me: usize, to: usize, from: Span) -> Result<(), Fault> {
        require(to != me && to < self.ranks.len(), Fault::BadPeer)?;
        match take_first(&mut self.ranks[to].receives, me) {
            Some(receive) => self.deliver([me, to], from, receive)?,
            None => self.ranks[me].sends.push((to, from)),
        }
        self.runnable.extend((!self.ranks[to].is_blocked()).then_some(to));
        Ok(())
    }

    fn receive(&mut self, me: usize, from: usize, receive: Step) -> Result<(), Fault> {
        require(from != me && from < self.ranks.len(), Fault::BadPeer)?;
        match take_first(&mut self.ranks[from].sends, me) {
            Some(message) => self.deliver([from, me], message, receive)?,
            None => self.ranks[me].receives.push((from, receive)),
        }
        self.runnable.extend((!self.ranks[from].is_blocked()).then_some(from));
        Ok(())
    }

    fn deliver(&mut self, pair: [usize; 2], message: Span, receive: Step) -> Result<(), Fault> {
        let [sender, receiver] = self.ranks.get_disjoint_mut(pair).unwrap();
        let (with, into) = match receive {
            Step::Recv { into, .. } => (None, into),
            Step::RecvReduce { with, into, .. } => (Some(with), into),
            Step::RecvDecode { with, into, .. } => (with, into),
            _ => unreachable!("only receives are matched"),
        };
        require(message.len == into.len, Fault::LengthMismatch)?;
        require((message.space == Space::Wide) == (into.space == Space::Wide), Fault::Mixed)?;
        let is_encoded = matches!(receive, Step::RecvDecode { .. }) || starts_a_block(into);
        require((message.space == Space::Wire) == is_encoded, Fault::Mixed)?;
        for i in 0..into.len {
            let mut value = *sender.memory.at(message, i);
            if let Some(with) = with {
                value = receiver.memory.at(with, i).combine(value, self.mode)?;
            }
            *receiver.memory.at(into, i) = value;
        }
        (sender.has_spoken, receiver.has_spoken) = (true, true);
        receiver.hearing.iter_mut().zip(&sender.heard).for_each(|(mine, theirs)| *mine |= theirs);
        Ok(())
    }
}

fn starts_a_block(span: Span) -> bool {
    span.space == Space::Wire && span.start.is_multiple_of(WIRE_BLOCK)
}

fn take_first<T>(transfers: &mut Vec<(usize, T)>, peer: usize) -> Option<T> {
    let first = transfers.iter().position(|transfer| transfer.0 == peer)?;
    Some(transfers.remove(first).1)
}

fn check_results(call: &Call, ranks: &[Rank]) -> Result<(), Fault> {
    let (size, ReduceMode { staged, finished, ordered, .. }) = (call.size(), call.mode);
    let stage = if staged || finished || ordered { Stage::Finished } else { Stage::Plain };
    let marks = |ranks: std::ops::Range<usize>| {
        ranks.fold(0, |sum: u64, r| sum.wrapping_add(mark(r as u64)))
    };
    let unstaged = ReduceMode { ordered: false, staged: false, ..call.mode };
    let fold = |sum: Value, rank| sum.combine(Value::input(rank, 0), unstaged);
    let serial = (1..size).try_fold(Value::input(0, 0), fold)?.expression;
    // How much of each rank's input belongs to earlier ranks' outputs.
    let mut dealt = vec![0; size];
    for (me, rank) in ranks.iter().enumerate() {
        let mut expected = Vec::new();
        let mut expect = |from: std::ops::Range<usize>| {
            let (first, len, ranks) =
                (dealt[from.start], call.flow(from.start, me), marks(from.clone()));
            expected.extend((first..first + len).map(|index| (ranks, index, stage)));
            if matches!(call.collective, Scatter | ReduceScatter | AllToAll) {
                dealt[from.start] += len;
            }
        };
        match call.collective {
            Barrier => {}
            Broadcast if me == call.root => {}
            Reduce | Gather if me != call.root => {}
            ExclusiveScan if me == 0 => {}
            Broadcast | Scatter => expect(call.root..call.root + 1),
            AllReduce | Reduce | ReduceScatter => expect(0..size),
            AllGather | Gather | AllToAll => (0..size).for_each(|from| expect(from..from + 1)),
            Scan => expect(0..me + 1),
            ExclusiveScan => expect(0..me),
        }
        let results = rank.memory.results().map(|value| (value.ranks, value.index, value.stage));
        require(results.eq(expected), Fault::WrongResult)?;
        if ordered {
            let is_serial = rank.memory.results().all(|value| value.expression == serial);
            require(is_serial, Fault::OutOfOrder)?;
        }
        if call.collective == AllReduce {
            let mut pairs = rank.memory.results().zip(ranks[0].memory.results());
            require(pairs.all(|(a, b)| a.expression == b.expression), Fault::BitsDiffer)?;
        }
    }
    Ok(())
}
