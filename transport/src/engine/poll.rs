//! Decides which links to read and write, and runs the timers.

use std::time::{Duration, Instant};

use super::inbound::{Early, Read};
use super::{Engine, StreamId};
use crate::Loss;
use crate::wire::Malformed;

/// How often to look for vanished hosts and for early messages that no call will take.
const PATROL: Duration = Duration::from_millis(500);
/// Reads from one stream before the others, and the writes, get a turn.
const READS_A_TURN: usize = 8;
/// A peer that provokes this many bytes of answers and reads none of them is broken.
const MAX_BACKLOG: usize = 16 << 20;

impl Engine {
    /// Serves the peers that some transfer is waiting on, without asking their sockets first.
    /// True if anything happened.
    #[inline]
    pub fn poll(&mut self) -> bool {
        let (mut progressed, mut blocked) = (false, None);
        self.turn = if self.turn + 1 < self.active.len() { self.turn + 1 } else { 0 };
        for step in 0..self.active.len() {
            let at = self.turn + step;
            // A loss shortens the list. It is progress too, so a peer that we skip is served next time.
            let Some(&peer) =
                self.active.get(at).or_else(|| self.active.get(at - self.active.len()))
            else {
                break;
            };
            if self.peers[peer].has_output() {
                progressed |= self.transmit(peer);
            }
            if self.peers[peer].is_awaited() {
                match self.read_streams(peer, Early::Leave, false) {
                    Read::Progress => progressed = true,
                    Read::Unmatched => blocked = Some(peer),
                    Read::Dry => {}
                }
            }
        }
        // With nothing else to do, what we wait for may lie behind a message that came early.
        progressed
            || blocked
                .is_some_and(|peer| self.read_streams(peer, Early::Hold, false) == Read::Progress)
    }

    /// Serves every peer whose link may have something, and holds early messages. True if anything
    /// happened; if not, every socket will signal its next change.
    pub fn sweep(&mut self) -> bool {
        let mut progressed = false;
        let mut at = 0;
        while let Some(&peer) = self.active.get(at) {
            progressed |= self.read_streams(peer, Early::Hold, true) == Read::Progress;
            progressed |= self.transmit(peer);
            if self.peers[peer].backlog.len() > MAX_BACKLOG {
                self.lose(peer, Malformed("it does not read our answers").into());
            }
            at += 1;
        }
        progressed
    }

    /// Writes the frames that are waiting for company, before the caller goes away.
    #[inline]
    pub fn flush(&mut self) {
        for at in 0..self.active.len() {
            let peer = &self.peers[self.active[at]];
            if peer.backlog.len() > peer.batched {
                self.transmit(self.active[at]);
            }
        }
    }

    #[inline]
    fn read_streams(&mut self, peer: usize, early: Early, only_signalled: bool) -> Read {
        let mut outcome = Read::Dry;
        for index in 0..self.peers[peer].streams.len() {
            let stream = &self.peers[peer].streams[index];
            if only_signalled && !stream.signalled && !stream.is_in_memory() {
                continue;
            }
            match self.read_stream(peer, index, early) {
                Ok(Read::Dry) => {}
                Ok(read) if outcome != Read::Progress => outcome = read,
                Ok(_) => {}
                Err(loss) => {
                    self.hang_up_on(peer, index, loss);
                    return Read::Progress;
                }
            }
        }
        outcome
    }

    /// Reads until there is an event, since its owner may post the receive for what comes next.
    #[inline]
    fn read_stream(&mut self, peer: usize, index: usize, early: Early) -> Result<Read, Loss> {
        let events = self.events.len();
        for step in 0..READS_A_TURN {
            let read = self.read(peer, index, early)?;
            let stream = &mut self.peers[peer].streams[index];
            stream.signalled = read != Read::Dry;
            if read == Read::Dry && stream.broken.is_some() {
                return Err(Loss::Closed);
            }
            if read != Read::Progress {
                return Ok(if step == 0 { read } else { Read::Progress });
            }
            if self.events.len() > events {
                break;
            }
        }
        Ok(Read::Progress)
    }

    /// One of a peer's streams can be read no further.
    #[cold]
    fn hang_up_on(&mut self, peer: usize, index: usize, mut loss: Loss) {
        // A failed write uses up the socket's error, and leaves the read a plain end of file.
        if loss == Loss::Closed {
            loss = self.peers[peer].streams[index].broken.take().unwrap_or(loss);
        }
        if index != 0 && loss == Loss::Closed {
            self.drop_extra_streams(peer);
        } else {
            self.lose(peer, loss);
        }
    }

    /// A stream's socket has become readable, or has closed.
    pub fn handle_readable(&mut self, stream: StreamId) {
        if let Some(stream) = self.stream(stream) {
            stream.signalled = true;
            stream.link.handle_signal();
        }
    }

    /// Asks every link to signal its socket when it has news. False if one has some already.
    pub fn arm(&mut self) -> bool {
        self.active.iter().all(|&peer| {
            self.peers[peer]
                .streams
                .iter_mut()
                .all(|stream| stream.link.arm(stream.outbox.is_busy()))
        })
    }

    /// Counts `idle` time against the peers that are awaited.
    pub fn charge_wait(&mut self, idle: Duration) {
        for &peer in &self.active {
            let peer = &mut self.peers[peer];
            if peer.is_awaited() || peer.has_output() {
                peer.traffic.waited += idle;
            }
        }
    }

    /// Runs the timers, and says when to come back.
    pub fn handle_time(&mut self, now: Instant) -> Option<Instant> {
        if self.next_patrol.is_none_or(|at| at <= now) {
            self.next_patrol = Some(now + PATROL);
            self.patrol();
        }
        let mut next = self.next_patrol.filter(|_| !self.active.is_empty());
        let mut sooner = |at: Option<Instant>| next = next.into_iter().chain(at).min();
        for at in (0..self.active.len()).rev() {
            sooner(self.judge_suspect(self.active[at], now));
        }
        for group in self.groups.troubled() {
            sooner(self.advance_inquiries(group, now));
            sooner(self.advance_election(group, now));
        }
        next
    }

    fn patrol(&mut self) {
        let mut at = 0;
        while let Some(&peer) = self.active.get(at) {
            at += 1;
            let vanished = self.peers[peer]
                .streams
                .iter_mut()
                .find_map(|stream| stream.link.check_host().err());
            if let Some(error) = vanished {
                let stream = &mut self.peers[peer].streams[0];
                (stream.broken, stream.signalled) = (Some(error.into()), true);
            }
            self.check_early_labels(peer);
        }
    }
}
