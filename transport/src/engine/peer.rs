//! All that the engine holds for one other endpoint.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::access::Accesses;
use super::arrival::Arrival;
use super::credit::Account;
use super::frame::Frame;
use super::inbound::Inbox;
use super::inquest::Inquest;
use super::outbound::Outbox;
use super::receive::Posted;
use super::send::{Outgoing, Send, Ticket};
use crate::link::{Link, LinkKind};
use crate::{EndpointInfo, Loss};

/// The index of this endpoint among its own peers.
pub(super) const MYSELF: usize = 0;

pub(super) struct Peer {
    pub info: Arc<EndpointInfo>,
    pub state: State,
    /// The first carries every kind of frame, and the others only chunks.
    pub streams: Vec<Stream>,
    /// Which stream gets the next chunk.
    pub next_stream: usize,
    pub account: Account,
    /// A dial of ours has got through to it, and asked for the link.
    pub was_asked: bool,
    pub inquest: Option<Inquest>,
    /// It takes turns on a core with us, so its word that it has read lent bytes is slow to come.
    pub shares_cores: bool,

    /// Encoded frames that go out ahead of the next message.
    pub backlog: Vec<u8>,
    /// How much of the backlog is small puts, which are in no hurry.
    pub batched: usize,
    /// Sends that finish once the backlog, which holds their seals, is out.
    pub sealed: Vec<Ticket>,
    /// Sends that the peer has not heard of.
    pub queue: VecDeque<Send>,
    /// Sends that wait for a word from the peer, by id.
    pub outgoing: BTreeMap<u64, Outgoing>,
    /// The ids of those with chunks left to write.
    pub accepted: VecDeque<u64>,
    pub next_outgoing: u64,

    /// Receives that no message has matched, oldest first.
    pub posted: VecDeque<Posted>,
    /// Messages that are not yet received, by id.
    pub arrivals: BTreeMap<u64, Arrival>,
    /// How many of those have a receive.
    pub claimed: usize,
    pub next_arrival: u64,

    /// Made by the first use of a window.
    pub accesses: Option<Box<Accesses>>,

    /// A message that we reported as sent may still be on its way.
    pub owes_delivery: bool,
    pub said_goodbye: bool,
    /// Set once an extra stream has closed: until when the first may still bring its last frames.
    pub parting: Option<Option<Instant>>,
    pub traffic: Traffic,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum State {
    Idle,
    Dialling,
    /// Its call has been welcomed.
    Answering,
    Linked,
    /// Our dial failed. It may have left over someone else's failure, so a notice gets time to arrive.
    Suspect {
        loss: Loss,
        until: Option<Instant>,
    },
    Lost(Loss),
}

pub(super) struct Stream {
    pub link: Box<dyn Link>,
    pub inbox: Inbox,
    pub outbox: Outbox,
    /// A read may find something. Only sockets need telling: memory is always worth a look.
    pub signalled: bool,
    /// A write failed. What the peer sent is read first.
    pub broken: Option<Loss>,
}

/// What has passed between this endpoint and one peer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Traffic {
    /// The link's kind, if there has been one.
    pub link: Option<LinkKind>,
    /// Bytes of messages written.
    pub sent: u64,
    /// Bytes of messages received.
    pub received: u64,
    /// Time spent idle while expecting something of it.
    pub waited: Duration,
}

impl Peer {
    pub fn new(info: Arc<EndpointInfo>) -> Self {
        Self {
            info,
            state: State::Idle,
            streams: Vec::new(),
            next_stream: 0,
            account: Account::default(),
            was_asked: false,
            inquest: None,
            shares_cores: false,
            backlog: Vec::new(),
            batched: 0,
            sealed: Vec::new(),
            queue: VecDeque::new(),
            outgoing: BTreeMap::new(),
            accepted: VecDeque::new(),
            next_outgoing: 0,
            posted: VecDeque::new(),
            arrivals: BTreeMap::new(),
            claimed: 0,
            next_arrival: 0,
            accesses: None,
            owes_delivery: false,
            said_goodbye: false,
            parting: None,
            traffic: Traffic::default(),
        }
    }

    #[inline]
    pub fn loss(&self) -> Option<&Loss> {
        if let State::Lost(loss) = &self.state { Some(loss) } else { None }
    }

    /// Queues a frame that has no payload, or whose payload the caller appends.
    pub fn tell(&mut self, frame: Frame) -> bool {
        let open = self.loss().is_none() && !self.said_goodbye;
        if open {
            self.backlog.extend_from_slice(&frame.encode(self.account.repay()));
        }
        open
    }

    /// Frees the credit of a message that has left our hands.
    #[inline]
    pub fn release(&mut self, len: usize) {
        if self.account.release(len) {
            self.tell(Frame::Credit);
        }
    }

    /// Whether some transfer waits for a frame from this peer.
    #[inline]
    pub fn is_awaited(&self) -> bool {
        !self.posted.is_empty()
            || self.claimed > 0
            || !self.outgoing.is_empty()
            || !self.queue.is_empty() && !self.account.is_open()
            || self.accesses.as_deref().is_some_and(Accesses::is_awaited)
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        !self.backlog.is_empty()
            || !self.queue.is_empty()
            || !self.accepted.is_empty()
            || self.streams.iter().any(|stream| stream.outbox.is_busy())
            || self.accesses.as_deref().is_some_and(Accesses::has_output)
    }
}

impl Stream {
    pub fn new(link: Box<dyn Link>) -> Self {
        Self {
            link,
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            signalled: true,
            broken: None,
        }
    }

    pub fn is_in_memory(&self) -> bool {
        matches!(self.link.kind(), LinkKind::Local | LinkKind::SharedMemory)
    }
}
