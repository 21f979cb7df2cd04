//! Tagged messages between two ranks.

use allfold_transport::engine::{
    Engine, Envelope, Label, MAX_MESSAGE, Mode, Owner, Purpose, Slot, Transfer, Wanted,
};
use allfold_transport::{GrowingBuffer, Loss};

use super::Executor;
use crate::error::out_of_range;
use crate::execute::blame;
use crate::execute::call::{CallOptions, Outgoing, Target, unbound};
use crate::execute::filter::Filter;
use crate::execute::id::RequestId;
use crate::execute::memory::copying_sink;
use crate::execute::reporter::Note;
use crate::execute::request::{Kind, Peers, Received, Request, State, Waiting};
use crate::execute::subject::PointToPoint;
use crate::{DType, Error, Operation, Tensor};

impl Executor {
    pub(super) fn begin_send(
        &mut self,
        engine: &mut Engine,
        options: CallOptions,
        Outgoing { tensor, to, tag, is_synchronous }: Outgoing<'static>,
    ) -> Option<RequestId> {
        let (key, operation) = (options.key, Operation::named("send"));
        self.reporter
            .note(key, Note::PointToPoint(PointToPoint::new(operation.name, &[to], Some(tag))));
        let checked = self.check_message(engine, options, operation, (tensor, &[to]));
        if let Err(error) = checked.and_then(|()| self.groups.begin_send(key)) {
            return Some(self.refuse(options, operation, error));
        }
        let purpose = match tensor.byte_len() {
            _ if is_synchronous => Purpose::Synchronous,
            // A shorter message may fit in the link, and its send then need not wait for the receiver.
            len if len > 256 << 10 => Purpose::Copy,
            _ => Purpose::Any,
        };
        let (owner, envelope) = self.address(options, Some(tag));
        // SAFETY: the promise of `begin_call`.
        let transfer = engine.send(owner, to, envelope, unsafe { unbound(tensor) }, purpose);
        let (kind, peers) = (Kind::Send, Peers::One([to]));
        let state = State::Transfer(Waiting {
            kind,
            peers,
            tag: Some(tag),
            transfer: transfer.unwrap_or(Transfer::ENDED),
        });
        if transfer.is_none() {
            self.end_call(key, state);
            return None;
        }
        Some(self.track(options, operation, state))
    }

    pub(super) fn begin_receive(
        &mut self,
        engine: &mut Engine,
        options: CallOptions,
        Filter { sources, tag, fails_on_loss, truncates }: Filter,
        target: Target<'static>,
    ) -> RequestId {
        let (operation, none) =
            (Operation::named(target.name()), Tensor::from_bytes(&[], DType::U8));
        let (tensor, mode) = match target {
            Target::Tensor(tensor) if truncates => (tensor.into(), Mode::Truncate),
            Target::Tensor(tensor) => (tensor.into(), Mode::Receive),
            // SAFETY: the promise of `begin_call`.
            Target::Bytes(bytes) => (none, Mode::Grow(unsafe { GrowingBuffer::new(bytes) })),
            Target::Probe => (none, Mode::Probe),
            Target::Claim(claim) => (none, Mode::Claim(claim)),
            Target::Claimed(tensor, claim) => (tensor.into(), Mode::Claimed(claim)),
        };
        let peers =
            sources.unwrap_or_else(|| Peers::Any((0..self.groups[options.key].size()).collect()));
        let call = PointToPoint::new(operation.name, peers.ranks(), tag);
        self.reporter.note(options.key, Note::PointToPoint(call));
        if let Err(error) = self.check_message(engine, options, operation, (tensor, peers.ranks()))
        {
            return self.refuse(options, operation, error);
        }
        let (dtype, capacity) = (tensor.dtype(), tensor.byte_len());
        // SAFETY: the promise of `begin_call`. The tensor came from an exclusive borrow.
        let sink = copying_sink(unsafe { unbound(tensor) }, dtype);
        let ((owner, envelope), wanted) =
            (self.address(options, tag), Wanted { mode, fails_on_loss });
        let transfer = engine.receive(owner, peers.ranks(), envelope, (sink, wanted));
        let kind = Kind::Receive { dtype, capacity };
        self.track(options, operation, State::Transfer(Waiting { kind, peers, tag, transfer }))
    }

    #[inline(always)]
    fn check_message(
        &self,
        engine: &Engine,
        CallOptions { key, .. }: CallOptions,
        operation: Operation,
        (tensor, ranks): (Tensor<'_>, &[usize]),
    ) -> Result<(), Error> {
        check(tensor, ranks, self.groups[key].size())
            .map_err(|reason| Error::Refused { operation, reason })?;
        self.failure(engine, key, operation).map_or(Ok(()), Err)
    }

    /// For the transfer of the next request.
    #[inline]
    fn address(&self, CallOptions { key, .. }: CallOptions, tag: Option<u32>) -> (Owner, Envelope) {
        let owner = Owner { token: self.requests.next_id().token(0), group: key };
        (owner, Envelope { slot: Slot::tagged(self.groups[key].id, tag), label: Label::default() })
    }

    /// The message or access that `token` names, unless it has finished.
    pub(super) fn transfer(&mut self, token: u64) -> Option<(RequestId, &mut Request)> {
        let (id, _) = RequestId::from_token(token);
        let request = self.requests.get(id)?;
        matches!(request.state, State::Transfer(_)).then_some((id, request))
    }

    #[inline]
    pub(super) fn handle_received(
        &mut self,
        token: u64,
        (source, tag): (usize, u32),
        bytes: usize,
    ) {
        if let Some((id, Request { state: State::Transfer(waiting), .. })) = self.transfer(token)
            && let Kind::Receive { dtype, .. } = waiting.kind
        {
            self.finish(id, Ok(Received { source, tag, len: bytes / dtype.size(), bytes }));
        }
    }

    pub(super) fn handle_gone(&mut self, token: u64) {
        if let Some((id, &mut Request { operation, .. })) = self.transfer(token) {
            let reason = "the group does not have the claimed message: it has been received, its \
                          send was cancelled, or it was claimed in another group";
            self.finish(id, Err(Box::new(Error::Refused { operation, reason: reason.into() })));
        }
    }

    pub(super) fn handle_lost(&mut self, engine: &Engine, token: u64, rank: usize) {
        if let Some((id, &mut Request { group: key, operation, .. })) = self.transfer(token) {
            let (group, loss) = (&self.groups[key], engine.loss(key, rank).unwrap_or(Loss::Closed));
            self.finish(id, Err(Box::new(blame::lost(group, operation, rank, group.rank, &loss))));
        }
    }

    pub(super) fn handle_too_long(&mut self, token: u64, (rank, tag): (usize, u32), length: usize) {
        if let Some((id, Request { state: State::Transfer(waiting), .. })) = self.transfer(token)
            && let Kind::Receive { capacity, .. } = waiting.kind
        {
            self.finish(id, Err(Box::new(Error::TooLong { rank, tag, length, capacity })));
        }
    }
}

fn check(tensor: Tensor<'_>, ranks: &[usize], size: usize) -> Result<(), String> {
    tensor.check()?;
    match ranks.last() {
        None => Err("there is no rank to receive from".into()),
        Some(rank) if *rank >= size => Err(out_of_range("rank", *rank, size)),
        Some(_) if tensor.byte_len() as u64 > MAX_MESSAGE => {
            Err(format!("{} bytes are over a message's limit of {MAX_MESSAGE}", tensor.byte_len()))
        }
        Some(_) => Ok(()),
    }
}
