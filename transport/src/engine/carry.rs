//! Turns a peer's queued accesses and replies into frames.

use std::collections::VecDeque;

use super::Event;
use super::access::{Access, Accesses, Purpose, Put, Question, Stage};
use super::frame::Frame;
use super::outbound::{MAX_CHUNK, MAX_UNANSWERED, Outbox};
use super::peer::{Peer, Stream};
use crate::link::Link;
use crate::{SignalAdd, UnboundBuffer};

/// Up to this size, a body is copied, so that it can share a write with others.
pub(super) const COPIED: usize = 4 << 10;
/// How many bytes of small frames are worth one write.
pub(super) const BATCH: usize = 64 << 10;
/// Whose bytes an outbox holds. No message has these ids.
pub(super) const PUT_BODY: u64 = u64::MAX;
pub(super) const REPLY_BODY: u64 = u64::MAX - 1;

/// The first stream, while its outbox is being filled.
struct Carrier<'a> {
    outbox: &'a mut Outbox,
    link: &'a dyn Link,
    sent: &'a mut u64,
}

impl Carrier<'_> {
    fn carry(&mut self, frame: Frame, whose: u64, body: UnboundBuffer, lent: bool) {
        self.outbox.load(&frame.encode(0), whose, body, lent);
        if body.len() <= COPIED && !lent {
            self.outbox.let_go_of(whose);
        }
        *self.sent += body.len() as u64;
    }

    fn ask(&mut self, question: Question, questions: &mut VecDeque<Question>) {
        let Question { window, offset, len, .. } = question;
        self.carry(Frame::Get { window, offset, len }, PUT_BODY, UnboundBuffer::EMPTY, false);
        questions.push_back(question);
    }

    /// Loads the next frame of a put.
    fn put(&mut self, put: &mut Put) {
        let (window, offset, body) = (put.window, put.offset, next_chunk(&mut put.rest));
        let (len, lent) = (body.len(), self.link.lends(body.len()));
        put.offset += len;
        if lent {
            put.stage = Stage::Lent;
        } else if put.stage == Stage::Writing && put.rest.len() == 0 {
            put.stage = Stage::Leaving;
        }
        let (serial, bump) =
            if put.stage == Stage::Leaving { (put.serial, put.bump) } else { (0, SignalAdd::NONE) };
        self.carry(Frame::Put { window, offset, len, serial, bump }, PUT_BODY, body, lent);
    }
}

fn next_chunk(rest: &mut UnboundBuffer) -> UnboundBuffer {
    let chunk = rest.part(0, rest.len().min(MAX_CHUNK));
    *rest = rest.part(chunk.len(), rest.len() - chunk.len());
    chunk
}

impl Accesses {
    pub fn has_output(&self) -> bool {
        self.owes_bell || !self.replies.is_empty() || self.can_advance()
    }

    pub fn is_awaited(&self) -> bool {
        self.watches > 0 || !self.questions.is_empty()
    }

    fn can_advance(&self) -> bool {
        let may_ask = self.questions.len() < MAX_UNANSWERED;
        self.queue.front().is_some_and(|access| match access {
            Access::Put(Put { stage: Stage::AwaitingReceipt, .. }) => false,
            Access::Put(Put { stage: Stage::Lent, rest, .. }) => rest.len() > 0 || may_ask,
            Access::Put(_) => true,
            Access::Ask(_) => may_ask,
        })
    }

    /// Takes the next step with the oldest access. The outbox holds none of its bytes.
    fn advance(&mut self, carrier: &mut Carrier<'_>, events: &mut VecDeque<Event>) {
        match self.queue.front_mut() {
            Some(Access::Put(put)) if put.stage == Stage::Lent && put.rest.len() == 0 => {
                put.stage = Stage::AwaitingReceipt;
                let receipt = Question::empty(put.window, Purpose::Receipt(put.serial));
                carrier.ask(receipt, &mut self.questions);
            }
            Some(Access::Put(put)) if put.stage != Stage::Leaving => carrier.put(put),
            _ => match self.queue.pop_front() {
                Some(Access::Put(put)) => events.push_back(put.ticket.finished()),
                Some(Access::Ask(question)) => carrier.ask(question, &mut self.questions),
                None => {}
            },
        }
    }

    fn reply(&mut self, carrier: &mut Carrier<'_>) {
        let Some(reply) = self.replies.front_mut() else { return };
        let body = next_chunk(&mut reply.rest);
        let lent = reply.may_be_lent && carrier.link.lends(body.len());
        carrier.carry(
            Frame::Reply { window: reply.window, len: body.len() },
            REPLY_BODY,
            body,
            lent,
        );
        if reply.rest.len() == 0 {
            self.replies.pop_front();
        }
    }
}

impl Peer {
    /// Adds to the first stream's outbox, which has just been idle: small frames, and at most one body.
    pub fn load_accesses(&mut self, events: &mut VecDeque<Event>) {
        let Some(accesses) = &mut self.accesses else { return };
        let Stream { link, outbox, .. } = &mut self.streams[0];
        let mut carrier = Carrier { outbox, link: &**link, sent: &mut self.traffic.sent };
        while carrier.outbox.has_room(2 * BATCH) && accesses.has_output() {
            // Taking turns, so that neither direction starves the other.
            accesses.replies_first ^= true;
            if std::mem::take(&mut accesses.owes_bell) {
                carrier.carry(Frame::Bell, PUT_BODY, UnboundBuffer::EMPTY, false);
            } else if accesses.replies_first {
                accesses.reply(&mut carrier);
            } else if accesses.can_advance() {
                accesses.advance(&mut carrier, events);
            }
        }
    }

    /// Queues a frame and a copy of its small payload.
    pub fn tell_with(&mut self, frame: Frame, payload: &[u8]) {
        if self.tell(frame) {
            self.backlog.extend_from_slice(payload);
            self.traffic.sent += payload.len() as u64;
        }
    }

    /// Finishes a half-written frame from a copy.
    pub fn let_go_of(&mut self, whose: u64) {
        if let Some(stream) = self.streams.first_mut() {
            stream.outbox.let_go_of(whose);
        }
    }
}
