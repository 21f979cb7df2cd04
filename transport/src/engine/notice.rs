//! Routes control messages. A failure is announced once, and each rank that hears it passes it on.

use super::Engine;
use super::group::{agreement, diagnosis};
use super::peers::MYSELF;
use crate::frame::{Control, Failure, Frame, RankSet};
use crate::outputs::{Event, GroupKey, queue_log};
use crate::payload::Body;
use crate::wire::{Malformed, Wire};
use crate::{Loss, UnboundBuffer};

impl Engine {
    /// Ends a group, unless it has ended already, and tells its members why.
    #[cold]
    pub fn fail(&mut self, key: GroupKey, failure: Failure) {
        self.end_group(key, failure);
        self.route();
    }

    #[cold]
    pub(super) fn end_group(&mut self, key: GroupKey, failure: Failure) {
        let group = &mut self.groups[key];
        if !group.handle_failure(&failure) {
            return;
        }
        // Closing must not wait for a rank that may be the one that has stopped.
        group.members().iter().for_each(|&peer| self.peers[peer].connection.waive_delivery());
        let (group, rank) = (group.id(), group.rank());
        self.diagnoses.remove(&key);
        self.announce(key, &Control::Failed { failure: failure.clone() });
        self.retract_group(key);
        self.out.event(Event::GroupFailed(key));
        queue_log!(self.out, WARN, group, rank, ?failure, "the group has failed");
    }

    /// Tells the group's members why this rank is about to leave. The group goes on.
    pub fn give_reason_to_leave(&mut self, key: GroupKey, reason: String) {
        self.spread_reason_to_leave(key, self.groups[key].rank(), reason);
        self.route();
    }

    fn spread_reason_to_leave(&mut self, key: GroupKey, rank: usize, reason: String) {
        if self.failure(key).is_none() && self.groups[key].note_reason_to_leave(rank, &reason) {
            self.announce(key, &Control::ReasonToLeave { rank, reason });
        }
    }

    /// Tells the neighbours, and everyone who would otherwise see only our connection close.
    pub(super) fn announce(&mut self, key: GroupKey, control: &Control) {
        let mut ranks = self.groups[key].neighbours();
        ranks.merge(&self.connected_ranks(key));
        self.tell(key, ranks.iter(), control);
    }

    pub(super) fn connected_ranks(&self, key: GroupKey) -> RankSet {
        let group = &self.groups[key];
        (0..group.size())
            .filter(|&rank| !self.peers[group.peer(rank)].connection.state().is_idle())
            .collect()
    }

    pub(super) fn tell(
        &mut self,
        key: GroupKey,
        ranks: impl IntoIterator<Item = usize>,
        control: &Control,
    ) {
        let bytes = control.encode();
        for rank in ranks {
            let peer = self.groups[key].peer(rank);
            // An agreement must learn of a rank that cannot be dialled.
            if matches!(control, Control::Vote { .. }) && peer != MYSELF && !self.is_closing {
                self.reach(peer);
            }
            self.tell_peer(peer, self.groups[key].id(), &bytes);
        }
    }

    fn tell_peer(&mut self, peer: usize, group: u64, control: &[u8]) {
        if peer != MYSELF && !self.is_closing {
            self.try_to_reach(peer);
            // SAFETY: `queue` only copies the bytes.
            let body = unsafe { UnboundBuffer::new(control.as_ptr().cast_mut(), control.len()) };
            self.queue(peer, Frame::Control { group, len: control.len() }, Body::Caller(body));
        }
    }

    /// What a rank that still waits on us in this group must hear.
    pub(super) fn final_notices(&self, key: GroupKey) -> Vec<Control> {
        let failed = self.failure(key).cloned().map(|failure| Control::Failed { failure });
        let decision = self.agreements.get(&key).and_then(|it| it.decision()).cloned();
        failed.into_iter().chain(decision.map(|decision| Control::Decided { decision })).collect()
    }

    /// Tells a peer that waits on us in group `id` how that ended.
    pub(super) fn repeat_final_notices(&mut self, peer: usize, id: u64) {
        let live = self.groups.key(id).map(|key| self.final_notices(key));
        let notices = live.or_else(|| self.groups.retired(id).map(<[_]>::to_vec));
        notices.into_iter().flatten().for_each(|notice| self.tell_peer(peer, id, &notice.encode()));
    }

    pub(super) fn handle_control(
        &mut self,
        peer: usize,
        id: u64,
        control: Control,
    ) -> Result<(), Malformed> {
        let Some(key) = self.groups.key(id) else {
            match (self.groups.retired(id), control) {
                (None, Control::StatusQuery { survey, .. }) => {
                    self.tell_peer(peer, id, &Control::NotJoined { survey }.encode())
                }
                (None, control) => self.groups.keep_until_joined(peer, id, control),
                (Some(_), control) if control.expects_answer() => {
                    self.repeat_final_notices(peer, id)
                }
                (Some(_), _) => {}
            }
            return Ok(());
        };
        let (group, out) = (&self.groups[key], &mut self.out);
        let from = group.rank_of(peer).filter(|_| control.is_within(group.size()));
        let from = from.ok_or(Malformed("a control message names a rank outside its group"))?;
        match control {
            Control::Failed { failure } => self.end_group(key, failure),
            Control::ReasonToLeave { rank, reason } => {
                self.spread_reason_to_leave(key, rank, reason)
            }
            Control::Left => {
                self.peers[peer].handle_going(true, out);
                self.groups[key].handle_departure(from);
                self.fail_transfers_with(peer, Some(key));
            }
            Control::Severed => {
                self.groups[key].sever(from, Loss::reported());
                self.fail_transfers_with(peer, Some(key));
            }
            Control::Decided { decision } => {
                agreement(&mut self.agreements, key, group).handle_decision(decision, out)
            }
            Control::Vote { packet } => match agreement(&mut self.agreements, key, group) {
                agreement if agreement.decision().is_none() => {
                    agreement.handle_packet(from, packet, out)
                }
                _ => self.repeat_final_notices(peer, id),
            },
            Control::StatusQuery { survey, stall } => {
                self.surveys.handle_query(group.membership(key), from, (survey, stall), out)
            }
            Control::StatusReply { survey, rank, answer } => {
                self.surveys.handle_answer(key, survey, (rank, answer), out)
            }
            Control::NotJoined { survey } => {
                self.surveys.handle_answer(key, survey, (from, Vec::new()), out)
            }
            query => match diagnosis(&mut self.diagnoses, key, group) {
                Some(diagnosis) => diagnosis.handle_query(from, query, group.calls(), out),
                None => self.repeat_final_notices(peer, id),
            },
        }
        Ok(())
    }
}
