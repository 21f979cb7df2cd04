//! What the matchers of all peers share: the budget of credit, and spare buffers.

use super::credit::{self, Budget};

/// How many used buffers are kept, so that a trickle of unexpected messages allocates nothing.
const MAX_SPARES: usize = 4;

#[derive(Debug)]
pub(crate) struct Pool {
    budget: Budget,
    spares: Vec<Vec<u8>>,
}

impl Pool {
    /// `budget` is in bytes.
    pub fn new(budget: usize) -> Self {
        Self { budget: Budget::new(budget), spares: Vec::new() }
    }

    #[inline]
    pub(super) fn budget(&mut self) -> &mut Budget {
        &mut self.budget
    }

    /// The peer whose request for credit is next to be met, if any is waiting.
    pub fn starved_peer(&self) -> Option<usize> {
        self.budget.neediest().map(|(_, peer)| peer)
    }

    /// An empty buffer for a message of `len` bytes.
    pub(super) fn take_buffer(&mut self, len: usize) -> Vec<u8> {
        let room = credit::room(len);
        let spare = self.spares.iter().position(|spare| spare.capacity() == room);
        spare.map_or_else(|| Vec::with_capacity(room), |index| self.spares.remove(index))
    }

    pub(super) fn keep_buffer(&mut self, mut buffer: Vec<u8>) {
        if self.spares.len() == MAX_SPARES {
            self.spares.remove(0);
        }
        buffer.clear();
        self.spares.push(buffer);
    }
}
