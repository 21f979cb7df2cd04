//! A window's life in the engine: opened, dealt in, and freed.
//!
//! A part on this host is used directly, once the engine has vouched for it. Any other is reached by
//! frames on the first stream, which its owner's engine serves in order and with no credit, since
//! their bytes always have somewhere to go.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::frame::Frame;
use super::peer::MYSELF;
use super::{Engine, Event, GroupKey, Owner};
use crate::Parts;

pub(super) struct Window {
    pub group: GroupKey,
    pub parts: Arc<Parts>,
    /// By peer. Either end that frees its part tells those that it has dealt with.
    pub dealings: BTreeMap<usize, Dealings>,
}

/// What has passed over the link to one peer, in one window. Puts have rising serial numbers.
#[derive(Debug, Default)]
pub(super) struct Dealings {
    pub rank: usize,
    /// Our last put.
    pub issued: u64,
    /// Our puts up to this one are known to have landed.
    pub confirmed: u64,
    /// The peer's last put to have landed here.
    pub landed: u64,
    /// The peer has freed its part.
    pub freed: bool,
}

/// A place in a window.
#[derive(Debug, Clone, Copy)]
pub struct Place {
    /// The window's id.
    pub window: u64,
    /// Whose part.
    pub rank: usize,
    /// In bytes.
    pub offset: usize,
}

impl Engine {
    /// Starts to serve this rank's part of window `id`. No peer may use it before.
    pub fn open_window(&mut self, group: GroupKey, id: u64, parts: Arc<Parts>) {
        self.close_window(id);
        parts.own().vouched.store(true, Relaxed);
        self.windows.insert(id, Window { group, parts, dealings: BTreeMap::new() });
        if self.groups[group].failure.is_some() {
            self.doubt_windows(group);
        }
    }

    /// Frees this rank's part, and tells the peers that have used it how far their puts got.
    pub fn close_window(&mut self, id: u64) {
        let Some(Window { group, parts, dealings }) = self.windows.remove(&id) else { return };
        // The mark would overtake the notice of a failure, and draw the blame for it.
        if self.groups[group].failure.is_none() {
            parts.own().mark_freed();
        }
        parts.whole.store(false, Relaxed);
        parts.doubt(0..self.groups[group].members.len());
        for (index, Dealings { landed, .. }) in dealings {
            let peer = &mut self.peers[index];
            peer.drop_replies(id);
            // A flush fails without this, so closing must see it delivered.
            peer.owes_delivery |= peer.tell(Frame::Freed { window: id, landed }) && landed > 0;
        }
        self.review_watches();
    }

    pub(super) fn close_windows(&mut self, group: GroupKey) {
        while let Some((&id, _)) = self.windows.iter().find(|(_, window)| window.group == group) {
            self.close_window(id);
        }
    }

    /// The group has ended. Its ranks keep only their own parts, to recover from.
    pub(super) fn doubt_windows(&self, group: GroupKey) {
        let size = self.groups[group].members.len();
        for Window { parts, .. } in self.windows.values().filter(|window| window.group == group) {
            parts.whole.store(false, Relaxed);
            parts.doubt((0..size).filter(|&rank| rank != parts.own_rank));
        }
    }

    /// `peer` is lost, in some groups or in all.
    pub(super) fn strand_windows(&mut self, peer: usize) {
        for window in self.windows.values().filter(|_| peer != MYSELF) {
            window.parts.doubt(self.groups[window.group].rank_of(peer));
        }
        self.review_watches();
    }

    /// The record for `peer`. `None` if the window is closed, or `peer` has no part in it.
    pub(super) fn dealings(&mut self, window: u64, peer: usize) -> Option<&mut Dealings> {
        let Window { group, dealings, .. } = self.windows.get_mut(&window)?;
        Some(match dealings.entry(peer) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let rank = self.groups[*group].rank_of(peer)?;
                new.insert(Dealings { rank, ..Dealings::default() })
            }
        })
    }

    /// Whether `rank`'s part may be used. If not, the access has its event.
    pub(super) fn approach(&mut self, owner: Owner, window: u64, rank: usize) -> bool {
        let Owner { token, group } = owner;
        let peer = self.groups[group].members[rank];
        let is_freed = self.windows.get(&window).is_none_or(|window| {
            window.has_freed(peer) || window.parts.mapped(rank).is_some_and(|part| part.is_freed())
        });
        if self.groups[group].failure.is_some() {
            self.events.push_back(Event::GroupFailed(group));
        } else if self.is_lost(group, rank) {
            self.events.push_back(Event::Lost { token, rank });
        } else if is_freed {
            self.events.push_back(Event::Freed { token, rank });
        } else {
            // Even where the part is mapped, only a link shows its owner's death.
            self.reach(peer);
            return true;
        }
        false
    }

    /// Whether a mapped part may be used, and if so makes it [ready](Parts::ready). If not, the
    /// access has its event.
    pub fn vouch(&mut self, owner: Owner, window: u64, rank: usize) -> bool {
        let is_well = self.approach(owner, window, rank);
        if is_well && let Some(part) = self.windows[&window].parts.mapped(rank) {
            part.vouched.store(true, Relaxed);
        }
        is_well
    }

    /// Tells `rank` that a signal which it may be waiting for has been raised directly.
    pub fn ring(&mut self, group: GroupKey, rank: usize) {
        match self.groups[group].members[rank] {
            MYSELF => self.review_watches(),
            peer => {
                self.peers[peer].accesses().owes_bell = true;
                self.transmit(peer);
            }
        }
    }

    /// The peer will serve nothing more in `window`, where our puts up to `landed` have landed.
    pub(super) fn handle_freed(&mut self, peer: usize, window: u64, landed: u64) {
        if let Some(dealings) = self.dealings(window, peer) {
            let confirmed = dealings.confirmed.max(landed);
            dealings.confirmed = if confirmed >= dealings.issued { u64::MAX } else { confirmed };
            dealings.freed = true;
        }
        self.peers[peer].end_accesses(window, landed, &mut self.events);
        self.review_watches();
    }
}

impl Window {
    pub fn has_freed(&self, peer: usize) -> bool {
        self.dealings.get(&peer).is_some_and(|dealings| dealings.freed)
    }
}
