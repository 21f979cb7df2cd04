//! Serves one peer's puts and gets.

use std::collections::VecDeque;

use super::MAX_PENDING_GETS;
use super::region::Region;
use crate::RawBytes;
use crate::frame::{Frame, SignalAdd};
use crate::message::zero_copy::ZeroCopy;
use crate::outputs::{Action, Outputs};
use crate::payload::{Body, BodyOwner, Destination, MAX_CHUNK, MAX_COPIED, Outbound};
use crate::wire::Malformed;

/// One frame of a peer's put.
#[derive(Debug, Clone, Copy)]
pub(crate) struct IncomingPut {
    pub window: u64,
    pub offset: usize,
    pub serial: u64,
    pub add: SignalAdd,
}

/// The payload that is being read.
enum IncomingPayload {
    /// A put, and the part of the region that it has yet to fill.
    Put(IncomingPut, RawBytes),
    /// A put to a region that is freed.
    Refused,
}

/// What is left to write of the reply to a get.
struct Reply {
    window: u64,
    rest: RawBytes,
    allows_zero_copy: bool,
}

pub(super) struct Target {
    peer: usize,
    incoming: Option<IncomingPayload>,
    replies: VecDeque<Reply>,
}

impl Target {
    pub fn new(peer: usize) -> Self {
        Self { peer, incoming: None, replies: VecDeque::new() }
    }

    /// `region` holds the put's range, and is absent if it is freed.
    pub fn handle_put(
        &mut self,
        put: IncomingPut,
        len: usize,
        region: Option<&Region>,
    ) -> Result<(), Malformed> {
        if region.is_some_and(|it| put.add.amount != 0 && put.add.signal >= it.extent().signals) {
            return Err(Malformed("it raised a signal that does not exist"));
        }
        let payload = region.map(|region| IncomingPayload::Put(put, region.range(put.offset, len)));
        self.incoming = Some(payload.unwrap_or(IncomingPayload::Refused));
        Ok(())
    }

    pub fn is_receiving(&self) -> bool {
        self.incoming.is_some()
    }

    pub fn destination(&self) -> Option<Destination<'static>> {
        self.incoming.as_ref().map(|payload| match *payload {
            IncomingPayload::Put(_, rest) => Destination::Window(rest),
            IncomingPayload::Refused => Destination::Discard,
        })
    }

    /// Gives the put once its frame has landed.
    pub fn handle_payload(&mut self, len: usize, is_last: bool) -> Option<IncomingPut> {
        if let Some(IncomingPayload::Put(_, rest)) = &mut self.incoming {
            rest.split_off_front(len);
        }
        let IncomingPayload::Put(put, _) = self.incoming.take_if(|_| is_last)? else { return None };
        Some(put)
    }

    /// `region` holds the range. With `may_copy`, a small reply that is next is given back.
    pub fn handle_get(
        &mut self,
        window: u64,
        region: &Region,
        (offset, len): (usize, usize),
        may_copy: bool,
    ) -> Result<Option<(Frame, Body)>, Malformed> {
        let rest = region.range(offset, len);
        if may_copy && len <= MAX_COPIED && self.replies.is_empty() {
            return Ok(Some((Frame::Reply { window, len }, Body::Window(rest))));
        } else if self.replies.len() == MAX_PENDING_GETS {
            return Err(Malformed("it made too many gets at once"));
        }
        self.replies.push_back(Reply { window, rest, allows_zero_copy: region.allows_zero_copy() });
        Ok(None)
    }

    pub fn has_output(&self) -> bool {
        !self.replies.is_empty()
    }

    /// A reply needs no `Commit`, since a get may see any write that comes before it has finished.
    pub fn poll_reply(&mut self, zero_copy: ZeroCopy) -> Option<Outbound> {
        let Reply { window, ref mut rest, allows_zero_copy } = *self.replies.front_mut()?;
        let bytes = rest.split_off_front(MAX_CHUNK);
        if rest.len() == 0 {
            self.replies.pop_front();
        }
        let zero_copy = allows_zero_copy && zero_copy.suits(bytes.len());
        let body = if zero_copy { Body::ZeroCopy(bytes) } else { Body::Window(bytes) };
        let frame = Frame::Reply { window, len: bytes.len() };
        Some(Outbound { frame, body, owner: BodyOwner::Window(window) })
    }

    /// Stops using the memory of a window that is being freed.
    pub fn forget(&mut self, window: u64, out: &mut Outputs) {
        self.replies.retain(|reply| reply.window != window);
        if matches!(self.incoming, Some(IncomingPayload::Put(put, _)) if put.window == window) {
            self.incoming = Some(IncomingPayload::Refused);
        }
        out.action(Action::ReleaseBody { peer: self.peer, owner: BodyOwner::Window(window) });
    }
}
