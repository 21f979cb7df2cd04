//! Serves a peer's puts and gets, and lands the replies to ours. It trusts no range that it is given.

use super::Engine;
use super::access::{Accesses, Purpose};
use super::carry::{BATCH, COPIED, REPLY_BODY};
use super::frame::Frame;
use super::inbound::Read;
use super::outbound::MAX_UNANSWERED;
use super::peer::{Peer, Stream};
use crate::wire::Malformed;
use crate::{Loss, Part, SignalAdd, Sink, UnboundBuffer};

/// What is left to write of the reply to a get.
pub(super) struct Reply {
    pub window: u64,
    pub rest: UnboundBuffer,
    pub may_be_lent: bool,
}

/// What is left to read of a frame's payload.
#[derive(Clone, Copy, Default)]
pub(super) struct Landing {
    left: usize,
    cargo: Cargo,
}

#[derive(Clone, Copy, Default)]
enum Cargo {
    /// A put that has been checked against its window.
    Put(Incoming),
    /// A put to a part that is freed.
    #[default]
    Refused,
    /// Part of the reply to the oldest question.
    Reply,
}

#[derive(Clone, Copy)]
pub(super) struct Incoming {
    pub window: u64,
    pub offset: usize,
    pub serial: u64,
    pub bump: SignalAdd,
}

impl Engine {
    /// Our part, if `peer` may use this range of it. `None` if it is freed, which `peer` is told.
    fn admit_access(
        &mut self,
        peer: usize,
        window: u64,
        offset: usize,
        len: usize,
    ) -> Result<Option<&Part>, Malformed> {
        if !self.windows.contains_key(&window) {
            self.peers[peer].tell(Frame::Freed { window, landed: 0 });
            return Ok(None);
        }
        self.dealings(window, peer).ok_or(Malformed("it used a window of another group"))?;
        let part = self.windows[&window].parts.own();
        if !part.extent().holds(offset, len) {
            return Err(Malformed("it reached outside a window"));
        }
        Ok(Some(part))
    }

    pub(super) fn handle_put(
        &mut self,
        peer: usize,
        put: Incoming,
        len: usize,
    ) -> Result<(), Loss> {
        let part = self.admit_access(peer, put.window, put.offset, len)?;
        if part.is_some_and(|part| put.bump.amount != 0 && put.bump.signal >= part.extent().signals)
        {
            return Err(Malformed("it raised a signal that does not exist").into());
        }
        let cargo = if part.is_some() { Cargo::Put(put) } else { Cargo::Refused };
        self.begin_landing(peer, Landing { left: len, cargo })
    }

    pub(super) fn handle_get(
        &mut self,
        index: usize,
        window: u64,
        offset: usize,
        len: usize,
    ) -> Result<(), Malformed> {
        let Some(part) = self.admit_access(index, window, offset, len)? else { return Ok(()) };
        let (rest, may_be_lent) = (part.range(offset, len), part.may_be_lent());
        let peer = &mut self.peers[index];
        let waiting = peer.accesses().replies.len();
        if waiting == 0 && len <= COPIED && peer.backlog.len() < BATCH {
            peer.tell_with(Frame::Reply { window, len }, rest.bytes());
        } else if waiting < MAX_UNANSWERED {
            peer.accesses().replies.push_back(Reply { window, rest, may_be_lent });
        } else {
            return Err(Malformed("it made too many gets at once"));
        }
        Ok(())
    }

    pub(super) fn handle_reply(
        &mut self,
        peer: usize,
        window: u64,
        len: usize,
    ) -> Result<(), Loss> {
        let asked = self.peers[peer].accesses().questions.front();
        if !asked.is_some_and(|asked| asked.window == window && len <= asked.len - asked.filled) {
            return Err(Malformed("a reply does not fit its get").into());
        }
        self.begin_landing(peer, Landing { left: len, cargo: Cargo::Reply })
    }

    fn begin_landing(&mut self, peer: usize, landing: Landing) -> Result<(), Loss> {
        self.peers[peer].accesses().landing = landing;
        self.read_landing(peer).map(drop)
    }

    /// Reads more of a put or a reply, and acts on it once it is whole.
    pub(super) fn read_landing(&mut self, index: usize) -> Result<Read, Loss> {
        let Peer { accesses, streams, traffic, .. } = &mut self.peers[index];
        let Accesses { landing, questions, .. } = &mut **accesses.get_or_insert_default();
        let (Stream { inbox, link, .. }, left) = (&mut streams[0], landing.left);
        let mut land = |destination: Option<(Sink, usize)>| match destination {
            _ if left == 0 => Ok(0),
            Some((mut sink, offset)) => inbox.land(link.as_mut(), &mut sink, offset, left),
            None => inbox.divert(link.as_mut(), left, |_| ()),
        };
        let (len, is_answered) = match (&mut landing.cargo, questions.front_mut()) {
            (Cargo::Put(put), _) => {
                let range = self.windows[&put.window].parts.own().range(put.offset, left);
                let len = land(Some((Sink::copy(range), 0)))?;
                put.offset += len;
                (len, false)
            }
            (Cargo::Reply, Some(question)) => {
                let len = land(match question.purpose {
                    Purpose::Get(_, sink) => Some((sink, question.filled)),
                    _ => None,
                })?;
                question.filled += len;
                (len, question.filled == question.len)
            }
            _ => (land(None)?, false),
        };
        landing.left -= len;
        traffic.received += len as u64;
        inbox.await_landing(len < left);
        if len < left {
            return Ok(if len == 0 { Read::Dry } else { Read::Progress });
        } else if is_answered {
            self.handle_answer(index);
        } else if let Cargo::Put(put) = landing.cargo {
            self.handle_landed(index, put);
        }
        Ok(Read::Progress)
    }

    fn handle_landed(&mut self, peer: usize, Incoming { window, serial, bump, .. }: Incoming) {
        if let Some(dealings) = self.dealings(window, peer) {
            dealings.landed = dealings.landed.max(serial);
        }
        if self.windows[&window].parts.own().bump(bump) {
            self.review_watches();
        }
    }
}

impl Peer {
    /// Lets go of a window's memory.
    pub fn drop_replies(&mut self, window: u64) {
        let accesses = self.accesses();
        accesses.replies.retain(|reply| reply.window != window);
        if matches!(accesses.landing.cargo, Cargo::Put(put) if put.window == window) {
            accesses.landing.cargo = Cargo::Refused;
        }
        self.let_go_of(REPLY_BODY);
    }
}
