//! Puts and gets over a link, at their origin: from their posting to their end.

use std::collections::VecDeque;

use super::carry::{BATCH, COPIED, PUT_BODY};
use super::frame::Frame;
use super::peer::Peer;
use super::send::Ticket;
use super::serve::{Landing, Reply};
use super::{Engine, Event, Owner, Place};
use crate::{SignalAdd, Sink, UnboundBuffer};

/// The one-sided traffic with one peer, in all windows.
#[derive(Default)]
pub(super) struct Accesses {
    /// Ours that are not yet written, in order.
    pub queue: VecDeque<Access>,
    /// Ours that are written, in the order of their replies.
    pub questions: VecDeque<Question>,
    /// The peer's gets that are not yet answered.
    pub replies: VecDeque<Reply>,
    /// Whether a reply goes next, if an access waits too.
    pub replies_first: bool,
    pub landing: Landing,
    pub owes_bell: bool,
    /// How many waits count on this peer.
    pub watches: usize,
}

pub(super) enum Access {
    Put(Put),
    Ask(Question),
}

pub(super) struct Put {
    pub ticket: Ticket,
    pub window: u64,
    pub serial: u64,
    pub bump: SignalAdd,
    /// What has yet to go into frames, and where it belongs.
    pub rest: UnboundBuffer,
    pub offset: usize,
    pub stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Writing,
    /// Some of it was lent, so it must hold still, and may not signal, until it has been read.
    Lent,
    AwaitingReceipt,
    /// Its last frame is in the outbox.
    Leaving,
}

/// A `Get` frame. Its reply also shows that the peer has served every frame before it.
pub(super) struct Question {
    pub window: u64,
    pub offset: usize,
    pub len: usize,
    /// How much of the reply has come.
    pub filled: usize,
    pub purpose: Purpose,
}

pub(super) enum Purpose {
    Get(Ticket, Sink),
    /// A get whose reply is thrown away.
    Cancelled,
    /// Confirms the puts up to this serial number.
    Probe(u64),
    /// Confirms that the lent bytes of this put have been read.
    Receipt(u64),
}

impl Question {
    pub fn empty(window: u64, purpose: Purpose) -> Self {
        Self { window, offset: 0, len: 0, filled: 0, purpose }
    }

    fn ticket(&self) -> Option<Ticket> {
        if let Purpose::Get(ticket, _) = self.purpose { Some(ticket) } else { None }
    }
}

impl Access {
    fn ticket(&self) -> Option<Ticket> {
        match self {
            Self::Put(put) => Some(put.ticket),
            Self::Ask(question) => question.ticket(),
        }
    }
}

fn ticket(owner: Owner, rank: usize, len: usize) -> Ticket {
    Ticket { owner, rank, len, collective: false, is_read: false }
}

impl Engine {
    /// Starts to write `source` at a place, which the caller has checked, and then to add `bump`.
    /// True if it has let go of `source` already, and so gets no event.
    pub fn put(
        &mut self,
        owner: Owner,
        place: Place,
        source: UnboundBuffer,
        bump: SignalAdd,
    ) -> bool {
        let Place { window, rank, offset } = place;
        if !self.approach(owner, window, rank) {
            return false;
        }
        let (index, serial, len) =
            (self.groups[owner.group].members[rank], self.tick(), source.len());
        if let Some(dealings) = self.dealings(window, index) {
            dealings.issued = serial;
        }
        let peer = &mut self.peers[index];
        peer.owes_delivery = true;
        if len > COPIED || peer.backlog.len() >= BATCH || !peer.accesses().queue.is_empty() {
            let (ticket, stage) = (ticket(owner, rank, len), Stage::Writing);
            let put = Put { ticket, window, serial, bump, rest: source, offset, stage };
            peer.accesses().queue.push_back(Access::Put(put));
            self.transmit(index);
            return false;
        }
        let can_wait = bump.amount == 0 && peer.backlog.len() == peer.batched;
        peer.tell_with(Frame::Put { window, offset, len, serial, bump }, source.bytes());
        if can_wait {
            peer.batched = peer.backlog.len();
        }
        true
    }

    /// Starts to fill `sink` from a place, which the caller has checked.
    pub fn get(&mut self, owner: Owner, Place { window, rank, offset }: Place, sink: Sink) {
        if self.approach(owner, window, rank) {
            let (peer, len) = (self.groups[owner.group].members[rank], sink.capacity());
            let purpose = Purpose::Get(ticket(owner, rank, len), sink);
            self.pose(peer, Question { window, offset, len, filled: 0, purpose });
        }
    }

    /// Asks `peer` to confirm our puts in `window`, which have serial numbers up to `serial`.
    pub(super) fn probe(&mut self, peer: usize, window: u64, serial: u64) {
        // Flushes that time out on a stalled peer must not pile up.
        self.peers[peer].accesses().queue.retain(|access| {
            !matches!(access, Access::Ask(Question { window: of, purpose: Purpose::Probe(_), .. }) if *of == window)
        });
        self.pose(peer, Question::empty(window, Purpose::Probe(serial)));
    }

    fn pose(&mut self, peer: usize, question: Question) {
        self.dealings(question.window, peer);
        let accesses = self.peers[peer].accesses();
        accesses.queue.push_back(Access::Ask(question));
        // Behind an unanswered question it waits for the next poll, and may share a write with others.
        if accesses.questions.is_empty() {
            self.transmit(peer);
        }
    }

    /// The oldest question to `peer` has all of its reply.
    pub(super) fn handle_answer(&mut self, peer: usize) {
        let accesses = self.peers[peer].accesses();
        let Some(Question { window, purpose, .. }) = accesses.questions.pop_front() else {
            return;
        };
        let confirmed = match (purpose, accesses.queue.front_mut()) {
            (Purpose::Get(ticket, _), _) => return self.events.push_back(ticket.finished()),
            (Purpose::Probe(serial), _) => serial,
            (Purpose::Receipt(serial), Some(Access::Put(put))) if put.serial == serial => {
                if put.bump.amount != 0 {
                    return put.stage = Stage::Writing;
                }
                self.events.push_back(put.ticket.finished());
                accesses.queue.pop_front();
                serial
            }
            (Purpose::Receipt(_) | Purpose::Cancelled, _) => return,
        };
        if let Some(dealings) = self.dealings(window, peer) {
            dealings.confirmed = dealings.confirmed.max(confirmed);
        }
        self.review_watches();
    }
}

impl Peer {
    pub fn accesses(&mut self) -> &mut Accesses {
        self.accesses.get_or_insert_default()
    }

    /// Takes back the `unwanted` puts and gets, at whatever stage they are.
    pub fn retract_accesses(&mut self, unwanted: &impl Fn(&Owner) -> bool) -> Vec<Ticket> {
        let Some(accesses) = &mut self.accesses else { return Vec::new() };
        let is_unwanted = |ticket: Option<Ticket>| ticket.filter(|ticket| unwanted(&ticket.owner));
        let mut tickets = Vec::new();
        for question in &mut accesses.questions {
            if let Some(ticket) = is_unwanted(question.ticket()) {
                question.purpose = Purpose::Cancelled;
                tickets.push(ticket);
            }
        }
        let queued = self.unqueue(|access| is_unwanted(access.ticket()).is_some());
        tickets.extend(queued.iter().filter_map(Access::ticket));
        tickets
    }

    /// Ends the accesses to a part that has been freed. Puts up to `landed` got there first.
    pub fn end_accesses(&mut self, window: u64, landed: u64, events: &mut VecDeque<Event>) {
        let questions = &mut self.accesses().questions;
        let (asked, others): (VecDeque<_>, _) =
            questions.drain(..).partition(|question| question.window == window);
        *questions = others;
        let queued = self.unqueue(|access| match access {
            Access::Put(put) => put.window == window,
            Access::Ask(question) => question.window == window,
        });
        events.extend(asked.into_iter().map(Access::Ask).chain(queued).filter_map(|access| {
            let ticket @ Ticket { owner, rank, .. } = access.ticket()?;
            Some(match access {
                Access::Put(put) if put.serial <= landed => ticket.finished(),
                _ => Event::Freed { token: owner.token, rank },
            })
        }));
    }

    fn unqueue(&mut self, unwanted: impl Fn(&Access) -> bool) -> VecDeque<Access> {
        // Only the first can have bytes in the outbox.
        if self.accesses().queue.front().is_some_and(&unwanted) {
            self.let_go_of(PUT_BODY);
        }
        let queue = &mut self.accesses().queue;
        let (removed, kept) = queue.drain(..).partition(unwanted);
        *queue = kept;
        removed
    }
}
