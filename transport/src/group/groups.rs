//! A group is an id and a list of endpoints. It owns no link and no thread.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use slab::Slab;

use super::calls::CallLog;
use super::survey::Membership;
use crate::Loss;
use crate::frame::{Control, Failure, RankSet, neighbours};
use crate::outputs::GroupKey;

/// How many released groups are remembered, so that their late frames are not held for ever.
const MAX_RETIRED: usize = 1024;
/// How many control messages are kept for groups that this rank has yet to join.
const MAX_PREMATURE: usize = 256;

pub(crate) struct Group {
    id: u64,
    rank: usize,
    /// Each rank's index among the engine's peers.
    members: Arc<[usize]>,
    /// The ranks that have released the group.
    departed: RankSet,
    /// The ranks that were lost while the group existed. They stay lost in it, whatever links follow.
    severed: BTreeMap<usize, Loss>,
    /// What the loss of a rank will be, if it has said why it leaves.
    quitting: BTreeMap<usize, Loss>,
    failure: Option<Failure>,
    calls: CallLog,
}

impl Group {
    pub fn id(&self) -> u64 {
        self.id
    }

    /// This endpoint's rank.
    pub fn rank(&self) -> usize {
        self.rank
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    #[inline]
    pub fn members(&self) -> &Arc<[usize]> {
        &self.members
    }

    #[inline]
    pub fn peer(&self, rank: usize) -> usize {
        self.members[rank]
    }

    pub fn rank_of(&self, peer: usize) -> Option<usize> {
        self.members.iter().position(|&member| member == peer)
    }

    pub fn membership(&self, group: GroupKey) -> Membership {
        Membership { group, rank: self.rank, size: self.size() }
    }

    pub fn neighbours(&self) -> RankSet {
        neighbours(self.rank, self.size())
    }

    #[inline]
    pub fn has_departed(&self, rank: usize) -> bool {
        self.departed.contains(rank)
    }

    /// Why `rank` is lost in this group, though its endpoint may have a link.
    #[inline]
    pub fn loss(&self, rank: usize) -> Option<&Loss> {
        if self.has_departed(rank) {
            Some(&Loss::Left)
        } else if self.severed.is_empty() {
            None
        } else {
            self.severed.get(&rank)
        }
    }

    /// The loss of `rank`, in its own words if it has given any.
    pub fn explain<'a>(&'a self, rank: usize, loss: &'a Loss) -> &'a Loss {
        self.quitting.get(&rank).unwrap_or(loss)
    }

    /// Keeps a rank's first reason. True if this is it.
    pub fn note_reason_to_leave(&mut self, rank: usize, reason: &str) -> bool {
        let is_first = !self.quitting.contains_key(&rank);
        self.quitting.entry(rank).or_insert_with(|| Loss::Quit { reason: reason.to_owned() });
        is_first
    }

    pub fn sever(&mut self, rank: usize, loss: Loss) {
        self.severed.entry(rank).or_insert(loss);
    }

    pub fn handle_departure(&mut self, rank: usize) {
        self.departed.insert(rank);
    }

    #[inline]
    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    /// Keeps the first failure. True if this is it.
    pub fn handle_failure(&mut self, failure: &Failure) -> bool {
        let is_first = self.failure.is_none();
        self.failure.get_or_insert_with(|| failure.clone());
        is_first
    }

    #[inline]
    pub fn calls(&self) -> &CallLog {
        &self.calls
    }

    #[inline]
    pub fn calls_mut(&mut self) -> &mut CallLog {
        &mut self.calls
    }
}

/// A group that has been released.
struct Retired {
    id: u64,
    final_notices: Vec<Control>,
    peers: RankSet,
    /// The peers that may not have had the notices, for want of a link.
    untold: RankSet,
}

#[derive(Default)]
pub(crate) struct Groups {
    live: Slab<Group>,
    keys: HashMap<u64, GroupKey>,
    retired: VecDeque<Retired>,
    /// Control messages for groups not yet joined, each with its peer and its group's id.
    premature: VecDeque<(usize, u64, Control)>,
}

impl Groups {
    /// Also gives the control messages that came for the group before, each with its peer.
    pub fn join(
        &mut self,
        id: u64,
        rank: usize,
        members: Arc<[usize]>,
    ) -> (GroupKey, Vec<(usize, Control)>) {
        let (departed, severed, failure, calls) = Default::default();
        let key = GroupKey(self.live.insert(Group {
            id,
            rank,
            members,
            departed,
            severed,
            quitting: BTreeMap::new(),
            failure,
            calls,
        }));
        self.keys.insert(id, key);
        let (due, rest): (VecDeque<_>, _) = self.premature.drain(..).partition(|it| it.1 == id);
        self.premature = rest;
        (key, due.into_iter().map(|(peer, _, control)| (peer, control)).collect())
    }

    /// Forgets a group but for its final notices, which the ranks in `told` have been sent.
    pub fn retire(&mut self, key: GroupKey, final_notices: Vec<Control>, told: &RankSet) {
        let Group { id, members, .. } = self.live.remove(key.0);
        self.keys.remove(&id);
        if self.retired.len() == MAX_RETIRED {
            self.retired.pop_front();
        }
        let untold = (0..members.len()).filter(|&rank| !told.contains(rank));
        let untold = untold.map(|rank| members[rank]).collect();
        self.retired.push_back(Retired {
            id,
            final_notices,
            peers: members.iter().copied().collect(),
            untold,
        });
    }

    /// `peer` has a new link after this `loss`, which stands in all its groups. Gives those groups,
    /// each with the peer's rank.
    pub fn sever(&mut self, peer: usize, loss: &Loss) -> Vec<(GroupKey, usize)> {
        for retired in self.retired.iter_mut().filter(|retired| retired.peers.contains(peer)) {
            retired.untold.insert(peer);
        }
        let sever = |(key, group): (usize, &mut Group)| {
            let rank = group.rank_of(peer)?;
            group.sever(rank, loss.clone());
            Some((GroupKey(key), rank))
        };
        self.live.iter_mut().filter_map(sever).collect()
    }

    pub fn key(&self, id: u64) -> Option<GroupKey> {
        self.keys.get(&id).copied()
    }

    /// The final notices of group `id`, if it has been released.
    pub fn retired(&self, id: u64) -> Option<&[Control]> {
        let retired = self.retired.iter().rev().find(|retired| retired.id == id)?;
        Some(&retired.final_notices)
    }

    /// The groups that have ended, and in which a newly linked `peer` may still be waiting for us.
    pub fn ended_with(&self, peer: usize) -> Vec<u64> {
        let live = self.live.iter().map(|(_, group)| group);
        let failed = live.filter(|group| group.failure.is_some() && group.members.contains(&peer));
        let released = self.retired.iter().filter(|retired| retired.untold.contains(peer));
        failed.map(|group| group.id).chain(released.map(|retired| retired.id)).collect()
    }

    /// Whether no receive will ever be posted in group `id` again.
    pub fn is_over(&self, id: u64) -> bool {
        self.key(id).map_or_else(|| self.retired(id).is_some(), |key| self[key].failure.is_some())
    }

    pub fn keep_until_joined(&mut self, peer: usize, id: u64, control: Control) {
        if self.premature.len() == MAX_PREMATURE {
            self.premature.pop_front();
        }
        self.premature.push_back((peer, id, control));
    }
}

impl Index<GroupKey> for Groups {
    type Output = Group;

    #[inline]
    fn index(&self, key: GroupKey) -> &Group {
        &self.live[key.0]
    }
}

impl IndexMut<GroupKey> for Groups {
    #[inline]
    fn index_mut(&mut self, key: GroupKey) -> &mut Group {
        &mut self.live[key.0]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_control_message_waits_for_its_group() {
        let mut groups = Groups::default();
        groups.keep_until_joined(3, 7, Control::Left);
        groups.keep_until_joined(4, 8, Control::Left);
        assert!(!groups.is_over(7));
        assert_eq!(groups.join(7, 0, [0, 3].into()).1, [(3, Control::Left)]);
        assert_eq!(groups.join(8, 0, [0, 4].into()).1, [(4, Control::Left)]);
    }

    #[test]
    fn the_first_failure_stands_and_a_peer_that_links_later_is_told() {
        let (mut groups, failure) =
            (Groups::default(), |rank| Failure::Aborted { rank, reason: String::new() });
        let (key, _) = groups.join(7, 0, [0, 3, 4].into());
        assert_eq!([1, 2].map(|rank| groups[key].handle_failure(&failure(rank))), [true, false]);
        assert_eq!(groups[key].failure(), Some(&failure(1)));
        assert!(
            groups.is_over(7) && groups.ended_with(3) == [7] && groups.ended_with(5).is_empty()
        );

        groups.retire(key, vec![Control::Left], &[0, 1].into_iter().collect());
        assert!(
            groups.is_over(7) && groups.ended_with(3).is_empty() && groups.ended_with(4) == [7]
        );
        assert_eq!(groups.retired(7), Some(&[Control::Left][..]));
    }
}
