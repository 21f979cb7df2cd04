//! Moves a large body with one copy: the writer offers its address, and the reader has the kernel
//! copy it straight to its place.
//!
//! An offer stands in the stream after all the ring's cells, and the writer adds none until it is
//! settled. One atomic step settles it, so the bytes are taken only if the writer still had them:
//!
//! ```text
//! open ──► taken       the reader has copied them all
//!      ──► declined    the reader wants them through the ring
//!      ──► withdrawn   the writer needs its buffer back, so the reader discards what it has copied
//! ```

use std::io;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::sys;

/// An offer's state is its number times four, plus one of these. Zero is no offer, or a withdrawn one.
const OPEN: u64 = 1;
const TAKEN: u64 = 2;
const DECLINED: u64 = 3;

/// The shared part, for one direction. All zeros is no offer, and a reader that takes none.
#[repr(C, align(128))]
pub struct Offer {
    state: AtomicU64,
    address: AtomicU64,
    len: AtomicU64,
    /// A random number, and its address in the writer. The reader copies it with every body, since
    /// the writer's process id means another process in another namespace, or after an exit.
    token: AtomicU64,
    token_address: AtomicU64,
    pid: AtomicU32,
    is_welcome: AtomicU32,
}

/// How the reader has settled an offer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Taken,
    Declined,
}

/// An open offer, as the reader saw it.
#[derive(Clone, Copy)]
pub struct Open(u64);

/// The writer's side.
impl Offer {
    pub fn introduce_writer(&self) {
        self.token.store(sys::random() as u64, Relaxed);
        self.token_address.store(self.token.as_ptr() as u64, Relaxed);
        self.pid.store(std::process::id(), Relaxed);
    }

    pub fn is_welcome(&self) -> bool {
        self.is_welcome.load(Relaxed) != 0
    }

    /// `body` must stay as it is until the offer is answered or withdrawn.
    pub fn make(&self, body: &[u8]) {
        self.address.store(body.as_ptr() as u64, Relaxed);
        self.len.store(body.len() as u64, Relaxed);
        self.state.store((self.state.load(Relaxed) | 3).wrapping_add(1 + OPEN), Release);
    }

    pub fn answer(&self) -> Option<Answer> {
        Self::answer_in(self.state.load(Acquire))
    }

    /// Ends the offer. Gives the answer, if that came first.
    pub fn withdraw(&self) -> Option<Answer> {
        Self::answer_in(self.state.fetch_and(!3, AcqRel))
    }

    fn answer_in(state: u64) -> Option<Answer> {
        match state % 4 {
            TAKEN => Some(Answer::Taken),
            DECLINED => Some(Answer::Declined),
            _ => None,
        }
    }
}

/// The reader's side.
impl Offer {
    pub fn set_welcome(&self, is_welcome: bool) {
        self.is_welcome.store(is_welcome.into(), Relaxed);
    }

    #[inline]
    pub fn open(&self) -> Option<Open> {
        Some(self.state.load(Acquire)).filter(|state| state % 4 == OPEN).map(Open)
    }

    /// False if the offer has been withdrawn.
    pub fn decline(&self, open: Open) -> bool {
        self.settle(open, DECLINED)
    }

    fn settle(&self, Open(state): Open, answer: u64) -> bool {
        self.state.compare_exchange(state, state - OPEN + answer, AcqRel, Relaxed).is_ok()
    }

    /// Copies the body to the front of `into`, and gives its length. Zero if it will come through
    /// the ring instead, and so it will after an error, which says why it could not be copied.
    pub fn take(&self, open: Open, into: &mut [u8]) -> io::Result<usize> {
        let Some(room) = into.get_mut(..self.len.load(Relaxed) as usize) else {
            self.decline(open);
            return Ok(0);
        };
        let (len, mut token) = (room.len(), [0; 8]);
        let parts = [
            (self.token_address.load(Relaxed), &mut token[..]),
            (self.address.load(Relaxed), room),
        ];
        let copied = sys::read_process(self.pid.load(Relaxed), parts).and_then(|()| {
            let is_writer = u64::from_ne_bytes(token) == self.token.load(Relaxed);
            is_writer
                .then_some(())
                .ok_or_else(|| io::Error::other("the peer has another process id here"))
        });
        match copied {
            Ok(()) if self.settle(open, TAKEN) => Ok(len),
            Err(error) if self.decline(open) => Err(error),
            _ => Ok(0),
        }
    }
}
