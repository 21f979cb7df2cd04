//! One rank's memories, holding for each element not a number but where it came from.

use crate::algorithm::{ReduceMode, Schedule, Space, Span};

/// What the checker can find wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Deadlock,
    /// A rank that sends and receives nothing cannot learn that its peers disagree.
    Silent,
    BadPeer,
    LengthMismatch,
    OutOfBounds,
    /// The input, or an output that is no result, was written.
    ReadOnly,
    Unwritten,
    /// A span was used while a transfer owned it, or a step's operands overlap partly.
    Conflict,
    SegmentsOverlap,
    /// Elements of different places, types or stages were combined.
    Mixed,
    /// A reducing transfer in an unfused call.
    Fused,
    WrongResult,
    BitsDiffer,
    /// An ordered result is not the fold of the ranks from first to last.
    OutOfOrder,
    QuantisedTooOften,
    LeftBarrierEarly,
    /// A rank read what was published for another alone.
    NotForThisRank,
}

pub fn require(holds: bool, fault: Fault) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(fault) }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Unwritten,
    Plain,
    Loaded,
    Finished,
}

/// A sum of one element of several ranks' inputs.
#[derive(Debug, Clone, Copy)]
pub struct Value {
    /// The sum of the contributors' `mark`s, which shows who is in it, and how often.
    pub ranks: u64,
    /// A hash of the expression. Equal expressions give equal bits.
    pub expression: u64,
    /// The element's index in the inputs.
    pub index: usize,
    pub stage: Stage,
    /// Narrowing it would change nothing.
    pub is_rounded: bool,
    /// How often its most quantised term has been.
    pub quantisations: u8,
}

/// A hash that no sum of other hashes is likely to equal.
pub fn mark(x: u64) -> u64 {
    let x = x.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ x >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x ^ x >> 32
}

impl Value {
    pub const UNWRITTEN: Self = Self {
        ranks: 0,
        expression: 0,
        index: 0,
        stage: Stage::Unwritten,
        is_rounded: false,
        quantisations: 0,
    };

    pub fn input(rank: usize, index: usize) -> Self {
        let ranks = mark(rank as u64);
        Self {
            ranks,
            expression: ranks,
            index,
            stage: Stage::Plain,
            is_rounded: false,
            quantisations: 0,
        }
    }

    pub fn rounded(self) -> Self {
        let expression = if self.is_rounded { self.expression } else { mark(!self.expression) };
        Self { expression, is_rounded: true, ..self }
    }

    /// Unlike rounding, this can change a value that has been through it before.
    pub fn quantised(self) -> Result<Self, Fault> {
        let quantisations = self.quantisations + 1;
        require(quantisations <= 2, Fault::QuantisedTooOften)?;
        Ok(Self { expression: mark(!self.expression), quantisations, ..self })
    }

    /// Never associative, and commutative only for the kernels that can be fused.
    pub fn combine(self, right: Self, mode: ReduceMode) -> Result<Self, Fault> {
        let loaded_if = |is_loaded| if is_loaded { Stage::Loaded } else { Stage::Plain };
        let stages = (loaded_if(mode.staged || mode.ordered), loaded_if(mode.staged));
        require(self.index == right.index && (self.stage, right.stage) == stages, Fault::Mixed)?;
        let left = self.expression.rotate_left(u32::from(mode.unfused));
        let expression = mark(left.wrapping_add(right.expression));
        Ok(Self {
            ranks: self.ranks.wrapping_add(right.ranks),
            expression,
            is_rounded: false,
            quantisations: self.quantisations.max(right.quantisations),
            ..self
        })
    }
}

#[derive(Clone, Copy)]
struct Cell {
    value: Value,
    /// The last stretches between waits in which a transfer read this, and wrote it.
    read_in: u32,
    written_in: u32,
    /// The segment that uses this element of the output, or 0.
    segment: u32,
}

impl Cell {
    fn new(value: Value) -> Self {
        Self { value, read_in: 0, written_in: 0, segment: 0 }
    }
}

/// Whether a use ends at once, or at the next wait.
#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Local,
    Transfer,
}

pub struct Memory {
    /// By `Space`. A memory that the rank does not have is `None`.
    spaces: [Option<Vec<Cell>>; 5],
    has_result: bool,
    /// What this rank has fetched from the others' published elements, for the step that reads it.
    fetched: Vec<(Span, Vec<Cell>)>,
    stretch: u32,
    segment: u32,
}

impl Memory {
    pub fn new(input: Option<Vec<Value>>, output: Option<Vec<Value>>, has_result: bool) -> Self {
        let spaces = [input, output, None, None, None]
            .map(|values| values.map(|values| values.into_iter().map(Cell::new).collect()));
        Self { spaces, has_result, fetched: Vec::new(), stretch: 1, segment: 0 }
    }

    pub fn begin_segment(&mut self, schedule: &Schedule) {
        self.segment += 1;
        for (space, len) in [
            (Space::Scratch, schedule.scratch),
            (Space::Wide, schedule.wide),
            (Space::Wire, schedule.wire),
        ] {
            self.spaces[index(space)] = Some(vec![Cell::new(Value::UNWRITTEN); len]);
        }
    }

    /// Gives the next step these spans of the arena, and no others.
    pub fn fetch(&mut self, spans: impl Iterator<Item = (Span, Vec<Value>)>) {
        let cells = |values: Vec<_>| values.into_iter().map(Cell::new).collect();
        self.fetched = spans.map(|(span, values)| (span, cells(values))).collect();
    }

    /// Frees the spans of all transfers.
    pub fn release(&mut self) {
        self.stretch += 1;
    }

    fn cells(&mut self, span: Span) -> Result<&mut [Cell], Fault> {
        if let Space::Published(_) = span.space {
            let fetched = self.fetched.iter_mut().find(|it| it.0 == span);
            return fetched.map(|it| &mut it.1[..]).ok_or(Fault::OutOfBounds);
        }
        let space = self.spaces[index(span.space)].as_mut();
        let cells = space.and_then(|cells| cells.get_mut(span.start..span.start + span.len));
        cells.ok_or(Fault::OutOfBounds)
    }

    /// Checks that a step may read `from` and write `into`.
    pub fn claim(&mut self, from: &[Span], into: &[Span], kind: Use) -> Result<(), Fault> {
        for &span in from {
            // An operand that is also the destination is held as the destination.
            let holds = kind == Use::Transfer && !into.contains(&span);
            self.claim_one(span, false, holds)?;
        }
        for &span in into {
            let writable = !matches!(span.space, Space::Input | Space::Published(_))
                && (span.space != Space::Output || self.has_result);
            require(writable, Fault::ReadOnly)?;
            require(
                from.iter().all(|&from| from == span || !overlap(from, span)),
                Fault::Conflict,
            )?;
            self.claim_one(span, true, kind == Use::Transfer)?;
        }
        Ok(())
    }

    fn claim_one(&mut self, span: Span, writes: bool, holds: bool) -> Result<(), Fault> {
        let (stretch, segment) = (self.stretch, self.segment);
        for cell in self.cells(span)? {
            let is_owned = cell.written_in == stretch || writes && cell.read_in == stretch;
            require(!is_owned, Fault::Conflict)?;
            require(writes || cell.value.stage != Stage::Unwritten, Fault::Unwritten)?;
            if span.space == Space::Output {
                require(cell.segment == 0 || cell.segment == segment, Fault::SegmentsOverlap)?;
                cell.segment = segment;
            }
            if holds {
                *if writes { &mut cell.written_in } else { &mut cell.read_in } = stretch;
            }
        }
        Ok(())
    }

    /// Element `offset` of a claimed span.
    pub fn at(&mut self, span: Span, offset: usize) -> &mut Value {
        &mut self.cells(span).unwrap()[offset].value
    }

    pub fn results(&self) -> impl Iterator<Item = Value> {
        let output = self.spaces[index(Space::Output)].iter().filter(|_| self.has_result);
        output.flatten().map(|cell| cell.value)
    }
}

fn index(space: Space) -> usize {
    match space {
        Space::Input => 0,
        Space::Output => 1,
        Space::Scratch => 2,
        Space::Wide => 3,
        Space::Wire => 4,
        Space::Published(_) => unreachable!("the arena is no rank's own"),
    }
}

fn overlap(a: Span, b: Span) -> bool {
    a.space == b.space && a.start.max(b.start) < (a.start + a.len).min(b.start + b.len)
}
