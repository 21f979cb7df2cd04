//! Reads frames from a stream, and lands their bytes where they belong.

use std::io;
use std::mem::take;

use super::arrival::Trust;
use super::frame::{Frame, HEADER_LEN};
use super::receive::Posted;
use super::serve::Incoming;
use super::signal::Signal;
use super::{Engine, Envelope};
use crate::link::Link;
use crate::wire::{Malformed, Wire};
use crate::{Loss, Sink};

/// Where one stream is in its frames.
#[derive(Debug, Default)]
pub(super) struct Inbox {
    expecting: Expecting,
    /// The start of a header, a signal or an element that a read cut short.
    partial: Vec<u8>,
}

#[derive(Debug, Clone, Copy, Default)]
enum Expecting {
    #[default]
    Header,
    /// A receive for this message, whose bytes are left in the link meanwhile to save a copy.
    Receive {
        envelope: Envelope,
        len: usize,
        lent: bool,
    },
    /// The rest of a message or a chunk.
    Payload {
        id: u64,
        attempt: u64,
        offset: usize,
        left: usize,
    },
    Signal {
        group: u64,
        len: usize,
    },
    /// The rest of a put or a reply.
    Landing,
}

/// How one step of reading ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Read {
    Progress,
    /// The link has nothing now.
    Dry,
    /// The next message has no receive yet.
    Unmatched,
}

/// What to do with a message that has no receive yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Early {
    Leave,
    Hold,
}

impl Inbox {
    /// Whether the link's next byte is the first of a frame.
    #[inline]
    pub fn is_idle(&self) -> bool {
        matches!(self.expecting, Expecting::Header) && self.partial.is_empty()
    }

    /// Leaves a message whose header has been read in the link.
    pub fn await_receive(&mut self, envelope: Envelope, len: usize, lent: bool) {
        self.expecting = Expecting::Receive { envelope, len, lent };
    }

    /// Says whether the next bytes still belong to a put or a reply.
    pub fn await_landing(&mut self, has_more: bool) {
        self.expecting = if has_more { Expecting::Landing } else { Expecting::Header };
    }

    /// Moves bytes from the link until `partial` has `len`. False if the link ran dry first.
    fn gather(&mut self, link: &mut dyn Link, len: usize) -> io::Result<bool> {
        while self.partial.len() < len {
            let missing = len - self.partial.len();
            let bytes = link.peek(missing)?;
            let taken = bytes.len().min(missing);
            if taken == 0 {
                return Ok(false);
            }
            self.partial.extend_from_slice(&bytes[..taken]);
            link.consume(taken);
        }
        Ok(true)
    }

    #[inline]
    fn read_header(&mut self, link: &mut dyn Link) -> Result<Option<(Frame, u16)>, Loss> {
        if self.partial.is_empty() {
            let bytes = link.peek(HEADER_LEN)?;
            if let Some(header) = bytes.first_chunk() {
                let frame = Frame::decode(header)?;
                link.consume(HEADER_LEN);
                return Ok(Some(frame));
            } else if bytes.is_empty() {
                return Ok(None);
            }
        }
        self.gather(link, HEADER_LEN)?;
        let Some(header) = self.partial.first_chunk() else { return Ok(None) };
        let frame = Frame::decode(header)?;
        self.partial.clear();
        Ok(Some(frame))
    }

    /// Lands up to `left` bytes at `offset` of `sink`, and returns how many.
    pub fn land(
        &mut self,
        link: &mut dyn Link,
        sink: &mut Sink,
        offset: usize,
        left: usize,
    ) -> io::Result<usize> {
        if let Some(into) = sink.verbatim() {
            return link.read(&mut into[offset..offset + left]);
        }
        let unit = sink.unit();
        if self.partial.is_empty() {
            let bytes = link.peek(left)?;
            let whole = bytes.len().min(left) & !(unit - 1);
            if whole > 0 || bytes.is_empty() {
                sink.absorb(offset, &bytes[..whole]);
                link.consume(whole);
                return Ok(whole);
            }
        }
        if !self.gather(link, unit)? {
            return Ok(0);
        }
        sink.absorb(offset, &self.partial);
        self.partial.clear();
        Ok(unit)
    }

    /// Passes up to `left` bytes to `keep`, and returns how many.
    pub fn divert(
        &mut self,
        link: &mut dyn Link,
        left: usize,
        keep: impl FnOnce(&[u8]),
    ) -> io::Result<usize> {
        // Part of an element is left over only where a fold was called off, so nobody wants it.
        if !self.partial.is_empty() {
            return Ok(take(&mut self.partial).len());
        }
        let bytes = link.peek(left)?;
        let len = bytes.len().min(left);
        keep(&bytes[..len]);
        link.consume(len);
        Ok(len)
    }
}

impl Engine {
    /// Takes one step in reading a stream.
    #[inline]
    pub(super) fn read(&mut self, peer: usize, index: usize, early: Early) -> Result<Read, Loss> {
        let stream = &mut self.peers[peer].streams[index];
        match stream.inbox.expecting {
            Expecting::Header => match stream.inbox.read_header(stream.link.as_mut())? {
                None => Ok(Read::Dry),
                Some((Frame::Message { envelope, len, lent }, credit)) if index == 0 => {
                    self.peers[peer].account.deposit(credit);
                    self.handle_message(peer, envelope, len, lent, early)
                }
                Some((frame, credit)) => {
                    self.handle_frame(peer, index, frame, credit).map(|()| Read::Progress)
                }
            },
            Expecting::Receive { envelope, len, lent } => {
                stream.inbox.expecting = Expecting::Header;
                self.handle_message(peer, envelope, len, lent, early)
            }
            Expecting::Payload { id, attempt, offset, left } => {
                self.read_payload(peer, index, id, attempt, offset, left)
            }
            Expecting::Signal { group, len } => {
                if !stream.inbox.gather(stream.link.as_mut(), len)? {
                    return Ok(Read::Dry);
                }
                let signal = Signal::decode(&take(&mut stream.inbox).partial)?;
                self.handle_signal(peer, group, signal)?;
                Ok(Read::Progress)
            }
            Expecting::Landing => self.read_landing(peer),
        }
    }

    #[inline]
    fn handle_message(
        &mut self,
        index: usize,
        envelope: Envelope,
        len: usize,
        lent: bool,
        early: Early,
    ) -> Result<Read, Loss> {
        let posted = self.posted_for(index, &envelope.slot);
        if posted.is_none() && early == Early::Leave {
            self.peers[index].streams[0].inbox.await_receive(envelope, len, lent);
            return Ok(Read::Unmatched);
        }
        let taker = posted.filter(|posted| !lent && self.fits(posted.key, &envelope, len));
        let peer = &mut self.peers[index];
        let (id, stream) = (peer.next_arrival, &mut peer.streams[0]);
        // Nearly every small message is all here and awaited, and needs no record.
        let mut delivered = None;
        if let Some(Posted { key, .. }) = taker {
            if len == 0 {
                delivered = taker;
            } else if len <= AT_ONCE
                && let Some(bytes) = stream.link.peek(len)?.get(..len)
            {
                self.receives[key].sink.absorb(0, bytes);
                stream.link.consume(len);
                delivered = taker;
            }
        }
        peer.next_arrival += 1;
        peer.account.charge(len)?;
        if let Some(Posted { key, rank, .. }) = delivered {
            peer.release(len);
            self.unpost(key);
            self.finish_receive(index, key, rank, len);
        } else {
            stream.inbox.expecting = payload(id, 0, 0, len);
            let trust = if lent && len > 0 { Trust::Lent } else { Trust::Certain };
            self.arrive(index, id, envelope, len, false, trust);
        }
        Ok(Read::Progress)
    }

    fn handle_frame(
        &mut self,
        index: usize,
        stream: usize,
        frame: Frame,
        credit: u16,
    ) -> Result<(), Loss> {
        let peer = &mut self.peers[index];
        if frame == Frame::Credit {
            peer.account.open();
        }
        peer.account.deposit(credit);
        match frame {
            Frame::Chunk { id, attempt, offset, len, lent } => {
                let arrival = peer.arrivals.get_mut(&id);
                // Its message could begin while its bytes are still to come, and take them unchecked.
                if id >= peer.next_arrival
                    || arrival.as_ref().is_some_and(|it| attempt > it.attempt)
                {
                    return Err(Malformed("a chunk came before it was asked for").into());
                }
                if let Some(arrival) = arrival.filter(|arrival| arrival.attempt == attempt) {
                    let unit = arrival.claim.map_or(1, |(key, _)| self.receives[key].sink.unit());
                    if !arrival.offered || offset + len > arrival.len || (offset | len) % unit != 0
                    {
                        return Err(Malformed("a chunk does not fit its message").into());
                    }
                    if lent && arrival.claim.is_some() {
                        arrival.trust = Trust::Lent;
                    }
                }
                peer.streams[stream].inbox.expecting = payload(id, attempt, offset, len);
            }
            Frame::Message { .. } => {
                return Err(Malformed("a message came on an extra stream").into());
            }
            Frame::Offer { envelope, len } => self.handle_offer(index, envelope, len)?,
            Frame::Accept { id, attempt } => self.handle_accept(index, id, attempt),
            Frame::Halt { id } => self.handle_halt(index, id),
            Frame::Read { id, attempt } => self.handle_read(index, id, attempt),
            Frame::Seal { id, attempt } => self.handle_seal(index, id, attempt),
            Frame::Done { id } => self.handle_done(index, id),
            Frame::Withdraw { id } => self.withdraw(index, id),
            Frame::Credit => {}
            Frame::Signal { group, len } => {
                peer.streams[stream].inbox.expecting = Expecting::Signal { group, len }
            }
            Frame::Goodbye => return Err(Loss::Left),
            _ if stream != 0 => return Err(Malformed("an access came on an extra stream").into()),
            Frame::Put { window, offset, len, serial, bump } => {
                self.handle_put(index, Incoming { window, offset, serial, bump }, len)?
            }
            Frame::Get { window, offset, len } => self.handle_get(index, window, offset, len)?,
            Frame::Reply { window, len } => self.handle_reply(index, window, len)?,
            Frame::Freed { window, landed } => self.handle_freed(index, window, landed),
            Frame::Bell => self.review_watches(),
        }
        Ok(())
    }

    fn read_payload(
        &mut self,
        index: usize,
        stream: usize,
        id: u64,
        attempt: u64,
        offset: usize,
        left: usize,
    ) -> Result<Read, Loss> {
        let peer = &mut self.peers[index];
        let stream = &mut peer.streams[stream];
        let (inbox, link) = (&mut stream.inbox, stream.link.as_mut());
        let mut arrival = peer.arrivals.get_mut(&id).filter(|arrival| {
            let wanted = !arrival.offered || arrival.claim.is_some();
            wanted && arrival.attempt == attempt && offset + left <= arrival.len
        });
        let len = match &mut arrival {
            None => inbox.divert(link, left, |_| ())?,
            Some(arrival) => {
                // A cancelled receive must be able to give back what only it has.
                let expendable = arrival.offered || arrival.envelope.slot.is_collective();
                let sink = arrival.claim.map(|(key, _)| &mut self.receives[key].sink);
                match sink
                    .filter(|sink| arrival.held.is_none() && (expendable || sink.is_verbatim()))
                {
                    Some(sink) => inbox.land(link, sink, offset, left)?,
                    None => {
                        let held =
                            arrival.held.get_or_insert_with(|| self.spares.take(arrival.len));
                        inbox.divert(link, left, |bytes| held.extend_from_slice(bytes))?
                    }
                }
            }
        };
        if len == 0 {
            return Ok(Read::Dry);
        }
        inbox.expecting = payload(id, attempt, offset + len, left - len);
        if let Some(arrival) = arrival {
            arrival.filled += len;
            self.review_arrival(index, id);
        }
        Ok(Read::Progress)
    }
}

/// A longer message is better read straight to its place than peeked at.
pub(super) const AT_ONCE: usize = 16 << 10;

fn payload(id: u64, attempt: u64, offset: usize, left: usize) -> Expecting {
    if left == 0 { Expecting::Header } else { Expecting::Payload { id, attempt, offset, left } }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::engine::{Label, Slot};
    use crate::{EndpointId, EndpointInfo, link};

    #[test]
    fn a_chunk_may_not_come_before_it_is_asked_for() {
        let info = |id| Arc::new(EndpointInfo::new(EndpointId(id), String::new(), Vec::new()));
        let slot = Slot { group: 1, sequence: 1, tag: 0, segment: 0 };
        let offer = Frame::Offer { envelope: Envelope { slot, label: Label(0, 0) }, len: 8 };
        for (id, attempt) in [(0, 1), (1, 0)] {
            let mut engine = Engine::new(info(1));
            let peer = engine.meet(&info(2));
            // This link reads back what is written to it.
            let stream = engine.attach(EndpointId(2), link::local()).unwrap();
            let chunk = Frame::Chunk { id, attempt, offset: 7, len: 1, lent: false };
            engine.link(stream).unwrap().write(&offer.encode(0), &chunk.encode(0)).unwrap();
            engine.sweep();
            let expected = Malformed("a chunk came before it was asked for").into();
            assert_eq!(engine.peers[peer].loss(), Some(&expected));
        }
    }
}
