//! The table of receives, from their posting to their end.

use std::collections::BTreeMap;

use slab::Slab;

use crate::frame::{Envelope, Label};
use crate::outputs::Owner;
use crate::{GrowingBuffer, Sink};

/// Names a receive until it ends.
pub(crate) type ReceiveKey = usize;

/// What a receive does with the message that it matches.
#[derive(Debug, Clone, Copy, Default)]
pub enum Mode {
    /// Takes it into its sink.
    #[default]
    Receive,
    /// Like `Receive`, but it also uses up a message that is too long, and keeps the front of that.
    Truncate,
    /// Takes it into this vector instead.
    Grow(GrowingBuffer),
    /// Reports it, and leaves it for other receives.
    Probe,
    /// Reports it, and keeps it under this number, which no other claim has had.
    Claim(u64),
    /// Takes the message that is kept under this number into its sink, and matches no other.
    Claimed(u64),
}

/// How a receive of a tagged message differs from a plain one.
#[derive(Debug, Clone, Copy, Default)]
pub struct Wanted {
    /// What it does with its message.
    pub mode: Mode,
    /// It fails once any of its sources has died, and not only once all are lost.
    pub fails_on_loss: bool,
}

#[derive(Debug)]
pub(crate) struct Receive {
    pub owner: Owner,
    pub envelope: Envelope,
    pub sink: Sink,
    pub wanted: Wanted,
    /// Its place among all receives, which it keeps if its message is withdrawn.
    pub order: u64,
    /// The peer and id of the message that it has matched.
    pub matched: Option<(usize, u64)>,
    sources: Sources,
}

/// One source needs no allocation.
#[derive(Debug)]
enum Sources {
    One([usize; 1]),
    Any(Box<[usize]>),
}

/// Why a receive cannot take the message that it has matched.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Misfit {
    /// A tagged message is longer than the buffer.
    TooLong { tag: u32 },
    /// The sender is in another collective call, with this label.
    OtherCall(Label),
    /// The sender is in the same call, but has sent another number of bytes.
    OtherLength,
}

impl Receive {
    /// The ranks that it takes a message from.
    #[inline]
    pub fn sources(&self) -> &[usize] {
        match &self.sources {
            Sources::One(rank) => rank,
            Sources::Any(ranks) => ranks,
        }
    }

    #[inline]
    pub fn check(&self, theirs: &Envelope, len: usize) -> Result<(), Misfit> {
        match theirs.slot.is_collective() {
            false if len > self.sink.capacity() => Err(Misfit::TooLong { tag: theirs.slot.tag }),
            true if self.envelope.label != theirs.label => Err(Misfit::OtherCall(theirs.label)),
            true if len != self.sink.capacity() => Err(Misfit::OtherLength),
            _ => Ok(()),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Receives {
    table: Slab<Receive>,
    /// Orders the receives among themselves, and the messages of all peers.
    ticks: u64,
    /// The peer and id of each claimed message. It may have been withdrawn since.
    claims: BTreeMap<u64, (usize, u64)>,
}

impl Receives {
    #[inline]
    pub fn tick(&mut self) -> u64 {
        self.ticks += 1;
        self.ticks
    }

    #[inline]
    pub fn insert(
        &mut self,
        owner: Owner,
        ranks: &[usize],
        envelope: Envelope,
        (sink, wanted): (Sink, Wanted),
    ) -> ReceiveKey {
        let sources =
            if let [rank] = *ranks { Sources::One([rank]) } else { Sources::Any(ranks.into()) };
        let order = self.tick();
        self.table.insert(Receive { owner, envelope, sink, wanted, order, matched: None, sources })
    }

    #[inline]
    pub fn remove(&mut self, key: ReceiveKey) -> Receive {
        self.table.remove(key)
    }

    /// Whether `key` still names the receive that had this place in the order.
    pub fn contains(&self, key: ReceiveKey, order: u64) -> bool {
        self.table.get(key).is_some_and(|receive| receive.order == order)
    }

    pub fn set_matched(&mut self, key: ReceiveKey, message: Option<(usize, u64)>) {
        self.table[key].matched = message;
    }

    /// Makes room for a message of `len` bytes, if the receive's buffer can grow.
    pub fn fit(&mut self, key: ReceiveKey, len: usize) {
        let receive = &mut self.table[key];
        if let Mode::Grow(bytes) = receive.wanted.mode {
            receive.sink = Sink::copy(bytes.resize(len));
        }
    }

    pub fn claim(&mut self, claim: u64, message: (usize, u64)) {
        self.claims.insert(claim, message);
    }

    pub fn claimed(&self, claim: u64) -> Option<(usize, u64)> {
        self.claims.get(&claim).copied()
    }

    pub fn unclaim(&mut self, claim: u64) -> Option<(usize, u64)> {
        self.claims.remove(&claim)
    }

    pub fn select(&self, wanted: impl Fn(&Owner) -> bool) -> Vec<ReceiveKey> {
        self.table.iter().filter(|(_, it)| wanted(&it.owner)).map(|(key, _)| key).collect()
    }
}

impl std::ops::Index<ReceiveKey> for Receives {
    type Output = Receive;

    #[inline]
    fn index(&self, key: ReceiveKey) -> &Receive {
        &self.table[key]
    }
}
