//! A link that takes every liberty that the trait allows.

use std::io;
use std::time::Duration;

use allfold_transport::RawBytes;
use allfold_transport::link::{Capabilities, Link, LinkKind};

use super::network::{Event, Network, PEER_TIMEOUT, Piece, Shared};

/// Reads one pipe, and writes its twin.
pub struct End {
    network: Shared,
    kind: LinkKind,
    inbound: usize,
    outbound: usize,
    /// How long the other host may be silent. The two ends of a link do not time out together.
    patience: Duration,
    /// The last peek. Bytes that are not consumed are read afresh by the next.
    window: Vec<u8>,
}

impl End {
    pub fn new(network: &Shared, inbound: usize) -> Self {
        let kind = network.lock().pipes[inbound].kind;
        let patience = PEER_TIMEOUT + network.lock().random.micros(900_000);
        let (network, outbound) = (network.clone(), inbound ^ 1);
        Self { network, kind, inbound, outbound, patience, window: Vec::new() }
    }

    fn take(&mut self, head: &[u8], body: &[u8], zero_copy: bool) -> io::Result<usize> {
        let network = &mut *self.network.lock();
        if self.kind == LinkKind::Tcp && network.pipes[self.inbound].ends <= network.now {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let room = network.link_model.capacity - network.pipes[self.outbound].unread;
        let len = network.stutter((head.len() + body.len()).min(room));
        let (head, body) = (&head[..len.min(head.len())], &body[..len.saturating_sub(head.len())]);
        let place = body.as_ptr() as usize..body.as_ptr_range().end as usize;
        let zero_copy =
            zero_copy && network.caller_buffers.iter().any(|buffer| buffer.contains(&place.start));
        let pipe = &mut network.pipes[self.outbound];
        let pieces = if zero_copy {
            [Piece::Copied(head.to_vec()), Piece::ZeroCopy(place)]
        } else {
            [Piece::Copied([head, body].concat()), Piece::Copied(Vec::new())]
        };
        pipe.held.extend(pieces.into_iter().filter(|piece| !piece.bytes().is_empty()));
        pipe.unread += len;
        pipe.writer_waits |= len == 0 && self.kind == LinkKind::Tcp;
        if len == 0
            || self.kind != LinkKind::Tcp
            || !network.random.one_in(network.link_model.stutter)
        {
            network.push(self.outbound);
        }
        Ok(len)
    }
}

impl Network {
    fn stutter(&mut self, len: usize) -> usize {
        if len > 1 && self.random.one_in(self.link_model.stutter) {
            self.random.within(1..=len)
        } else {
            len
        }
    }

    fn push(&mut self, index: usize) {
        if !self.pipes[index].held.is_empty() {
            let at = self.dispatch(index);
            let pipe = &mut self.pipes[index];
            pipe.sent.extend(pipe.held.drain(..).map(|piece| (at, piece)));
        }
    }
}

impl Link for End {
    fn capabilities(&self) -> Capabilities {
        if self.kind != LinkKind::Tcp {
            return Capabilities::in_memory(self.kind);
        }
        let zero_copy_from = self.network.lock().link_model.zero_copy_from;
        Capabilities { zero_copy_from, ..Capabilities::socket(self.kind) }
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> io::Result<usize> {
        self.take(head, body, false)
    }

    fn write_zero_copy(&mut self, head: &[u8], body: RawBytes) -> io::Result<usize> {
        // SAFETY: the simulation has one thread, so nothing changes the bytes during this call.
        self.take(head, unsafe { std::slice::from_raw_parts(body.as_ptr(), body.len()) }, true)
    }

    fn flush(&mut self) -> io::Result<bool> {
        let network = &mut *self.network.lock();
        if !network.pipes[self.outbound].held.is_empty() && network.random.one_in(2) {
            network.schedule_soon(Event::Room(network.pipes[self.outbound].writer));
            return Ok(false);
        }
        network.push(self.outbound);
        Ok(true)
    }

    fn peek(&mut self, wanted: usize) -> io::Result<&[u8]> {
        let network = &mut *self.network.lock();
        let (now, limit) = (network.now, network.stutter(wanted + 64));
        let pipe = &mut network.pipes[self.inbound];
        self.window.clear();
        let mut offset = pipe.offset;
        for (_, piece) in pipe.sent.iter().take_while(|(at, _)| *at <= now) {
            let bytes = &piece.bytes()[std::mem::take(&mut offset)..];
            self.window.extend_from_slice(&bytes[..bytes.len().min(limit - self.window.len())]);
            if self.window.len() == limit {
                break;
            }
        }
        if self.window.is_empty() && pipe.ends <= now {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        pipe.reader_waits |= self.window.is_empty() && self.kind == LinkKind::Tcp;
        Ok(&self.window)
    }

    fn consume(&mut self, len: usize) {
        assert!(len <= self.window.len(), "consumed more than was peeked");
        let network = &mut *self.network.lock();
        let pipe = &mut network.pipes[self.inbound];
        (pipe.offset, pipe.unread) = (pipe.offset + len, pipe.unread - len);
        while let Some(rest) =
            pipe.sent.front().and_then(|(_, first)| pipe.offset.checked_sub(first.bytes().len()))
        {
            pipe.offset = rest;
            pipe.sent.pop_front();
        }
        if len > 0 && std::mem::take(&mut pipe.writer_waits) {
            let writer = pipe.writer;
            network.schedule_soon(Event::Room(writer));
        }
    }

    fn arm(&mut self, writing: bool) -> bool {
        if self.kind == LinkKind::Tcp {
            return true;
        }
        let Network { now, pipes, link_model, .. } = &mut *self.network.lock();
        pipes[self.inbound].reader_waits = true;
        pipes[self.outbound].writer_waits |= writing;
        let has_bytes = pipes[self.inbound].sent.front().is_some_and(|(at, _)| at <= now);
        !(has_bytes || writing && pipes[self.outbound].unread < link_model.capacity)
    }

    fn check_host(&mut self) -> io::Result<()> {
        let network = self.network.lock();
        let pipe = &network.pipes[self.inbound];
        match network.cut_since(pipe.writer, pipe.reader) {
            Some(since) if since + self.patience <= network.now => {
                Err(io::ErrorKind::TimedOut.into())
            }
            _ => Ok(()),
        }
    }
}

impl Drop for End {
    fn drop(&mut self) {
        let network = &mut *self.network.lock();
        let (mut ends, now) = (network.dispatch(self.outbound), network.now);
        let pipe = &network.pipes[self.outbound];
        if network.cut_since(pipe.writer, pipe.reader).is_some_and(|it| it + PEER_TIMEOUT <= now) {
            // The kernel has given up too. Only a later probe tells the other end.
            network.pipes[self.outbound].sent.retain(|&(at, _)| at <= now);
            ends = ends.saturating_add(network.random.micros(900_000));
            network.schedule(ends, Event::Arrival(self.outbound));
        }
        let pipe = &mut network.pipes[self.outbound];
        pipe.ends = pipe.ends.min(ends);
    }
}
