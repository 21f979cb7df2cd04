//! Routes a group's rounds in its arena. The caller runs one such collective at a time, in order, under tag 0.

use std::sync::Arc;

use super::Engine;
use crate::Loss;
use crate::arena::{Arena, Barrier, Published};
use crate::frame::{CallId, Caller, Envelope, Failure, Frame, Label};
use crate::outputs::{Event, GroupKey, Owner, queue_log};
use crate::payload::Body;
use crate::sys::{self, SharedMemory, ShmHandle};

/// Opening.
impl Engine {
    /// The most bytes that this rank can publish in a round, if the group opens an arena now.
    pub fn affordable_arena(&self, key: GroupKey) -> usize {
        self.arenas.affordable_capacity(self.groups[key].size())
    }

    /// Makes the group's arena, or with a `handle` opens it. False if that fails.
    pub fn open_arena(
        &mut self,
        key: GroupKey,
        capacity: usize,
        handle: Option<&ShmHandle>,
    ) -> bool {
        let group = &self.groups[key];
        match Arena::new((group.rank(), group.size()), capacity, handle) {
            Ok(arena) => self.arenas.insert(key, arena),
            Err(error) => {
                let error = sys::explain(&error);
                queue_log!(
                    self.out,
                    WARN,
                    error,
                    "using links: cannot share memory with the whole group"
                );
            }
        }
        self.arenas.get(key).is_some()
    }

    /// What the other ranks need to open an arena that this rank has made.
    pub fn arena_handle(&self, key: GroupKey) -> Option<ShmHandle> {
        self.arenas.get(key)?.handle()
    }

    /// Every rank has tried to open the arena. It is kept only if `all_have`. True if it is.
    pub fn settle_arena(&mut self, key: GroupKey, all_have: bool) -> bool {
        if !all_have || self.arenas.get(key).is_none() {
            self.arenas.remove(key);
            return false;
        }
        self.arenas[key].close_invitation();
        // These links carry the wake-ups, and show a rank's death.
        self.arenas[key].neighbours().for_each(|rank| self.reach(self.groups[key].peer(rank)));
        self.route();
        true
    }

    /// Unmaps the group's arena, if it has one, and keeps its counts.
    pub(super) fn close_arena(&mut self, key: GroupKey) {
        let (Some(arena), group) = (self.arenas.get(key), &self.groups[key]) else { return };
        for rank in (0..group.size()).filter(|&rank| rank != group.rank()) {
            let (sent, received) = arena.traffic(rank);
            let total = self.peers[group.peer(rank)].through_arenas.get_or_insert_default();
            *total = (total.0 + sent, total.1 + received);
        }
        self.arenas.remove(key);
    }

    /// Keeps the arena mapped, for a reader that does not hold the lock.
    pub fn arena_memory(&self, key: GroupKey) -> Option<Arc<SharedMemory>> {
        self.arenas.get(key).map(|arena| arena.memory().clone())
    }
}

/// Rounds.
impl Engine {
    /// Writes `bytes` at `offset` of this rank's buffer for the next round, for one `reader` or all.
    #[inline]
    pub fn publish(&mut self, key: GroupKey, offset: usize, bytes: &[u8], reader: Option<usize>) {
        self.arenas[key].publish(offset, bytes, reader);
    }

    /// Counts bytes that the caller has read from `rank`'s buffer.
    #[inline]
    pub fn count_read(&mut self, key: GroupKey, rank: usize, len: usize) {
        self.arenas[key].count_read(rank, len);
    }

    /// Reaches the next barrier, and looks up to `polls` times for the other ranks. True if it
    /// has passed, and so gets no event. `comparable` keeps of an earlier call's label what all ranks must share.
    #[inline]
    pub fn arrive(
        &mut self,
        owner: Owner,
        envelope: &Envelope,
        polls: u32,
        comparable: fn(Label) -> Label,
    ) -> (Published, bool) {
        let arena = &mut self.arenas[owner.group];
        let label_of = |sequence| {
            self.groups[owner.group].calls().label(CallId { tag: 0, sequence }).map(comparable)
        };
        let published =
            arena.arrive((envelope.slot.sequence, envelope.label), label_of, owner.token);
        let has_passed = (0..polls).any(|look| {
            if look > 0 {
                std::hint::spin_loop();
            }
            arena.poll() == Barrier::Passed
        });
        if has_passed {
            self.leave_barrier(owner.group);
        } else {
            self.arenas.list_waiting(owner.group);
        }
        (published, has_passed)
    }

    #[inline]
    fn leave_barrier(&mut self, key: GroupKey) {
        if self.arenas[key].leave() {
            self.wake_neighbours(key);
        }
    }

    #[cold]
    fn wake_neighbours(&mut self, key: GroupKey) {
        self.arenas[key].lower_flag(self.groups[key].rank());
        for rank in self.arenas[key].neighbours() {
            if self.arenas[key].lower_flag(rank) {
                let peer = self.groups[key].peer(rank);
                self.queue(peer, Frame::SignalRaised, Body::EMPTY);
                self.transmit(peer);
            }
        }
    }

    /// Looks at each barrier that this rank waits at. True if a wait has ended.
    #[inline]
    pub(super) fn poll_arenas(&mut self) -> bool {
        let before = self.arenas.waiting().len();
        for place in (0..before).rev() {
            let key = self.arenas.waiting()[place];
            match self.arenas[key].poll() {
                Barrier::WaitsFor(_) => {}
                Barrier::Passed => {
                    self.arenas.unlist_waiting(key);
                    self.leave_barrier(key);
                    let (token, rank) = (self.arenas[key].token(), self.groups[key].rank());
                    self.out.event(Event::Finished { token, rank, len: 0 });
                }
                Barrier::Mismatch(rank, label) => self.report_mismatch(key, Caller { rank, label }),
            }
        }
        self.arenas.waiting().len() < before
    }

    #[cold]
    fn report_mismatch(&mut self, key: GroupKey, other: Caller) {
        let (sequence, label) = self.arenas[key].call();
        let own = Caller { rank: self.groups[key].rank(), label };
        let failure = Failure::if_differing(CallId { tag: 0, sequence }, own, other);
        failure.into_iter().for_each(|failure| self.fail(key, failure));
    }

    /// Like `poll_arenas`, and then fails each group that waits with a rank lost. No rank can have
    /// finished a round that is still incomplete after its loss.
    pub(super) fn sweep_arenas(&mut self) -> bool {
        let mut progressed = self.poll_arenas();
        for place in (0..self.arenas.waiting().len()).rev() {
            let key = self.arenas.waiting()[place];
            let group = &self.groups[key];
            let losses =
                (0..group.size()).filter_map(|rank| Some((self.peers.loss(group, rank)?, rank)));
            // A rank that died is the likelier cause than one that left.
            let Some((_, rank)) = losses.min_by_key(|(loss, _)| **loss == Loss::Left) else {
                continue;
            };
            self.arenas[key].ignore_histories();
            if matches!(self.arenas[key].poll(), Barrier::WaitsFor(_)) {
                self.fail_transfer(Owner { token: 0, group: key }, rank, true);
                self.route();
            }
            progressed = true;
        }
        progressed
    }

    /// Asks to be woken at each barrier that this rank waits at. False if one needs no more waiting.
    pub(super) fn arm_arenas(&mut self) -> bool {
        (0..self.arenas.waiting().len()).all(|place| {
            let key = self.arenas.waiting()[place];
            self.arenas[key].arm()
        })
    }
}
