//! Routes what the caller does with a group: join, call, diagnose, shrink and release.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Engine;
use super::peers::MYSELF;
use crate::frame::{CallId, Caller, Control, Failure, Label};
use crate::group::{Agreement, Diagnosis, Group, Outcome};
use crate::outputs::{Action, Event, GroupKey, Owner};
use crate::{EndpointInfo, Loss};

impl Engine {
    /// Makes the group `id`, in which this endpoint is `rank`. It takes no communication.
    pub fn join(&mut self, id: u64, rank: usize, endpoints: &[Arc<EndpointInfo>]) -> GroupKey {
        let members = endpoints.iter().map(|info| self.peers.meet(info)).collect();
        let (key, premature) = self.groups.join(id, rank, members);
        for (peer, control) in premature {
            if let Err(error) = self.handle_control(peer, id, control) {
                self.lose(peer, error.into());
            }
            self.route();
        }
        key
    }

    /// The key of group `id`, if it is open.
    pub fn group_key(&self, id: u64) -> Option<GroupKey> {
        self.groups.key(id)
    }

    /// The group's ranks on this host outnumber its cores.
    pub fn note_crowding(&mut self, key: GroupKey) {
        let me = self.peers[MYSELF].info.clone();
        for &peer in self.groups[key].members().iter() {
            let peer = &mut self.peers[peer];
            peer.shares_cores |= peer.info.host_id == me.host_id;
        }
    }

    /// Forgets a group, takes back its transfers, and tells the members that are connected.
    pub fn release(&mut self, key: GroupKey) {
        self.retract_group(key);
        self.route();
        self.rma.windows_of(key).into_iter().for_each(|window| self.close_window(window));
        // A rank that called after the group failed may not have heard why, and would blame us.
        let notices = [self.final_notices(key), vec![Control::Left]].concat();
        let connected = self.connected_ranks(key);
        notices.iter().for_each(|notice| self.tell(key, connected.iter(), notice));
        self.out.events.retain(
            |event| !matches!(event, Event::GroupFailed(of) | Event::Shrunk(of) if *of == key),
        );
        self.close_arena(key);
        self.diagnoses.remove(&key);
        self.agreements.remove(&key);
        self.surveys.handle_release(key);
        self.groups.retire(key, notices, &connected);
    }

    /// Takes back a group's transfers, and discards its unexpected messages.
    pub(super) fn retract_group(&mut self, key: GroupKey) {
        let (is_ours, id) = (|owner: &Owner| owner.group == key, self.groups[key].id());
        self.cancel_receives(&self.receives.select(is_ours));
        for &index in self.groups[key].members().iter() {
            let peer = &mut self.peers[index];
            peer.sender.retract_where(is_ours, &mut self.out);
            peer.matcher.discard_where(|group, _| group == id, &mut self.pool, &mut self.out);
            self.rma.retract_where(index, is_ours, &mut self.out);
        }
        self.arenas.handle_group_ended(key);
        self.rma.cancel_waits_of(key);
        self.rma.handle_group_ended(key);
    }

    /// Records that this rank has entered its next collective under `tag`, and returns its number.
    #[inline]
    pub fn enter(&mut self, key: GroupKey, tag: u32, label: Label) -> u64 {
        let sequence = self.groups[key].calls_mut().enter(tag, label);
        if !self.diagnoses.is_empty() || !self.peers.busy().is_empty() {
            self.compare_with_earlier_callers(key, CallId { tag, sequence });
        }
        sequence
    }

    /// Other ranks may have asked about a call, or sent its messages, before this rank entered it.
    fn compare_with_earlier_callers(&mut self, key: GroupKey, call: CallId) {
        if let Some(diagnosis) = self.diagnoses.get_mut(&key) {
            diagnosis.handle_entry(call, self.groups[key].calls(), &mut self.out);
        }
        for place in 0..self.peers.busy().len() {
            let peer = self.peers.busy()[place];
            if let Some(label) = self.peers[peer].matcher.peek_label(self.groups[key].id(), call) {
                self.compare_labels(key, peer, call, label);
            }
        }
        self.route();
    }

    /// Fails the group if an unexpected message from `peer` shows that it made `call` differently.
    pub(super) fn compare_labels(
        &mut self,
        key: GroupKey,
        peer: usize,
        call: CallId,
        label: Label,
    ) {
        let group = &self.groups[key];
        if let Some(own) = group.calls().label(call).filter(|&own| own != label)
            && let Some(rank) = group.rank_of(peer)
            && let Some(failure) = Failure::if_differing(
                call,
                Caller { rank: group.rank(), label: own },
                Caller { rank, label },
            )
        {
            self.out.action(Action::Fail { group: key, failure });
        }
    }

    /// Records that this rank has done its part in a collective.
    #[inline]
    pub fn finish(&mut self, key: GroupKey, call: CallId) {
        self.groups[key].calls_mut().finish(call);
    }

    /// The number of the last call under `tag` that has finished here, with all before it.
    #[inline]
    pub fn completed(&self, key: GroupKey, tag: u32) -> u64 {
        self.groups[key].calls().completed(tag)
    }

    /// The number of the latest call under `tag`, or 0.
    #[inline]
    pub fn entered(&self, key: GroupKey, tag: u32) -> u64 {
        self.groups[key].calls().entered(tag)
    }

    /// The label of a call that has been entered and is still remembered.
    pub fn label(&self, key: GroupKey, call: CallId) -> Option<Label> {
        self.groups[key].calls().label(call)
    }

    /// The tags other than 0 that were used last, at most `most` of them, and whether that is all.
    pub fn latest_tags(&self, key: GroupKey, most: usize) -> (Vec<u32>, bool) {
        self.groups[key].calls().latest_tags(most)
    }

    /// The group's remembered calls, oldest first under each tag, and whether each has finished.
    pub fn recent_calls(&self, key: GroupKey) -> impl Iterator<Item = (CallId, Label, bool)> {
        self.groups[key].calls().recent()
    }

    /// Why the group has ended, if it has.
    #[inline]
    pub fn failure(&self, key: GroupKey) -> Option<&Failure> {
        self.groups[key].failure()
    }

    /// Why nothing more will come from `rank`, if that is so.
    pub fn loss(&self, key: GroupKey, rank: usize) -> Option<Loss> {
        self.peers.loss(&self.groups[key], rank).cloned()
    }

    /// Asks the group whether it made the same call. `needs_all` says that no rank can finish the
    /// call before all have entered it.
    pub fn ask(&mut self, key: GroupKey, call: CallId, needs_all: bool) {
        let group = &self.groups[key];
        let awaited = (0..group.size()).filter(|&rank| self.is_awaited(group.peer(rank))).collect();
        if let Some(diagnosis) = diagnosis(&mut self.diagnoses, key, group) {
            diagnosis.ask(call, needs_all, awaited, group.calls(), &mut self.out);
        }
        self.route();
    }

    /// A call has outlasted its `limit`. Unless it finishes first, the group fails once the
    /// stragglers are known. `handle_time` must follow.
    pub fn find_stragglers(&mut self, key: GroupKey, call: CallId, limit: Duration) {
        if let Some(diagnosis) = diagnosis(&mut self.diagnoses, key, &self.groups[key]) {
            diagnosis.find_stragglers(call, limit);
        }
    }

    /// Starts to agree on the group's survivors, and on the least of their values of `completed`.
    /// Ranks that do not do likewise within `limit` are left out, and so are those that the caller
    /// knows to be `gone`.
    pub fn agree(
        &mut self,
        key: GroupKey,
        completed: u64,
        gone: &[usize],
        limit: Duration,
        now: Instant,
    ) {
        agreement(&mut self.agreements, key, &self.groups[key]).enter(completed, gone, limit, now);
        self.run_group_timers(now);
    }

    /// How the group's agreement ended, if it has.
    pub fn agreement(&self, key: GroupKey) -> Option<&Outcome> {
        self.agreements.get(&key)?.outcome()
    }

    pub(super) fn run_group_timers(&mut self, now: Instant) -> Option<Instant> {
        let (mut next, out) = (self.surveys.handle_time(now), &mut self.out);
        let loss = |key, rank| self.peers.loss(&self.groups[key], rank).cloned();
        self.diagnoses.retain(|&key, diagnosis| {
            let group = &self.groups[key];
            let first_loss = || (0..group.size()).find_map(|rank| Some((rank, loss(key, rank)?)));
            let obstacle = |rank| self.peers.obstacle(group, rank);
            next = next
                .into_iter()
                .chain(diagnosis.handle_time(now, group.calls(), first_loss, obstacle, out))
                .min();
            !diagnosis.is_idle()
        });
        for (&key, agreement) in &mut self.agreements {
            let contact = |rank| self.peers.contact(&self.groups[key], rank);
            next = next.into_iter().chain(agreement.handle_time(now, contact, out)).min();
        }
        self.route();
        next
    }
}

/// The group's diagnosis, which starts when it is first needed. A failed group has none.
pub(super) fn diagnosis<'a>(
    all: &'a mut BTreeMap<GroupKey, Diagnosis>,
    key: GroupKey,
    group: &Group,
) -> Option<&'a mut Diagnosis> {
    let new = || Diagnosis::new(key, group.rank(), group.size());
    group.failure().is_none().then(|| all.entry(key).or_insert_with(new))
}

/// The group's agreement, which starts when it is first needed.
pub(super) fn agreement<'a>(
    all: &'a mut BTreeMap<GroupKey, Agreement>,
    key: GroupKey,
    group: &Group,
) -> &'a mut Agreement {
    all.entry(key).or_insert_with(|| Agreement::new(key, group.rank(), group.size()))
}
