//! The name of a request, and of its transfers.

/// Names a request until it is forgotten. With a pipeline slot's number, it is a transfer's token.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RequestId {
    index: u32,
    /// Tells the request from earlier ones with its index, whose events may still be queued.
    generation: u32,
}

// A token has one byte for the slot.
const _: () = assert!(crate::algorithm::MAX_DEPTH <= 1 << u8::BITS);

impl RequestId {
    const GENERATIONS: u32 = 1 << 24;

    /// The first request with this index.
    #[inline]
    pub(super) fn first(index: usize) -> Self {
        Self { index: index as u32, generation: 0 }
    }

    /// The next request with the same index.
    #[inline]
    pub(super) fn successor(self) -> Self {
        Self { generation: (self.generation + 1) % Self::GENERATIONS, ..self }
    }

    #[inline]
    pub(super) fn index(self) -> usize {
        self.index as usize
    }

    #[inline]
    pub(super) fn token(self, slot: usize) -> u64 {
        u64::from(self.index) << 32 | u64::from(self.generation) << 8 | slot as u64
    }

    #[inline]
    pub(super) fn from_token(token: u64) -> (Self, usize) {
        (
            Self { index: (token >> 32) as u32, generation: token as u32 >> 8 },
            usize::from(token as u8),
        )
    }
}
