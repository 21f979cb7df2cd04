//! One-sided operations (remote memory access) on windows.
//!
//! A region on this host is used directly, once the engine has validated it. Any other is reached
//! by frames, which its owner serves in order. They need no credit, since their bytes always have
//! somewhere to go.

mod origin;
mod region;
mod target;
#[cfg(test)]
mod tests;
mod waits;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::origin::Origin;
pub use self::region::{Extent, Region, Regions};
pub(crate) use self::target::IncomingPut;
use self::target::Target;
use self::waits::{Goal, Wait, Waits};
pub use self::window::Place;
use self::window::Window;
use crate::frame::{Frame, SignalAdd};
use crate::message::zero_copy::ZeroCopy;
use crate::outputs::{Action, GroupKey, Outputs, Owner, SendCompletion};
use crate::payload::{Body, Destination, MAX_COPIED, Outbound};
use crate::wire::Malformed;
use crate::{Loss, Sink, UnboundBuffer};

/// The most gets that one origin may have unanswered at one target. Later ones wait their turn.
const MAX_PENDING_GETS: usize = 16_384;

#[derive(Default)]
pub(crate) struct Rma {
    /// By id.
    windows: BTreeMap<u64, Window>,
    /// By peer, from its first use of a window.
    peers: Vec<Option<Box<PeerAccesses>>>,
    waits: Waits,
    /// Numbers puts, gets and waits in the order of their posting, from 1.
    last_serial: u64,
}

/// The one-sided traffic with one peer, in all windows.
struct PeerAccesses {
    origin: Origin,
    target: Target,
    /// Whether a reply goes next, if an access of ours waits too.
    replies_first: bool,
    /// The peer must be sent `SignalRaised`.
    owes_notice: bool,
    /// How many waits count on this peer.
    waits: usize,
}

/// What became of a put.
pub(crate) enum PutStart {
    /// It is small. The caller queues this frame with a copy of the bytes, and the put is over.
    Copy(Frame),
    /// It waits its turn, under this serial number.
    Queued(u64),
}

fn accesses(peers: &mut Vec<Option<Box<PeerAccesses>>>, peer: usize) -> &mut PeerAccesses {
    peers.resize_with(peers.len().max(peer + 1), || None);
    peers[peer].get_or_insert_with(|| {
        let (origin, target) = (Origin::new(peer), Target::new(peer));
        Box::new(PeerAccesses {
            origin,
            target,
            replies_first: false,
            owes_notice: false,
            waits: 0,
        })
    })
}

/// Windows.
impl Rma {
    /// `members` has each rank's index among the engine's peers.
    pub fn open(&mut self, id: u64, group: GroupKey, members: Arc<[usize]>, regions: Arc<Regions>) {
        self.windows.insert(id, Window::new(group, members, regions));
    }

    pub fn group_of(&self, id: u64) -> Option<GroupKey> {
        self.windows.get(&id).map(Window::group)
    }

    pub fn windows_of(&self, group: GroupKey) -> Vec<u64> {
        self.windows.iter().filter(|(_, it)| it.group() == group).map(|(&id, _)| id).collect()
    }

    /// Stops serving this rank's region, and tells the peers that have used it how far their puts
    /// got. The memory that it gives back must outlive the routing of `out`.
    #[must_use]
    pub fn close(
        &mut self,
        id: u64,
        has_group_failed: bool,
        out: &mut Outputs,
    ) -> Option<Arc<Regions>> {
        let window = self.windows.remove(&id)?;
        for (peer, landed) in window.landed() {
            accesses(&mut self.peers, peer).target.forget(id, out);
            out.send(peer, Frame::Freed { window: id, landed });
        }
        out.action(Action::ReviewWaits);
        Some(window.close(has_group_failed))
    }

    /// The group has ended. Its ranks keep only their own regions, to recover from.
    pub fn handle_group_ended(&self, group: GroupKey) {
        self.windows.values().filter(|it| it.group() == group).for_each(Window::invalidate_others);
    }

    /// `peer` is lost, in some groups or in all.
    pub fn handle_lost(&self, peer: usize, out: &mut Outputs) {
        self.windows.values().for_each(|window| window.invalidate(peer));
        out.action(Action::ReviewWaits);
    }

    /// Forgets the frames that were part of the way through `peer`'s old link.
    pub fn restart(&mut self, peer: usize) {
        if let Some(Some(accesses)) = self.peers.get_mut(peer) {
            (accesses.origin, accesses.target) = (Origin::new(peer), Target::new(peer));
        }
    }

    /// Whether `rank`'s region is freed, or this rank's own.
    pub fn is_freed(&self, window: u64, rank: usize) -> bool {
        self.windows.get(&window).is_none_or(|window| window.is_freed(rank))
    }

    /// Lets accesses use `rank`'s region, which is mapped, without asking the engine.
    pub fn validate(&self, window: u64, rank: usize) {
        self.windows[&window].validate(rank);
    }
}

/// Our accesses. The caller has checked each place, and `peer` is its rank's index.
impl Rma {
    fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    /// With `may_copy`, the connection has room for a small frame.
    pub fn put(
        &mut self,
        (owner, peer, place): (Owner, usize, Place),
        source: UnboundBuffer,
        add: SignalAdd,
        may_copy: bool,
    ) -> PutStart {
        let (Place { window, rank, offset }, serial, len) =
            (place, self.next_serial(), source.len());
        self.windows.entry(window).and_modify(|window| window.handle_issued(peer, serial));
        let origin = &mut accesses(&mut self.peers, peer).origin;
        if may_copy && len <= MAX_COPIED && origin.is_idle() {
            return PutStart::Copy(Frame::Put { window, offset, len, serial, add });
        }
        origin.put(serial, SendCompletion { owner, rank, len }, place, source, add);
        PutStart::Queued(serial)
    }

    /// Gives the get's serial number.
    pub fn get(&mut self, (owner, peer, place): (Owner, usize, Place), sink: Sink) -> u64 {
        let serial = self.next_serial();
        self.windows.entry(place.window).and_modify(|window| _ = window.meet(peer));
        let completion = SendCompletion { owner, rank: place.rank, len: sink.capacity() };
        accesses(&mut self.peers, peer).origin.get(serial, completion, place, sink);
        serial
    }

    /// Asks `peer` to confirm our puts so far, and to say from now on when it frees its region.
    fn probe(&mut self, window: u64, peer: usize) {
        let serial = self.next_serial();
        self.windows.entry(window).and_modify(|window| _ = window.meet(peer));
        accesses(&mut self.peers, peer).origin.probe(serial, window);
    }

    /// Whether a get to `peer` is unanswered. The next can then wait to share a write with others.
    pub fn awaits_reply(&self, peer: usize) -> bool {
        self.existing(peer).is_some_and(|it| it.origin.is_waiting())
    }

    /// Has `peer` told that a signal was raised in its shared memory.
    pub fn notify(&mut self, peer: usize) {
        accesses(&mut self.peers, peer).owes_notice = true;
    }

    pub fn cancel(&mut self, peer: usize, serial: u64, out: &mut Outputs) {
        accesses(&mut self.peers, peer).origin.cancel(serial, out);
    }

    /// Takes back the `unwanted` puts and gets to `peer`.
    pub fn retract_where(
        &mut self,
        peer: usize,
        unwanted: impl Fn(&Owner) -> bool,
        out: &mut Outputs,
    ) -> Vec<SendCompletion> {
        let accesses = self.peers.get_mut(peer).and_then(Option::as_mut);
        accesses.map(|it| it.origin.retract_where(unwanted, out)).unwrap_or_default()
    }
}

/// Waits.
impl Rma {
    /// The ranks, with their peers, that have yet to confirm a put of ours.
    pub fn unconfirmed(&self, window: u64) -> Vec<(usize, usize)> {
        self.windows.get(&window).map(Window::unconfirmed).unwrap_or_default()
    }

    /// Starts to wait in this rank's `own` region, and gives the wait's serial number. It waits for
    /// a `signal` to reach a threshold, or else for `ranks` to confirm every put so far.
    pub fn begin_wait(
        &mut self,
        (owner, own): (Owner, Place),
        signal: Option<(usize, u64)>,
        ranks: Vec<(usize, usize)>,
        is_lost: impl Fn(usize) -> bool,
        out: &mut Outputs,
    ) -> u64 {
        let (serial, window) = (self.next_serial(), own.window);
        for &(rank, peer) in &ranks {
            let needs_probe = self.windows.get(&window).is_some_and(|window| match signal {
                Some(_) => !window.has_met(peer),
                None => !window.has_said_freed(peer),
            });
            if needs_probe && !is_lost(rank) {
                self.probe(window, peer);
            }
        }
        let goal = signal
            .map_or(Goal::Landed(serial), |(index, threshold)| Goal::Signal { index, threshold });
        let wait = Wait { owner, window, own_rank: own.rank, goal, ranks };
        self.count(&wait, 1);
        self.waits.insert(serial, wait);
        out.action(Action::ReviewWaits);
        serial
    }

    pub fn cancel_wait(&mut self, serial: u64) {
        if let Some(wait) = self.waits.remove(serial) {
            self.count(&wait, -1);
        }
    }

    pub fn cancel_waits_of(&mut self, group: GroupKey) {
        self.waits.of_group(group).into_iter().for_each(|serial| self.cancel_wait(serial));
    }

    /// Ends the waits that have succeeded, or never will.
    pub fn review_waits(
        &mut self,
        loss: impl Fn(GroupKey, usize) -> Option<Loss>,
        out: &mut Outputs,
    ) {
        for (serial, event) in self.waits.ended(&self.windows, loss) {
            self.cancel_wait(serial);
            out.event(event);
        }
    }

    /// Adds a wait to, or takes it from, the counts that the poll and the peers on this host read.
    fn count(&mut self, wait: &Wait, change: isize) {
        for &(_, peer) in &wait.ranks {
            let waits = &mut accesses(&mut self.peers, peer).waits;
            *waits = waits.wrapping_add_signed(change);
        }
        if let (Goal::Signal { .. }, Some(window)) = (wait.goal, self.windows.get(&wait.window)) {
            window.own().count_waiters(change);
        }
    }
}

/// Frames.
impl Rma {
    #[inline]
    fn existing(&self, peer: usize) -> Option<&PeerAccesses> {
        self.peers.get(peer)?.as_deref()
    }

    #[inline]
    pub fn has_output(&self, peer: usize) -> bool {
        self.existing(peer).is_some_and(PeerAccesses::has_output)
    }

    /// Whether an access or a wait needs a frame from `peer`.
    #[inline]
    pub fn is_waiting(&self, peer: usize) -> bool {
        self.existing(peer).is_some_and(|it| it.waits > 0 || it.origin.is_waiting())
    }

    /// The next frame for `peer`. The connection must hold no body.
    pub fn poll_frame(
        &mut self,
        peer: usize,
        zero_copy: ZeroCopy,
        out: &mut Outputs,
    ) -> Option<Outbound> {
        let accesses = self.peers.get_mut(peer)?.as_mut()?;
        if std::mem::take(&mut accesses.owes_notice) {
            return Some(Frame::SignalRaised.into());
        }
        // Taking turns, so that neither direction starves the other.
        accesses.replies_first ^= true;
        let PeerAccesses { origin, target, replies_first, .. } = &mut **accesses;
        let reply = replies_first.then(|| target.poll_reply(zero_copy)).flatten();
        reply.or_else(|| origin.poll_frame(zero_copy, out)).or_else(|| target.poll_reply(zero_copy))
    }

    /// Our region, if `peer` may use this range of it. `None` if it is freed, which `peer` is told.
    fn admit<'a>(
        windows: &'a mut BTreeMap<u64, Window>,
        (peer, window): (usize, u64),
        (offset, len): (usize, usize),
        out: &mut Outputs,
    ) -> Result<Option<&'a Region>, Malformed> {
        let Some(open) = windows.get_mut(&window) else {
            out.send(peer, Frame::Freed { window, landed: 0 });
            return Ok(None);
        };
        if !open.meet(peer) {
            return Err(Malformed("it used a window of another group"));
        } else if !open.own().extent().holds(offset, len) {
            return Err(Malformed("it reached outside a window"));
        }
        Ok(Some(open.own()))
    }

    /// A put's payload of `len` bytes comes next.
    pub fn handle_put(
        &mut self,
        peer: usize,
        put: IncomingPut,
        len: usize,
        out: &mut Outputs,
    ) -> Result<(), Malformed> {
        let region = Self::admit(&mut self.windows, (peer, put.window), (put.offset, len), out)?;
        accesses(&mut self.peers, peer).target.handle_put(put, len, region)
    }

    /// With `may_copy`, a small reply is given back, for the caller to queue with a copy of its body.
    pub fn handle_get(
        &mut self,
        (peer, window): (usize, u64),
        (offset, len): (usize, usize),
        may_copy: bool,
        out: &mut Outputs,
    ) -> Result<Option<(Frame, Body)>, Malformed> {
        let Some(region) = Self::admit(&mut self.windows, (peer, window), (offset, len), out)?
        else {
            return Ok(None);
        };
        accesses(&mut self.peers, peer).target.handle_get(window, region, (offset, len), may_copy)
    }

    /// A reply's payload of `len` bytes comes next.
    pub fn handle_reply(&mut self, peer: usize, window: u64, len: usize) -> Result<(), Malformed> {
        accesses(&mut self.peers, peer).origin.handle_reply(window, len)
    }

    /// Where the next bytes of a put or a reply go.
    pub fn destination(&mut self, peer: usize) -> Destination<'_> {
        let PeerAccesses { origin, target, .. } = accesses(&mut self.peers, peer);
        target.destination().unwrap_or_else(|| origin.destination())
    }

    /// `len` bytes have gone to the destination. With `is_last`, they end their frame.
    pub fn handle_payload(&mut self, peer: usize, len: usize, is_last: bool, out: &mut Outputs) {
        let PeerAccesses { origin, target, .. } = accesses(&mut self.peers, peer);
        if target.is_receiving() {
            if let Some(put) = target.handle_payload(len, is_last)
                && let Some(window) = self.windows.get_mut(&put.window)
                && window.handle_landed(peer, put.serial, put.add)
            {
                out.action(Action::ReviewWaits);
            }
        } else if let Some((window, serial)) = origin.handle_payload(len, is_last, out) {
            self.windows.entry(window).and_modify(|it| it.handle_confirmed(peer, serial));
            out.action(Action::ReviewWaits);
        }
    }

    /// The peer will serve nothing more in `window`, where our puts up to `landed` have landed.
    pub fn handle_freed(&mut self, peer: usize, window: u64, landed: u64, out: &mut Outputs) {
        self.windows.entry(window).and_modify(|window| window.handle_freed(peer, landed));
        accesses(&mut self.peers, peer).origin.handle_freed(window, landed, out);
        out.action(Action::ReviewWaits);
    }
}

impl PeerAccesses {
    fn has_output(&self) -> bool {
        self.owes_notice || self.target.has_output() || self.origin.has_output()
    }
}
