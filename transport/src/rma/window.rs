//! One open window, and how far each peer has got in it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use super::region::{Region, Regions};
use crate::frame::SignalAdd;
use crate::outputs::GroupKey;

/// A place in a window.
#[derive(Debug, Clone, Copy)]
pub struct Place {
    /// The window's id.
    pub window: u64,
    /// Whose region.
    pub rank: usize,
    /// In bytes.
    pub offset: usize,
}

pub(super) struct Window {
    group: GroupKey,
    /// Each rank's index among the engine's peers.
    members: Arc<[usize]>,
    regions: Arc<Regions>,
    /// By peer, for those that have used a link in this window. They are told when it is freed.
    progress: BTreeMap<usize, PeerProgress>,
}

/// Puts are named by their serial numbers, which rise.
#[derive(Debug, Default)]
struct PeerProgress {
    rank: usize,
    /// Our last put.
    issued: u64,
    /// Our puts up to this one are known to have landed.
    confirmed: u64,
    /// The peer's last put to have landed here.
    landed: u64,
    has_freed: bool,
}

impl Window {
    pub fn new(group: GroupKey, members: Arc<[usize]>, regions: Arc<Regions>) -> Self {
        regions.own().validate();
        Self { group, members, regions, progress: BTreeMap::new() }
    }

    pub fn close(self, has_group_failed: bool) -> Arc<Regions> {
        // Skip the freed flag after a failure, or peers would report it instead of the real cause.
        if !has_group_failed {
            self.own().mark_freed();
        }
        self.invalidate_others();
        self.own().invalidate();
        self.regions
    }

    pub fn group(&self) -> GroupKey {
        self.group
    }

    pub fn own(&self) -> &Region {
        self.regions.own()
    }

    fn own_rank(&self) -> usize {
        self.regions.own_rank()
    }

    pub fn validate(&self, rank: usize) {
        self.regions.mapped(rank).inspect(|region| region.validate());
    }

    pub fn invalidate(&self, peer: usize) {
        let rank = self.rank_of(peer).filter(|&rank| rank != self.own_rank());
        rank.and_then(|rank| self.regions.mapped(rank)).inspect(|region| region.invalidate());
    }

    pub fn invalidate_others(&self) {
        self.regions.invalidate_others();
    }

    fn rank_of(&self, peer: usize) -> Option<usize> {
        self.members.iter().position(|&member| member == peer)
    }

    fn progress(&mut self, peer: usize) -> Option<&mut PeerProgress> {
        Some(match self.progress.entry(peer) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let rank = self.members.iter().position(|&member| member == peer)?;
                new.insert(PeerProgress { rank, ..PeerProgress::default() })
            }
        })
    }

    /// Notes that `peer` uses a link in this window. False if it is not a member.
    pub fn meet(&mut self, peer: usize) -> bool {
        self.progress(peer).is_some()
    }

    /// Whether `peer` has used a link in this window, or is this rank.
    pub fn has_met(&self, peer: usize) -> bool {
        self.progress.contains_key(&peer) || peer == self.members[self.own_rank()]
    }

    pub fn has_said_freed(&self, peer: usize) -> bool {
        self.progress.get(&peer).is_some_and(|progress| progress.has_freed)
    }

    pub fn is_freed(&self, rank: usize) -> bool {
        self.has_said_freed(self.members[rank])
            || self.regions.mapped(rank).is_some_and(Region::is_freed)
    }

    pub fn has_confirmed(&self, peer: usize, serial: u64) -> bool {
        self.progress.get(&peer).is_some_and(|progress| progress.confirmed >= serial)
    }

    /// The ranks, ascending and with their peers, that have yet to confirm a put of ours.
    pub fn unconfirmed(&self) -> Vec<(usize, usize)> {
        let behind = self.progress.iter().filter(|(_, it)| it.confirmed < it.issued);
        let mut ranks: Vec<_> = behind.map(|(&peer, it)| (it.rank, peer)).collect();
        ranks.sort_unstable();
        ranks
    }

    /// Each peer that has used a link, and its last put to have landed.
    pub fn landed(&self) -> impl Iterator<Item = (usize, u64)> {
        self.progress.iter().map(|(&peer, progress)| (peer, progress.landed))
    }

    pub fn handle_issued(&mut self, peer: usize, serial: u64) {
        if let Some(progress) = self.progress(peer) {
            progress.issued = serial;
        }
    }

    pub fn handle_confirmed(&mut self, peer: usize, serial: u64) {
        if let Some(progress) = self.progress(peer) {
            progress.confirmed = progress.confirmed.max(serial);
        }
    }

    /// A frame of the peer's put has landed. True if a wait may be for its signal.
    pub fn handle_landed(&mut self, peer: usize, serial: u64, add: SignalAdd) -> bool {
        if let Some(progress) = self.progress(peer) {
            progress.landed = progress.landed.max(serial);
        }
        self.own().add_to_signal(add)
    }

    pub fn handle_freed(&mut self, peer: usize, landed: u64) {
        if let Some(progress) = self.progress(peer) {
            let confirmed = progress.confirmed.max(landed);
            progress.confirmed = if confirmed >= progress.issued { u64::MAX } else { confirmed };
            progress.has_freed = true;
        }
    }
}
