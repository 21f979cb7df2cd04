//! The bytes that have been written, and that the peer has not yet acknowledged.

use std::collections::VecDeque;

use crate::RawBytes;

/// The most bytes in one piece. A piece stays in the cache between its copy and its send.
const PIECE: usize = 256 << 10;
/// Used pieces are kept while the link is busy, since fresh memory costs page faults.
const MAX_SPARES: usize = 16;

/// Positions count the link's bytes from its start.
#[derive(Default)]
pub(super) struct Replay {
    /// All but the last are full.
    pieces: VecDeque<Vec<u8>>,
    spares: Vec<Vec<u8>>,
    /// The position of the first piece.
    start: u64,
    acknowledged: u64,
    end: u64,
}

impl Replay {
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn len(&self) -> usize {
        (self.end - self.acknowledged) as usize
    }

    /// Copies as much of `head` and then of `body` as fits in one piece, and returns how much.
    pub fn push(&mut self, head: &[u8], body: RawBytes) -> usize {
        if self.pieces.back().is_none_or(|last| last.len() == PIECE) {
            self.pieces.push_back(self.spares.pop().unwrap_or_default());
        }
        let Some(last) = self.pieces.back_mut() else { return 0 };
        let len = (head.len() + body.len()).min(PIECE - last.len());
        if last.capacity() < last.len() + len {
            last.reserve_exact((last.len() + len).next_power_of_two() - last.len());
        }
        last.extend_from_slice(&head[..len.min(head.len())]);
        body.prefix(len.saturating_sub(head.len())).append_to(last);
        self.end += len as u64;
        len
    }

    /// The bytes from `position` to the end of their piece.
    pub fn from(&self, position: u64) -> &[u8] {
        let offset = (position - self.start) as usize;
        self.pieces.get(offset / PIECE).map_or(&[], |piece| &piece[offset % PIECE..])
    }

    /// The peer has every byte before `position`.
    pub fn acknowledge(&mut self, position: u64) {
        self.acknowledged = position;
        while self.pieces.front().is_some_and(|it| self.start + it.len() as u64 <= position)
            && let Some(mut piece) = self.pieces.pop_front()
        {
            self.start += piece.len() as u64;
            piece.clear();
            self.spares.extend((self.spares.len() < MAX_SPARES).then_some(piece));
        }
    }

    /// Frees the large spare pieces.
    pub fn trim(&mut self) {
        self.spares.retain(|piece| piece.capacity() < PIECE / 4);
    }
}
