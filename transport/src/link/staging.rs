//! A reused, aligned buffer for bytes that have been received but not yet consumed.

use std::io;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::RawBytes;

const SMALLEST: usize = 16 << 10;
const LARGEST: usize = 256 << 10;

#[derive(Clone, FromBytes, IntoBytes, Immutable)]
#[repr(C, align(64))]
struct Line([u8; 64]);

#[derive(Default)]
pub struct Staging {
    lines: Vec<Line>,
    start: usize,
    end: usize,
}

impl Staging {
    /// The staged bytes. If there are none, `receive` first gets room for about `wanted`.
    #[inline]
    pub fn peek(
        &mut self,
        wanted: usize,
        receive: impl FnOnce(&mut [u8]) -> io::Result<usize>,
    ) -> io::Result<&[u8]> {
        if self.start == self.end {
            let room = wanted.clamp(SMALLEST, LARGEST);
            if self.lines.as_bytes().len() < room {
                self.lines.resize(room.next_power_of_two() / size_of::<Line>(), Line::new_zeroed());
            }
            self.end = receive(&mut self.lines.as_mut_bytes()[..room])?;
            self.start = 0;
        }
        Ok(&self.lines.as_bytes()[self.start..self.end])
    }

    #[inline]
    pub fn consume(&mut self, len: usize) {
        debug_assert!(len <= self.end - self.start);
        self.start += len;
    }

    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// Moves staged bytes to the front of `into`, and returns how many.
    pub fn move_to(&mut self, into: RawBytes) -> usize {
        let len = into.len().min(self.end - self.start);
        into.copy_from(&self.lines.as_bytes()[self.start..][..len]);
        self.start += len;
        len
    }
}
