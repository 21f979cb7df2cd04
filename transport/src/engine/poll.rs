//! Decides which links to read and write, and routes the time.

use std::time::{Duration, Instant};

use super::Engine;
use super::connect::LinkId;
use super::peers::Peer;
use super::read::{Read, Unexpected};
use crate::outputs::Action;
use crate::rma::Rma;

/// How often to look for vanished hosts.
const HEALTH_CHECK: Duration = Duration::from_millis(500);

#[inline]
fn is_awaited(index: usize, peer: &Peer, rma: &Rma) -> bool {
    peer.matcher.is_waiting() || peer.sender.is_waiting() || rma.is_waiting(index)
}

impl Engine {
    /// Whether some transfer waits for a frame from this peer.
    #[inline]
    pub(super) fn is_awaited(&self, peer: usize) -> bool {
        is_awaited(peer, &self.peers[peer], &self.rma)
    }

    /// How many peers `poll` will serve.
    #[inline]
    pub(crate) fn busy_peers(&self) -> usize {
        self.peers.busy().len()
    }

    /// Serves the peers that have work, without asking their sockets first. True if anything
    /// happened.
    #[inline]
    pub fn poll(&mut self) -> bool {
        let (mut progressed, mut blocked, mut any_idle) = (self.poll_arenas(), None, false);
        for place in self.peers.next_round() {
            let peer = self.peers.busy()[place];
            let has_output = self.has_output(peer);
            if has_output && self.transmit(peer) {
                progressed = true;
            } else if has_output {
                // The link is full. So may the other direction be, with the peer waiting as we are.
                blocked = blocked.or(Some(peer));
            }
            if !self.is_awaited(peer) {
                any_idle |= !has_output;
                continue;
            }
            match self.read(peer, Unexpected::Leave) {
                Read::Progress => progressed = true,
                Read::Unexpected => blocked = Some(peer),
                Read::Drained => blocked = blocked.filter(|&other| other != peer),
            }
        }
        if any_idle {
            self.unlist_idle_peers();
        }
        // With nothing else to do, what we wait for may lie behind an unexpected message.
        progressed
            || blocked.is_some_and(|peer| self.read(peer, Unexpected::Buffer) == Read::Progress)
    }

    /// Serves every peer whose link may have something, and buffers unexpected messages. True if
    /// anything happened. If not, every socket will report its next change.
    pub fn sweep(&mut self) -> bool {
        let (mut progressed, mut place) = (false, 0);
        // A loss shortens the list. It is progress too, so a peer that is skipped is served next time.
        while let Some(&peer) = self.peers.connected().get(place) {
            if self.peers[peer].connection.may_be_readable() {
                progressed |= self.read(peer, Unexpected::Buffer) == Read::Progress;
            }
            progressed |= self.has_output(peer) && self.transmit(peer);
            place += 1;
        }
        progressed | self.sweep_arenas()
    }

    /// Writes the queued control frames, before the lock is released.
    #[inline]
    pub fn flush(&mut self) {
        if !self.peers.busy().is_empty() {
            self.flush_busy_peers();
        }
    }

    fn flush_busy_peers(&mut self) {
        for place in 0..self.peers.busy().len() {
            let index = self.peers.busy()[place];
            let peer = &self.peers[index];
            if peer.connection.has_urgent_frames() || peer.sender.has_commits() {
                self.transmit(index);
            }
        }
        self.unlist_idle_peers();
    }

    /// A peer with an unexpected message of a collective stays listed, for `enter` to compare labels.
    fn unlist_idle_peers(&mut self) {
        self.peers.retain_busy(|index, peer| {
            let has_output = peer.connection.has_output()
                || peer.sender.has_output()
                || self.rma.has_output(index);
            let is_live = peer.connection.loss().is_none();
            is_live && (has_output || is_awaited(index, peer, &self.rma))
                || peer.matcher.has_unexpected_collectives()
        });
    }

    /// A link's socket has become readable, or has closed.
    pub fn handle_readable(&mut self, LinkId(peer): LinkId) {
        self.peers[peer].connection.handle_readable();
    }

    /// Has every link wake the poller when it has news. False if one has some already.
    pub fn arm(&mut self) -> bool {
        (0..self.peers.connected().len()).all(|place| {
            let peer = self.peers.connected()[place];
            self.peers[peer].connection.arm()
        }) && self.arm_arenas()
    }

    /// Counts `idle` time against the peers that are awaited.
    pub fn charge_wait(&mut self, idle: Duration) {
        for place in 0..self.peers.busy().len() {
            let peer = self.peers.busy()[place];
            if self.is_awaited(peer) || self.has_output(peer) {
                self.peers[peer].waited += idle;
            }
        }
        for &key in self.arenas.waiting() {
            for rank in self.arenas[key].absent() {
                self.peers[self.groups[key].peer(rank)].waited += idle;
            }
        }
    }

    /// Runs the timers, and says when to come back.
    pub fn handle_time(&mut self, now: Instant) -> Option<Instant> {
        let is_check_due = self.next_health_check.is_none_or(|at| at <= now);
        if is_check_due {
            (self.next_health_check, self.has_recalled) = (Some(now + HEALTH_CHECK), false);
            self.out.action(Action::ShareCredit);
            self.arenas.handle_health_check();
        }
        let mut next = self.next_health_check.filter(|_| !self.peers.connected().is_empty());
        for place in (0..self.peers.connected().len()).rev() {
            let peer = self.peers.connected()[place];
            let connection = &mut self.peers[peer].connection;
            if is_check_due {
                connection.check_health();
            }
            match connection.handle_time(now) {
                Ok(at) => next = next.into_iter().chain(at).min(),
                Err(loss) => self.lose(peer, loss),
            }
        }
        self.route();
        next.into_iter().chain(self.run_group_timers(now)).min()
    }
}
