//! A rank's link to itself.

use std::collections::VecDeque;
use std::io;

use super::{Capabilities, Link, LinkKind};

const CAPACITY: usize = 256 << 10;

/// A bounded queue that reads back what is written to it.
pub fn local() -> Box<dyn Link> {
    Box::new(LocalLink { queue: VecDeque::new() })
}

struct LocalLink {
    queue: VecDeque<u8>,
}

impl Link for LocalLink {
    fn capabilities(&self) -> Capabilities {
        Capabilities::in_memory(LinkKind::Local)
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> io::Result<usize> {
        let before = self.queue.len();
        for part in [head, body] {
            self.queue.extend(&part[..part.len().min(CAPACITY - self.queue.len())]);
        }
        Ok(self.queue.len() - before)
    }

    fn peek(&mut self, _wanted: usize) -> io::Result<&[u8]> {
        Ok(self.queue.as_slices().0)
    }

    fn consume(&mut self, len: usize) {
        self.queue.drain(..len);
    }

    fn arm(&mut self, writing: bool) -> bool {
        // An empty queue has room.
        self.queue.is_empty() && !writing
    }
}
