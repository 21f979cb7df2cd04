//! The table of receives, from their posting to their end.

use slab::Slab;

use crate::Sink;
use crate::frame::{Envelope, Label};
use crate::outputs::Owner;

/// Names a receive until it ends.
pub(crate) type ReceiveKey = usize;

#[derive(Debug)]
pub(crate) struct Receive {
    pub owner: Owner,
    pub envelope: Envelope,
    pub sink: Sink,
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
    TooLong,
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
            false if len > self.sink.capacity() => Err(Misfit::TooLong),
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
        sink: Sink,
    ) -> ReceiveKey {
        let sources =
            if let [rank] = *ranks { Sources::One([rank]) } else { Sources::Any(ranks.into()) };
        let order = self.tick();
        self.table.insert(Receive { owner, envelope, sink, order, matched: None, sources })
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
