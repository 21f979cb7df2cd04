//! The arena, as the checker sees it: what each rank is publishing, and what it had at the last barrier.

use super::memory::{Fault, Value, require};
use crate::algorithm::{Space, Span};

/// One rank's buffer: each element that it has published, and for whom.
type Buffer = Vec<Option<(Value, Option<u32>)>>;

pub struct Arena {
    next: Vec<Buffer>,
    visible: Vec<Buffer>,
    /// The ranks that wait at the barrier.
    waiting: Vec<usize>,
}

impl Arena {
    pub fn new(size: usize) -> Self {
        Self { next: vec![Vec::new(); size], visible: vec![Vec::new(); size], waiting: Vec::new() }
    }

    pub fn publish(
        &mut self,
        rank: usize,
        at: usize,
        value: Value,
        reader: Option<u32>,
    ) -> Result<(), Fault> {
        let buffer = &mut self.next[rank];
        buffer.resize(buffer.len().max(at + 1), None);
        require(buffer[at].replace((value, reader)).is_none(), Fault::Conflict)
    }

    /// Gives all the ranks, once this one is the last to arrive.
    pub fn arrive(&mut self, rank: usize) -> Vec<usize> {
        self.waiting.push(rank);
        if self.waiting.len() < self.next.len() {
            return Vec::new();
        }
        std::mem::swap(&mut self.visible, &mut self.next);
        self.next.iter_mut().for_each(Vec::clear);
        std::mem::take(&mut self.waiting)
    }

    /// Fails if a rank still waits, or has published what nobody can read. Nothing stays visible.
    pub fn end_segment(&mut self) -> Result<(), Fault> {
        self.visible.iter_mut().for_each(Vec::clear);
        require(self.waiting.is_empty(), Fault::Deadlock)?;
        require(self.next.iter().all(Vec::is_empty), Fault::Conflict)
    }

    /// What `me` finds in `span`, if that lies in the arena.
    pub fn read(&self, me: usize, span: Span) -> Option<Result<(Span, Vec<Value>), Fault>> {
        let Space::Published(rank) = span.space else { return None };
        let element = |at: usize| {
            let buffer = self
                .visible
                .get(rank as usize)
                .filter(|_| rank as usize != me)
                .ok_or(Fault::BadPeer)?;
            // Of two ranks, each publishes over what it has read.
            require(self.next[me].is_empty(), Fault::Conflict)?;
            let (value, reader) = buffer.get(at).copied().flatten().ok_or(Fault::Unwritten)?;
            require(reader.is_none_or(|it| it as usize == me), Fault::NotForThisRank)
                .map(|()| value)
        };
        let values: Result<_, _> = (span.start..span.start + span.len).map(element).collect();
        Some(values.map(|values| (span, values)))
    }
}
