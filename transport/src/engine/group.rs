//! A group is an id and a list of endpoints. It owns no link and no thread.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use slab::Slab;

use super::calls::Calls;
use super::election::Election;
use super::inquiry::Inquiry;
use super::peer::Traffic;
use super::ranks::RankSet;
use super::signal::Signal;
use super::{CallId, Engine, Event, Failure, Label};
use crate::{EndpointInfo, Loss};

/// How many dropped groups are remembered, so that their late frames are not held for ever.
const MAX_RETIRED: usize = 1024;
/// How many signals are kept for groups that this rank has yet to make.
const MAX_PREMATURE: usize = 256;

/// Names a group within one engine, until it is released.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupKey(usize);

impl GroupKey {
    /// A small number that no other open group has.
    #[inline]
    pub fn index(self) -> usize {
        self.0
    }
}

pub(super) struct Group {
    pub id: u64,
    pub rank: usize,
    /// Each rank's index among the engine's peers.
    pub members: Vec<usize>,
    /// The ranks that have dropped the group.
    pub departed: RankSet,
    pub failure: Option<Failure>,
    /// The default tag's calls stand apart, to spare most calls a lookup.
    untagged: Calls,
    tagged: BTreeMap<u32, Calls>,
    pub inquiries: BTreeMap<CallId, Inquiry>,
    pub election: Option<Box<Election>>,
}

impl Group {
    #[inline]
    pub fn calls(&self, tag: u32) -> Option<&Calls> {
        if tag == 0 { Some(&self.untagged) } else { self.tagged.get(&tag) }
    }

    #[inline]
    fn calls_mut(&mut self, tag: u32) -> &mut Calls {
        if tag == 0 { &mut self.untagged } else { self.tagged.entry(tag).or_default() }
    }

    pub fn label(&self, call: CallId) -> Option<Label> {
        self.calls(call.tag)?.label(call.sequence)
    }

    pub fn has_entered(&self, call: CallId) -> bool {
        self.calls(call.tag).is_some_and(|calls| call.sequence <= calls.entered)
    }

    pub fn has_finished(&self, call: CallId) -> bool {
        self.calls(call.tag).is_some_and(|calls| calls.has_finished(call.sequence))
    }

    pub fn rank_of(&self, peer: usize) -> Option<usize> {
        self.members.iter().position(|&member| member == peer)
    }

    /// What a rank that still waits on us must hear.
    pub fn last_words(&self) -> Vec<Signal> {
        let failed = self.failure.clone().map(|failure| Signal::Failed { failure });
        let verdict = self.election.as_ref().and_then(|election| election.verdict());
        failed
            .into_iter()
            .chain(verdict.map(|verdict| Signal::Decided { verdict: verdict.clone() }))
            .collect()
    }
}

/// A group that has been dropped.
struct Retired {
    id: u64,
    last_words: Vec<Signal>,
    /// The peers that had no link to hear them by.
    untold: RankSet,
}

#[derive(Default)]
pub(super) struct Groups {
    live: Slab<Group>,
    keys: HashMap<u64, GroupKey>,
    retired: VecDeque<Retired>,
    /// The peer, group and signal.
    premature: VecDeque<(usize, u64, Signal)>,
}

impl Groups {
    pub fn key(&self, id: u64) -> Option<GroupKey> {
        self.keys.get(&id).copied()
    }

    pub fn keys(&self) -> impl Iterator<Item = GroupKey> {
        self.live.iter().map(|(key, _)| GroupKey(key))
    }

    /// The groups that have timers.
    pub fn troubled(&self) -> Vec<GroupKey> {
        self.keys()
            .filter(|&key| !self[key].inquiries.is_empty() || self[key].election.is_some())
            .collect()
    }

    pub fn retired(&self, id: u64) -> Option<&[Signal]> {
        let retired = self.retired.iter().rev().find(|retired| retired.id == id)?;
        Some(&retired.last_words)
    }

    /// The groups that have ended, and in which a newly linked `peer` may still be waiting for us.
    pub fn ended_with(&self, peer: usize) -> Vec<u64> {
        let live = self.live.iter().map(|(_, group)| group);
        let failed = live.filter(|group| group.failure.is_some() && group.members.contains(&peer));
        let dropped = self.retired.iter().filter(|retired| retired.untold.contains(peer));
        failed.map(|group| group.id).chain(dropped.map(|retired| retired.id)).collect()
    }

    /// Whether no receive will ever be posted in group `id` again.
    pub fn is_over(&self, id: u64) -> bool {
        self.key(id).map_or_else(|| self.retired(id).is_some(), |key| self[key].failure.is_some())
    }

    pub fn keep_for_later(&mut self, peer: usize, id: u64, signal: Signal) {
        if self.premature.len() == MAX_PREMATURE {
            self.premature.pop_front();
        }
        self.premature.push_back((peer, id, signal));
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

impl Engine {
    /// Makes the group `id`, in which this endpoint is `rank`. It takes no communication.
    pub fn join(&mut self, id: u64, rank: usize, endpoints: &[Arc<EndpointInfo>]) -> GroupKey {
        let group = Group {
            id,
            rank,
            members: endpoints.iter().map(|info| self.meet(info)).collect(),
            departed: RankSet::default(),
            failure: None,
            untagged: Calls::default(),
            tagged: BTreeMap::new(),
            inquiries: BTreeMap::new(),
            election: None,
        };
        let key = GroupKey(self.groups.live.insert(group));
        self.groups.keys.insert(id, key);
        let (due, rest): (VecDeque<_>, _) =
            self.groups.premature.drain(..).partition(|&(_, group, _)| group == id);
        self.groups.premature = rest;
        for (peer, _, signal) in due {
            if let Err(error) = self.handle_signal(peer, id, signal) {
                self.lose(peer, error.into());
            }
        }
        key
    }

    /// Drops a group, takes back its transfers, and tells the members that are connected.
    pub fn release(&mut self, key: GroupKey) {
        self.clear_out(key);
        self.close_windows(key);
        let connected = self.connected_ranks(key);
        // A rank that called after the group failed may not have heard why, and would blame us.
        let last_words = [self.groups[key].last_words(), vec![Signal::Left]].concat();
        for signal in &last_words {
            self.signal_ranks(key, connected.iter(), signal);
        }
        self.events.retain(
            |event| !matches!(event, Event::GroupFailed(of) | Event::Shrunk(of) if *of == key),
        );
        let group = self.groups.live.remove(key.0);
        self.groups.keys.remove(&group.id);
        if self.groups.retired.len() == MAX_RETIRED {
            self.groups.retired.pop_front();
        }
        let untold = (0..).zip(group.members).filter(|&(rank, _)| !connected.contains(rank));
        let untold = untold.map(|(_, peer)| peer).collect();
        self.groups.retired.push_back(Retired { id: group.id, last_words, untold });
    }

    /// Takes back a group's transfers, and drops its early messages.
    pub(super) fn clear_out(&mut self, key: GroupKey) {
        self.retract(|owner| owner.group == key);
        self.doubt_windows(key);
        let id = self.groups[key].id;
        for rank in 0..self.groups[key].members.len() {
            self.drop_arrivals(self.groups[key].members[rank], |arrival| {
                arrival.envelope.slot.group == id
            });
        }
    }

    /// Records that this rank has entered its next collective under `tag`, and returns its number.
    #[inline]
    pub fn enter(&mut self, key: GroupKey, tag: u32, label: Label) -> u64 {
        let group = &mut self.groups[key];
        let sequence = group.calls_mut(tag).enter(label);
        if !group.inquiries.is_empty() {
            self.answer_inquiry(key, CallId { tag, sequence });
        }
        self.check_early_labels_of(CallId { tag, sequence });
        sequence
    }

    /// Records that this rank has done its part in a collective.
    #[inline]
    pub fn finish(&mut self, key: GroupKey, call: CallId) {
        self.groups[key].calls_mut(call.tag).finish(call.sequence);
    }

    /// The number of the last call under `tag` that has finished here, with all before it.
    #[inline]
    pub fn completed(&self, key: GroupKey, tag: u32) -> u64 {
        self.groups[key].calls(tag).map_or(0, |calls| calls.completed)
    }

    /// The group's remembered calls, oldest first under each tag, and whether each has finished.
    pub fn recent_calls(&self, key: GroupKey) -> impl Iterator<Item = (CallId, Label, bool)> {
        let group = &self.groups[key];
        [(&0, &group.untagged)].into_iter().chain(&group.tagged).flat_map(|(&tag, calls)| {
            calls
                .recent()
                .map(move |(sequence, label, finished)| (CallId { tag, sequence }, label, finished))
        })
    }

    /// Why the group has ended, if it has.
    #[inline]
    pub fn failure(&self, key: GroupKey) -> Option<&Failure> {
        self.groups[key].failure.as_ref()
    }

    /// Why nothing more will come from `rank`, if that is so.
    pub fn loss(&self, key: GroupKey, rank: usize) -> Option<Loss> {
        let group = &self.groups[key];
        if group.departed.contains(rank) {
            Some(Loss::Left)
        } else {
            self.peers[group.members[rank]].loss().cloned()
        }
    }

    #[inline]
    pub(super) fn is_lost(&self, key: GroupKey, rank: usize) -> bool {
        let group = &self.groups[key];
        group.departed.contains(rank) || self.peers[group.members[rank]].loss().is_some()
    }

    /// What has passed between this endpoint and `rank`'s, in any group.
    pub fn traffic(&self, key: GroupKey, rank: usize) -> Traffic {
        self.peers[self.groups[key].members[rank]].traffic
    }
}
