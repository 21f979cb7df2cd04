//! Turns a segment's spans into addresses, and does arithmetic on them.
//!
//! Every pointer here is a span of the stage's tensors, the slot's scratch or the group's arena, checked
//! against its bounds. That no two steps in flight conflict is the schedule's promise, which its
//! checker proves.

use std::{ptr, slice};

use allfold_transport::engine::Published;
use allfold_transport::link::fetch;
use allfold_transport::{Fold, Sink, UnboundBuffer};

use super::stage::Stage;
use crate::DType;
use crate::algorithm::{Schedule, Space, Span, Step, WIRE_BLOCK};
use crate::reduce::wire::{self, WireCodec};
use crate::reduce::{Invocation, Kernel, NORMALISE_BOOLS, Reducer};

/// Holds `Space::Scratch`, then `Space::Wide` from line `wide_at`, then `Space::Wire` from `wire_at`.
#[derive(Default)]
pub(super) struct Scratch {
    lines: Vec<CacheLine>,
    wide_at: usize,
    wire_at: usize,
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct CacheLine(#[allow(dead_code, reason = "reached through pointers")] [u8; 64]);

impl Scratch {
    /// The lines that `schedule` uses of each space.
    fn lines_for(schedule: &Schedule, stage: &Stage<'_>) -> [usize; 3] {
        [
            (Space::Scratch, schedule.scratch),
            (Space::Wide, schedule.wide),
            (Space::Wire, schedule.wire),
        ]
        .map(|(space, len)| bytes(stage, space, len).div_ceil(size_of::<CacheLine>()))
    }

    pub fn bytes_for(schedule: &Schedule, stage: &Stage<'_>) -> usize {
        Self::lines_for(schedule, stage).iter().sum::<usize>() * size_of::<CacheLine>()
    }

    pub fn bytes_held(&self) -> usize {
        self.lines.len() * size_of::<CacheLine>()
    }

    pub fn fit(&mut self, schedule: &Schedule, stage: &Stage<'_>) {
        let [plain, wide, wire] = Self::lines_for(schedule, stage);
        (self.wide_at, self.wire_at) = (plain, plain + wide);
        let needed = self.wire_at + wire;
        if self.lines.len() < needed {
            // Freed first, so that the old and the new never count together.
            self.lines = Vec::new();
            self.lines = vec![CacheLine([0; 64]); needed];
        }
    }
}

#[inline]
fn dtype(stage: &Stage<'_>, space: Space) -> DType {
    match space {
        // Messages in `Wire` are moved as bytes.
        Space::Wire => DType::U8,
        _ if is_wide(stage, space) => {
            stage.reducer.as_ref().map_or(stage.dtype, Reducer::accumulator)
        }
        _ => stage.dtype,
    }
}

#[inline]
fn is_wide(stage: &Stage<'_>, space: Space) -> bool {
    match space {
        Space::Published(_) => stage.shape.mode.staged,
        _ => space == Space::Wide,
    }
}

const _: () = assert!(wire::INT8.block_len == WIRE_BLOCK);

fn codec(stage: &Stage<'_>) -> &'static WireCodec {
    if stage.shape.mode.quantised { &wire::INT8 } else { &wire::BF16 }
}

/// The room that `count` elements take in `space`.
#[inline(always)]
fn bytes(stage: &Stage<'_>, space: Space, count: usize) -> usize {
    match space {
        Space::Wire => encoded_bytes(stage, count),
        _ => count * stage.record_len * dtype(stage, space).size(),
    }
}

/// Out of line, to keep it out of a small call's code.
#[cold]
#[inline(never)]
fn encoded_bytes(stage: &Stage<'_>, count: usize) -> usize {
    codec(stage).encoded_len(count)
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

/// All that one segment can reach.
pub(super) struct Memory<'a> {
    stage: &'a Stage<'a>,
    scratch: &'a Scratch,
    /// The vector's own pointer: a slice would be a reference to bytes that the engine is using.
    lines: *mut CacheLine,
    pub published: Published,
}

impl<'a> Memory<'a> {
    #[inline]
    pub fn new(stage: &'a Stage<'a>, scratch: &'a mut Scratch, published: Published) -> Self {
        Self { stage, lines: scratch.lines.as_mut_ptr(), scratch, published }
    }

    #[inline]
    fn dtype(&self, span: Span) -> DType {
        dtype(self.stage, span.space)
    }

    /// The span's address, and its length in bytes.
    #[inline(always)]
    fn locate(&self, span: Span) -> (*mut u8, usize) {
        let Stage { input, output, .. } = self.stage;
        let Scratch { ref lines, wide_at, wire_at } = *self.scratch;
        let between = |first: usize, end: usize| {
            (self.lines.wrapping_add(first).cast(), (end - first) * size_of::<CacheLine>())
        };
        let (start, room) = match span.space {
            Space::Input => (input.as_ptr().cast_mut(), input.byte_len()),
            Space::Output => (output.as_ptr().cast_mut(), output.byte_len()),
            Space::Scratch => between(0, wide_at),
            Space::Wide => between(wide_at, wire_at),
            Space::Wire => between(wire_at, lines.len()),
            Space::Published(rank) => self.published.of(rank as usize),
        };
        let offset = bytes(self.stage, span.space, span.start);
        let len = bytes(self.stage, span.space, span.len);
        assert!(len == 0 || offset + len <= room, "a schedule stays within its tensors");
        (start.wrapping_add(offset), len)
    }

    #[inline]
    fn at(&self, span: Span) -> *mut u8 {
        self.locate(span).0
    }

    #[inline(always)]
    pub fn unbound(&self, span: Span) -> UnboundBuffer {
        let (start, len) = self.locate(span);
        // SAFETY: see the top of the file. The request outlives its transfers.
        unsafe { UnboundBuffer::new(start, len) }
    }

    /// The bytes of `from`, and the offset in bytes of element `at` among their like.
    #[inline]
    pub fn to_publish(&self, from: Span, at: usize) -> (&[u8], usize) {
        let (start, len) = self.locate(from);
        // SAFETY: see the top of the file.
        (unsafe { slice::from_raw_parts(start, len) }, bytes(self.stage, from.space, at))
    }

    /// Visits each rank whose published bytes a local step reads, with their number.
    #[inline]
    pub fn each_read_of_arena(&self, step: Step, mut visit: impl FnMut(usize, usize)) {
        let operands = match step {
            Step::Reduce { left, right, .. } => [left, right],
            Step::Copy { from, .. } | Step::Load { from, .. } => [from, Span::EMPTY],
            _ => return,
        };
        for span in operands {
            if let Space::Published(rank) = span.space {
                visit(rank as usize, bytes(self.stage, span.space, span.len));
            }
        }
    }

    #[inline]
    fn reducer(&self) -> &Reducer {
        self.stage.reducer.as_ref().expect("only a reduction reduces")
    }

    #[inline]
    pub fn copying(&self, into: Span) -> Sink {
        copying_sink(self.unbound(into), self.dtype(into))
    }

    #[inline(always)]
    pub fn reducing(&self, with: Span, into: Span) -> Sink {
        let kernel = self.reducer().kernel().expect("a user's function is never fused");
        let size = self.dtype(into).size() as u8;
        // SAFETY: a built-in kernel takes any bytes, and both spans hold its type.
        unsafe {
            Sink::fold(
                self.unbound(into),
                Fold { kernel, operand: self.unbound(with), size, wire_size: size },
            )
        }
    }

    /// The kernel that decodes into `into`, adding `with` if there is one, and its left operand.
    fn decoder(&self, with: Option<Span>, into: Span) -> (Kernel, Span) {
        assert_eq!(self.dtype(into), DType::F32, "only sums in f32 are encoded");
        let codec = codec(self.stage);
        with.map_or((codec.decode, into), |with| (codec.decode_and_add, with))
    }

    /// Decodes a message as it arrives, which only a codec without blocks can.
    pub fn decoding(&self, with: Option<Span>, into: Span) -> Sink {
        let codec = codec(self.stage);
        assert_eq!(codec.block_len, 1, "blocks are received into `Wire`");
        let ((kernel, operand), wire_size) = (self.decoder(with, into), codec.element_bytes as u8);
        let fold = Fold { kernel, operand: self.unbound(operand), size: 4, wire_size };
        // SAFETY: both kernels take any bytes, and make an `f32` of each `wire_size`.
        unsafe { Sink::fold(self.unbound(into), fold) }
    }

    /// Carries out a local step, unless it needs a user's function, which must run without the lock.
    pub fn compute(&self, step: Step) -> Option<Invocation> {
        let count = |span: Span| span.len * self.stage.record_len;
        if let Step::Reduce { left, right, into } = step
            && let Some(function) = self.reducer().function()
        {
            return Some(function.bind(self.at(into), self.at(left), self.at(right), count(into)));
        }
        // SAFETY: see the top of the file. A step's spans have one length.
        unsafe {
            match step {
                Step::Copy { from, into } if self.stage.dtype == DType::Bool => {
                    NORMALISE_BOOLS(self.at(into), self.at(into), self.at(from), count(into));
                }
                Step::Copy { from: from @ Span { space: Space::Published(_), .. }, into } => {
                    let (target, len) = self.locate(into);
                    fetch(
                        slice::from_raw_parts_mut(target, len),
                        slice::from_raw_parts(self.at(from), len),
                    );
                }
                Step::Copy { from, into } => {
                    let (target, len) = self.locate(into);
                    target.copy_from(self.at(from), len);
                }
                Step::Reduce { left, right, into }
                    if !is_wide(self.stage, right.space) && into.space == Space::Wide =>
                {
                    self.reducer().accumulate(
                        self.at(into),
                        self.at(left),
                        self.at(right),
                        into.len,
                    );
                }
                Step::Reduce { left, right, into } => {
                    self.reducer().combine(self.at(into), self.at(left), self.at(right), into.len);
                }
                Step::Load { from, into } => {
                    self.reducer().load(self.at(into), self.at(from), count(into))
                }
                Step::Finish { from, into } => {
                    self.reducer().finish(self.at(into), self.at(from), count(into))
                }
                Step::Encode { from, into } => {
                    assert_eq!(self.dtype(from), DType::F32, "only sums in f32 are encoded");
                    (codec(self.stage).encode)(self.at(into), ptr::null(), self.at(from), into.len)
                }
                Step::Decode { from, with, into } => {
                    let (kernel, operand) = self.decoder(with, into);
                    kernel(self.at(into), self.at(operand), self.at(from), into.len)
                }
                Step::Round { from, into } => {
                    wire::ROUND_TO_BF16(self.at(into), ptr::null(), self.at(from), into.len)
                }
                Step::Send { .. }
                | Step::RecvDecode { .. }
                | Step::Recv { .. }
                | Step::RecvReduce { .. }
                | Step::Exchange { .. }
                | Step::Publish { .. }
                | Step::Barrier
                | Step::Wait => {}
            }
        }
        None
    }
}
