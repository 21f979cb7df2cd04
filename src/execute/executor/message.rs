//! Tagged messages between two ranks.

use allfold_transport::Loss;
use allfold_transport::engine::{
    Engine, Envelope, Label, MAX_MESSAGE, Owner, Purpose, Slot, Transfer,
};

use super::Executor;
use crate::execute::blame;
use crate::execute::call::{Direction, Terms, unbound};
use crate::execute::id::RequestId;
use crate::execute::memory::copying_sink;
use crate::execute::request::{Kind, Peers, Received, Request, State, Waiting};
use crate::{Error, Operation, Tensor};

impl Executor {
    pub(super) fn begin_message(
        &mut self,
        engine: &mut Engine,
        terms: Terms,
        tag: u32,
        direction: Direction<'static>,
    ) -> Option<RequestId> {
        let (key, is_send) = (terms.key, matches!(direction, Direction::Send { .. }));
        let operation = Operation::named(if is_send { "send" } else { "recv" });
        let (tensor, peers) = match direction {
            Direction::Send { tensor, to } => (tensor, Peers::One([to])),
            Direction::Recv { tensor, from } => (tensor.into(), Peers::One([from])),
            Direction::RecvAny { tensor, mut from } => {
                from.sort_unstable();
                from.dedup();
                (tensor.into(), Peers::Any(from))
            }
        };
        let checked = check(tensor, peers.ranks(), self.groups[key].size())
            .map_err(|reason| Error::Refused { operation, reason })
            .and_then(|()| self.failure(engine, key, operation).map_or(Ok(()), Err))
            .and_then(|()| if is_send { self.groups.begin_send(key) } else { Ok(()) });
        if let Err(error) = checked {
            return Some(self.refuse(terms, operation, error));
        }
        let slot = Slot { group: self.groups[key].id, sequence: 0, tag, segment: 0 };
        let envelope = Envelope { slot, label: Label::default() };
        let owner = Owner { token: self.requests.next_id().token(0), group: key };
        // SAFETY: the promise of `begin_call`. A receive's tensor came from an exclusive borrow.
        let buffer = unsafe { unbound(tensor) };
        let (kind, transfer) = if is_send {
            // A shorter message may fit in the link, and its send then need not wait for the receiver.
            let purpose = if tensor.byte_len() > 256 << 10 { Purpose::Copy } else { Purpose::Any };
            (Kind::Send, engine.send(owner, peers.ranks()[0], envelope, buffer, purpose))
        } else {
            let (dtype, capacity) = (tensor.dtype(), tensor.byte_len());
            let transfer =
                engine.receive(owner, peers.ranks(), envelope, copying_sink(buffer, dtype));
            (Kind::Receive { dtype, capacity }, Some(transfer))
        };
        let state =
            State::Transfer(Waiting { kind, peers, transfer: transfer.unwrap_or(Transfer::ENDED) });
        if transfer.is_none() {
            self.end_call(key, state);
            return None;
        }
        Some(self.track(terms, operation, state))
    }

    /// The message or access that `token` names, unless it has finished.
    pub(super) fn transfer(&mut self, token: u64) -> Option<(RequestId, &mut Request)> {
        let (id, _) = RequestId::from_token(token);
        let request = self.requests.get(id)?;
        matches!(request.state, State::Transfer(_)).then_some((id, request))
    }

    #[inline]
    pub(super) fn finish_transfer(&mut self, id: RequestId, source: usize, bytes: usize) {
        let received = match self.requests.get(id).map(|request| &request.state) {
            Some(State::Transfer(Waiting { kind: Kind::Receive { dtype, .. }, .. })) => {
                Received { source, len: bytes / dtype.size(), bytes }
            }
            _ => Received::NOTHING,
        };
        self.finish(id, Ok(received));
    }

    pub(super) fn handle_lost(&mut self, engine: &Engine, token: u64, rank: usize) {
        if let Some((id, &mut Request { group: key, operation, .. })) = self.transfer(token) {
            let (group, loss) = (&self.groups[key], engine.loss(key, rank).unwrap_or(Loss::Closed));
            self.finish(id, Err(Box::new(blame::lost(group, operation, rank, group.rank, &loss))));
        }
    }

    pub(super) fn handle_too_long(&mut self, token: u64, rank: usize, length: usize) {
        if let Some((id, Request { state: State::Transfer(waiting), .. })) = self.transfer(token)
            && let Kind::Receive { capacity, .. } = waiting.kind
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
