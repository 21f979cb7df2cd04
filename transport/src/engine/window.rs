//! Routes the caller's one-sided operations. The caller has checked every place and signal.

use std::sync::Arc;

use super::peers::MYSELF;
use super::{Engine, Kind, Transfer};
use crate::frame::SignalAdd;
use crate::outputs::{Action, Event, GroupKey, Owner};
use crate::payload::Body;
use crate::rma::{Place, PutStart, Regions};
use crate::{Sink, UnboundBuffer};

impl Engine {
    /// Starts to serve this rank's region of window `id`. No peer may use it before.
    pub fn open_window(&mut self, key: GroupKey, id: u64, regions: Arc<Regions>) {
        self.close_window(id);
        self.rma.open(id, key, self.groups[key].members().clone(), regions);
        if self.failure(key).is_some() {
            self.rma.handle_group_ended(key);
        }
    }

    /// Frees this rank's region, and tells the peers that have used it how far their puts got.
    pub fn close_window(&mut self, id: u64) {
        let Some(key) = self.rma.group_of(id) else { return };
        let _memory = self.rma.close(id, self.failure(key).is_some(), &mut self.out);
        self.route();
    }

    /// The index of `rank`, if its region may be used. If not, the access has its event.
    fn target(&mut self, owner: Owner, window: u64, rank: usize) -> Option<usize> {
        let group = &self.groups[owner.group];
        let peer = group.peer(rank);
        if group.failure().is_some() || self.peers.loss(group, rank).is_some() {
            self.refuse(owner, rank, false);
        } else if self.rma.is_freed(window, rank) {
            self.out.event(Event::Freed { token: owner.token, rank });
        } else {
            // Even where the region is mapped, only a link shows its owner's death.
            self.reach(peer);
            self.route();
            return Some(peer);
        }
        None
    }

    /// Whether a mapped region may be used, and if so makes it [ready](Regions::ready). If not, the
    /// access has its event.
    pub fn validate(&mut self, owner: Owner, window: u64, rank: usize) -> bool {
        self.target(owner, window, rank).inspect(|_| self.rma.validate(window, rank)).is_some()
    }

    /// Starts to write `source` at a place, and then to `add` to a signal. `None` if it has done
    /// with `source` already, and so gets no event.
    pub fn put(
        &mut self,
        owner: Owner,
        place: Place,
        source: UnboundBuffer,
        add: SignalAdd,
    ) -> Option<Transfer> {
        let Some(peer) = self.target(owner, place.window, place.rank) else {
            return Some(Transfer::ENDED);
        };
        let may_copy = self.peers[peer].connection.has_room_in_queue();
        match self.rma.put((owner, peer, place), source, add, may_copy) {
            PutStart::Copy(frame) => {
                self.queue(peer, frame, Body::Caller(source));
                None
            }
            PutStart::Queued(serial) => {
                self.transmit(peer);
                Some(Transfer(Kind::Access { peer, serial }))
            }
        }
    }

    /// Starts to fill `sink` from a place.
    pub fn get(&mut self, owner: Owner, place: Place, sink: Sink) -> Transfer {
        let Some(peer) = self.target(owner, place.window, place.rank) else {
            return Transfer::ENDED;
        };
        let serial = self.rma.get((owner, peer, place), sink);
        self.transmit_gets(peer);
        Transfer(Kind::Access { peer, serial })
    }

    /// A get behind an unanswered one waits for the next poll, where it may share a write.
    fn transmit_gets(&mut self, peer: usize) {
        self.peers.list_busy(peer);
        if self.rma.has_output(peer) && !self.rma.awaits_reply(peer) {
            self.reach(peer);
            self.transmit(peer);
        }
    }

    /// Tells `rank` that a signal which it may be waiting for has been raised directly.
    pub fn notify_signal(&mut self, key: GroupKey, rank: usize) {
        match self.groups[key].peer(rank) {
            MYSELF => self.out.action(Action::ReviewWaits),
            peer => {
                self.rma.notify(peer);
                self.transmit(peer);
            }
        }
        self.route();
    }

    /// Starts to wait until this rank's signal `index` is at `threshold`. It fails if one of `ranks`
    /// dies, or once all have left.
    pub fn await_signal(
        &mut self,
        owner: Owner,
        window: u64,
        signal: (usize, u64),
        ranks: &[usize],
    ) -> Transfer {
        let ranks: Vec<_> =
            ranks.iter().map(|&rank| (rank, self.groups[owner.group].peer(rank))).collect();
        self.begin_wait(owner, window, Some(signal), ranks)
    }

    /// Starts to wait until every put so far in `window` has landed. Also gives the ranks it needs.
    pub fn await_puts(&mut self, owner: Owner, window: u64) -> (Transfer, Vec<usize>) {
        let ranks = self.rma.unconfirmed(window);
        let needed = ranks.iter().map(|&(rank, _)| rank).collect();
        (self.begin_wait(owner, window, None, ranks), needed)
    }

    fn begin_wait(
        &mut self,
        owner: Owner,
        window: u64,
        signal: Option<(usize, u64)>,
        ranks: Vec<(usize, usize)>,
    ) -> Transfer {
        let group = &self.groups[owner.group];
        let place = Place { window, rank: group.rank(), offset: 0 };
        if group.failure().is_some() {
            return self.refuse(owner, place.rank, false);
        }
        let is_lost = |rank| self.peers.loss(group, rank).is_some();
        let serial =
            self.rma.begin_wait((owner, place), signal, ranks.clone(), is_lost, &mut self.out);
        ranks.into_iter().for_each(|(_, peer)| self.transmit_gets(peer));
        self.route();
        Transfer(Kind::Wait { serial })
    }
}
