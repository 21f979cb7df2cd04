//! What a schedule is made of.
//!
//! A call is cut into segments, each a cache-sized slice of the data. A few segments run at
//! once, each with its own scratch, and the messages of one never match another's. Within a segment
//! the steps start in order, and the messages from one rank to another match in order.

/// One of the memories that a step can name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Space {
    /// The caller's input. Never written, and never named by a call that is in place.
    Input,
    /// The caller's output.
    Output,
    /// The segment's own elements of the tensor's type.
    Scratch,
    /// The segment's own elements of the accumulator's type, which may be wider than the tensor's.
    Wide,
    /// The segment's own `f32` elements, encoded to cross a link. A span here starts at a multiple
    /// of [`WIRE_BLOCK`] if the call is quantised.
    Wire,
    /// What another rank of the group published in the arena before the last `Barrier`. Its elements
    /// are those of `Wide` if the call is staged, and else the tensor's. Never written by a step.
    Published(u32),
}

/// How many quantised elements share a scale.
pub(crate) const WIRE_BLOCK: usize = 64;

/// A run of elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Span {
    pub space: Space,
    pub start: usize,
    pub len: usize,
}

impl Span {
    /// No elements: what a barrier's messages carry.
    pub const EMPTY: Self = Self { space: Space::Scratch, start: 0, len: 0 };

    /// The `len` elements that begin `offset` into this span.
    pub fn slice(self, offset: usize, len: usize) -> Self {
        debug_assert!(offset + len <= self.len);
        Self { space: self.space, start: self.start + offset, len }
    }
}

/// One thing that a rank does.
///
/// Transfers only start, and own their spans until the next `Wait`; several steps may read
/// one that none writes. A send may not finish until its receive has started. Local steps finish
/// at once. `into` is either exactly an operand or apart from it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    /// Transfer: sends `from`.
    Send { to: usize, from: Span },
    /// Transfer: `into` = the message.
    Recv { from: usize, into: Span },
    /// Transfer: `into` = `with` ⊕ the message, as it arrives.
    RecvReduce { from: usize, with: Span, into: Span },
    /// Transfer: sends `with` to `peer`, and `into` = `with` ⊕ its message. The message waits in
    /// `spare` if the send is slow to let go of `with`.
    Exchange { peer: usize, with: Span, into: Span, spare: Span },
    /// Transfer: `into` = the narrowed message, plus `with` if there is one.
    RecvDecode { from: usize, with: Option<Span>, into: Span },
    /// Waits for every transfer started so far. The end of a segment does too.
    Wait,
    /// Writes `from` at element `at` of this rank's buffer in the arena, for one `reader` or for all.
    Publish { from: Span, at: usize, reader: Option<u32> },
    /// Waits until every rank has reached it. What they have published since the last one can then
    /// be read, until the next `Publish`. No transfer is in flight.
    Barrier,
    /// `into` = `from`.
    Copy { from: Span, into: Span },
    /// `into` = `left` ⊕ `right`.
    Reduce { left: Span, right: Span, into: Span },
    /// Brings this rank's contribution to `Wide`, times its factor if it has one.
    Load { from: Span, into: Span },
    /// Makes a result of a sum: divides it if it is an average, and narrows it if it is `Wide`.
    Finish { from: Span, into: Span },
    /// Encodes `from` into `Wire`.
    Encode { from: Span, into: Span },
    /// `into` = `from`, which is in `Wire`, plus `with` if there is one.
    Decode { from: Span, with: Option<Span>, into: Span },
    /// `into` = `from`, as it would arrive in a narrowed message. Rounding again changes nothing.
    Round { from: Span, into: Span },
}

impl Step {
    #[inline]
    pub fn is_transfer(&self) -> bool {
        matches!(
            self,
            Self::Send { .. }
                | Self::Recv { .. }
                | Self::RecvReduce { .. }
                | Self::Exchange { .. }
                | Self::RecvDecode { .. }
        )
    }
}

/// One rank's steps in one segment.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Schedule {
    pub steps: Vec<Step>,
    /// Elements of `Space::Scratch` that the steps use.
    pub scratch: usize,
    /// Elements of `Space::Wide` that the steps use.
    pub wide: usize,
    /// Elements of `Space::Wire` that the steps use.
    pub wire: usize,
}
