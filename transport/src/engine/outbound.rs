//! Turns a peer's queued work into frames, and writes them.

use std::io;

use super::frame::{Frame, HEADER_LEN, MAX_PAYLOAD};
use super::peer::Peer;
use super::send::{Outgoing, Send, Ticket};
use super::{Engine, Owner};
use crate::UnboundBuffer;
use crate::link::Link;

/// The most sends that one peer may leave unanswered. Later ones wait their turn.
pub(super) const MAX_UNANSWERED: usize = 16_384;
/// With several streams, a longer message is offered, so that its chunks can spread over them.
const MAX_UNSTRIPED: usize = 64 << 10;
const MIN_CHUNK: usize = 16 << 10;
pub(super) const MAX_CHUNK: usize = 512 << 10;

/// The frames that one stream is writing.
pub(super) struct Outbox {
    /// Whole frames, and then the header of `body`.
    head: Vec<u8>,
    /// How much of `head` is written.
    written: usize,
    /// The part of a caller's buffer that is not.
    body: UnboundBuffer,
    /// Whose bytes those are.
    id: u64,
    lent: bool,
    /// The sends that finish when all of this has left the process.
    finishing: Vec<Ticket>,
    /// The send that `body` finishes, if it needs no answer.
    own: Option<Ticket>,
}

impl Default for Outbox {
    fn default() -> Self {
        let body = UnboundBuffer::EMPTY;
        Self {
            head: Vec::new(),
            written: 0,
            body,
            id: 0,
            lent: false,
            finishing: Vec::new(),
            own: None,
        }
    }
}

impl Outbox {
    #[inline]
    pub fn is_busy(&self) -> bool {
        !self.head.is_empty()
    }

    /// Whether another frame may be loaded, with fewer than `limit` bytes ahead of it.
    pub fn has_room(&self, limit: usize) -> bool {
        self.body.len() == 0 && self.own.is_none() && self.head.len() < limit
    }

    pub fn load(&mut self, header: &[u8; HEADER_LEN], id: u64, body: UnboundBuffer, lent: bool) {
        self.head.extend_from_slice(header);
        (self.id, self.body, self.lent) = (id, body, lent);
    }

    #[inline]
    fn advance(&mut self, len: usize) {
        let of_head = len.min(self.head.len() - self.written);
        self.written += of_head;
        self.body = self.body.part(len - of_head, self.body.len() - (len - of_head));
    }

    /// Writes what the link takes. Says whether any bytes moved, and whether all have.
    fn write(&mut self, link: &mut dyn Link) -> io::Result<(bool, bool)> {
        let mut moved = false;
        while self.written < self.head.len() || self.body.len() > 0 {
            let (head, body) = (&self.head[self.written..], self.body.bytes());
            let len = if self.lent { link.lend(head, body) } else { link.write(head, body) }?;
            if len == 0 {
                return Ok((moved, false));
            }
            self.advance(len);
            moved = true;
        }
        Ok((moved, link.flush()?))
    }

    /// Finishes a half-written frame of message `id` from a copy.
    pub fn let_go_of(&mut self, id: u64) {
        if self.id == id {
            self.head.extend_from_slice(self.body.bytes());
            (self.body, self.lent) = (UnboundBuffer::EMPTY, false);
        }
    }

    pub fn retract(&mut self, unwanted: &impl Fn(&Owner) -> bool) -> Vec<Ticket> {
        let mut tickets: Vec<_> =
            self.finishing.extract_if(.., |ticket| unwanted(&ticket.owner)).collect();
        if let Some(ticket) = self.own.take_if(|ticket| unwanted(&ticket.owner)) {
            self.let_go_of(self.id);
            tickets.push(ticket);
        }
        tickets
    }
}

impl Peer {
    /// Whether a message of `len` bytes may go unasked, and if so pays for it.
    #[inline]
    fn prepay(&mut self, len: usize) -> bool {
        len <= if self.streams.len() == 1 { MAX_PAYLOAD } else { MAX_UNSTRIPED }
            && self.account.try_spend(len)
    }

    /// Numbers a message that goes unasked, and makes its header.
    #[inline(always)]
    fn stamp(&mut self, send: &Send, lent: bool) -> (u64, [u8; HEADER_LEN]) {
        let (envelope, len) = (send.envelope, send.source.len());
        self.traffic.sent += len as u64;
        self.owes_delivery = true;
        self.next_outgoing += 1;
        (
            self.next_outgoing - 1,
            Frame::Message { envelope, len, lent }.encode(self.account.repay()),
        )
    }

    /// Fills the first stream's idle outbox: the backlog, offers, and at most one message.
    fn load_frames(&mut self) {
        let outbox = &mut self.streams[0].outbox;
        outbox.head.append(&mut self.backlog);
        self.batched = 0;
        outbox.finishing.append(&mut self.sealed);
        while self.account.is_open()
            && self.outgoing.len() < MAX_UNANSWERED
            && let Some(send) = self.queue.pop_front()
        {
            let Send { ticket, envelope, source } = send;
            let outgoing = |offered| Outgoing { ticket, source, attempt: 0, offset: 0, offered };
            if self.prepay(source.len()) {
                let lent = !self.shares_cores && self.streams[0].link.lends(source.len());
                let (id, header) = self.stamp(&send, lent);
                self.streams[0].outbox.load(&header, id, source, lent);
                if lent {
                    self.outgoing.insert(id, outgoing(false));
                } else {
                    self.streams[0].outbox.own = Some(ticket);
                }
                return;
            }
            let header = Frame::Offer { envelope, len: source.len() }.encode(self.account.repay());
            self.streams[0].outbox.head.extend_from_slice(&header);
            self.outgoing.insert(self.next_outgoing, outgoing(true));
            self.next_outgoing += 1;
        }
    }

    /// Gives a stream the next chunk of the oldest accepted message, if it has no body yet.
    fn load_chunk(&mut self, index: usize) {
        let streams = self.streams.len();
        let stream = &mut self.streams[index];
        if stream.outbox.body.len() == 0
            && stream.outbox.own.is_none()
            && let Some(&id) = self.accepted.front()
            && let Some(Outgoing { source, attempt, offset, .. }) = self.outgoing.get_mut(&id)
        {
            let share =
                source.len().div_ceil(streams).next_multiple_of(64).clamp(MIN_CHUNK, MAX_CHUNK);
            let len = share.min(source.len() - *offset);
            let lent = !self.shares_cores && stream.link.lends(len);
            // Credit stays on the first stream, where it cannot overtake the opening grant.
            let header =
                Frame::Chunk { id, attempt: *attempt, offset: *offset, len, lent }.encode(0);
            stream.outbox.load(&header, id, source.part(*offset, len), lent);
            *offset += len;
            if *offset == source.len() {
                self.accepted.pop_front();
            }
            self.traffic.sent += len as u64;
            self.next_stream = index + 1;
        }
    }
}

impl Engine {
    /// Writes a send at once if nothing is ahead of it, or else queues it. True if it has finished.
    #[inline(always)]
    pub(super) fn submit(&mut self, index: usize, send: Send) -> bool {
        let peer = &mut self.peers[index];
        let len = send.source.len();
        let clear = !peer.has_output()
            && peer
                .streams
                .first()
                .is_some_and(|stream| peer.shares_cores || !stream.link.lends(len));
        if !clear || !peer.prepay(len) {
            peer.queue.push_back(send);
            self.transmit(index);
            return false;
        }
        let (id, header) = peer.stamp(&send, false);
        let stream = &mut peer.streams[0];
        // An error comes again when the rest is written, and is dealt with there.
        let written = stream.link.write(&header, send.source.bytes()).unwrap_or(0);
        if written == HEADER_LEN + len && matches!(stream.link.flush(), Ok(true)) {
            return true;
        }
        stream.outbox.load(&header, id, send.source, false);
        stream.outbox.advance(written);
        stream.outbox.own = Some(send.ticket);
        false
    }

    /// Gives each of a peer's streams one turn to write. True if any got anywhere.
    pub(super) fn transmit(&mut self, peer: usize) -> bool {
        let peer = &mut self.peers[peer];
        let (streams, first) = (peer.streams.len(), peer.next_stream);
        let mut progressed = false;
        for index in
            (first..first + streams).map(|turn| if turn < streams { turn } else { turn - streams })
        {
            if !peer.streams[index].outbox.is_busy() {
                if index == 0 {
                    peer.load_frames();
                    peer.load_accesses(&mut self.events);
                }
                peer.load_chunk(index);
            }
            let stream = &mut peer.streams[index];
            if !stream.outbox.is_busy() || stream.broken.is_some() {
                continue;
            }
            match stream.outbox.write(stream.link.as_mut()) {
                Ok((moved, false)) => progressed |= moved,
                Ok((_, true)) => {
                    let outbox = &mut stream.outbox;
                    self.events.extend(
                        outbox
                            .finishing
                            .drain(..)
                            .chain(outbox.own.take())
                            .map(|sent| sent.finished()),
                    );
                    outbox.head.clear();
                    (outbox.written, outbox.lent, progressed) = (0, false, true);
                }
                Err(error) => {
                    (stream.broken, stream.signalled, progressed) = (Some(error.into()), true, true)
                }
            }
        }
        progressed
    }
}
