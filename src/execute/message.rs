//! Tagged messages between two ranks.

use std::time::Duration;

use allfold_transport::engine::{Engine, Envelope, GroupKey, Label, MAX_MESSAGE, Owner, Slot};
use allfold_transport::{Loss, UnboundBuffer};

use super::call::{Direction, lend};
use super::memory::copying_sink;
use super::table::{Request, RequestId, State};
use super::{Executor, blame};
use crate::{DType, Error, Operation, Tensor};

/// What a receive got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Received {
    /// The rank that sent the message.
    pub source: usize,
    /// How many whole elements of the buffer it filled.
    pub len: usize,
    /// Its length in bytes.
    pub bytes: usize,
}

impl Received {
    /// The outcome of a request that is not a receive.
    pub(crate) const NOTHING: Self = Self { source: 0, len: 0, bytes: 0 };
}

/// A message, or an access to a window, that has not finished.
pub(super) struct Waiting {
    dtype: DType,
    capacity: usize,
    pub peers: Peers,
}

pub(super) enum Peers {
    One([usize; 1]),
    Any(Vec<usize>),
}

impl Peers {
    pub fn ranks(&self) -> &[usize] {
        match self {
            Self::One(rank) => rank,
            Self::Any(ranks) => ranks,
        }
    }
}

impl Waiting {
    /// For an access, which reports no length.
    pub fn on(peers: Peers) -> Self {
        Self { dtype: DType::U8, capacity: 0, peers }
    }

    pub fn received(&self, source: usize, bytes: usize) -> Received {
        Received { source, len: bytes / self.dtype.size(), bytes }
    }
}

impl Executor {
    pub(super) fn start_message(
        &mut self,
        engine: &mut Engine,
        key: GroupKey,
        tag: u32,
        limit: Duration,
        direction: Direction<'static>,
    ) -> RequestId {
        let sending = matches!(direction, Direction::Send { .. });
        let (tensor, peers) = match direction {
            Direction::Send { tensor, to } => (tensor, Peers::One([to])),
            Direction::Recv { tensor, from } => (tensor.into(), Peers::One([from])),
            Direction::RecvAny { tensor, mut from } => {
                from.sort_unstable();
                from.dedup();
                (tensor.into(), Peers::Any(from))
            }
        };
        let (group, operation) =
            (&self.groups[key], Operation::named(if sending { "send" } else { "recv" }));
        if let Err(reason) = check(tensor, peers.ranks(), group.size()) {
            let refusal = State::Finished(Err(Box::new(Error::Refused { operation, reason })));
            return self.requests.insert(key, operation, limit, refusal);
        }
        let envelope = Envelope {
            slot: Slot { group: group.id, sequence: 0, tag, pass: 0 },
            label: Label::default(),
        };
        let waiting = Waiting { dtype: tensor.dtype(), capacity: tensor.byte_len(), peers };
        let id = self.requests.insert(key, operation, limit, State::Message(waiting));
        let Some(Request { state: State::Message(waiting), .. }) = self.requests.get(id) else {
            return id;
        };
        // SAFETY: the promise of `start`. A receive's tensor came from an exclusive borrow.
        let buffer: UnboundBuffer = unsafe { lend(tensor) };
        let (owner, ranks) = (Owner { token: id.token(0), group: key }, waiting.peers.ranks());
        if !sending {
            engine.receive(owner, ranks, envelope, copying_sink(buffer, tensor.dtype()));
        } else if engine.send(owner, ranks[0], envelope, buffer) {
            self.finish(id, Ok(Received::NOTHING));
        }
        id
    }

    pub(super) fn handle_lost(&mut self, engine: &Engine, token: u64, rank: usize) {
        let (id, _) = RequestId::from_token(token);
        if let Some(&mut Request { group: key, operation, state: State::Message(_), .. }) =
            self.requests.get(id)
        {
            let (group, loss) = (&self.groups[key], engine.loss(key, rank).unwrap_or(Loss::Closed));
            self.finish(id, Err(Box::new(blame::lost(group, operation, rank, group.rank, &loss))));
        }
    }

    pub(super) fn handle_too_long(&mut self, token: u64, rank: usize, length: usize) {
        let (id, _) = RequestId::from_token(token);
        if let Some(&mut Request { state: State::Message(Waiting { capacity, .. }), .. }) =
            self.requests.get(id)
        {
            self.finish(id, Err(Box::new(Error::TooLong { rank, length, capacity })));
        }
    }
}

fn check(tensor: Tensor<'_>, ranks: &[usize], size: usize) -> Result<(), String> {
    tensor.check()?;
    match ranks.last() {
        None => Err("there is no rank to receive from".into()),
        Some(rank) if *rank >= size => {
            Err(format!("rank {rank} is out of range for a group of {size}"))
        }
        Some(_) if tensor.byte_len() as u64 > MAX_MESSAGE => {
            Err(format!("{} bytes are over a message's limit of {MAX_MESSAGE}", tensor.byte_len()))
        }
        Some(_) => Ok(()),
    }
}
