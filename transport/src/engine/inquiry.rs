//! Finds out why a collective is not finishing.
//!
//! Ranks that disagree on a call may never exchange a frame, so one that has waited a while spreads
//! its label, and whoever sees two labels for one call fails the group. When time runs out, a roll
//! call finds the stragglers. Both travel between neighbours, so neither builds a full mesh.

use std::time::{Duration, Instant};

use super::ranks::RankSet;
use super::signal::Signal;
use super::{CallId, Caller, Engine, Envelope, Failure, GroupKey, Stragglers};

/// The most calls of one group that are inquired into at once.
const MAX_INQUIRIES: usize = 4096;
/// How many of a peer's early messages a new call compares itself with.
const EARLY_LOOK: usize = 32;
/// How long an inquiry outlives its call here, so that its echoes are known for what they are.
const AFTERLIFE: Duration = Duration::from_secs(5);
/// A roll call's news is passed on in batches this far apart.
const GOSSIP: Duration = Duration::from_millis(5);
/// After this long, ranks that have not answered through their neighbours are asked directly.
const ASK_DIRECTLY: Duration = Duration::from_millis(200);
/// After this long, they are taken not to answer.
const ROLL_CALL: Duration = Duration::from_millis(600);

#[derive(Debug, Default)]
pub(super) struct Inquiry {
    /// The first label heard for the call.
    witness: Option<Caller>,
    /// We wait in the call, and no rank can finish it before all have entered.
    needs_all: bool,
    omen: Option<Failure>,
    roll: Option<Roll>,
    expires: Option<Instant>,
}

#[derive(Debug, Default)]
struct Roll {
    entered: RankSet,
    answered: RankSet,
    has_news: bool,
    next_gossip: Option<Instant>,
    /// Set where the time limit passed.
    clerk: Option<Clerk>,
}

#[derive(Debug, Clone, Copy)]
struct Clerk {
    limit: Duration,
    began: Instant,
    asked_directly: bool,
}

impl Roll {
    fn signal(&self, call: CallId) -> Signal {
        Signal::RollCall { call, entered: self.entered.clone(), answered: self.answered.clone() }
    }
}

impl Engine {
    fn inquiry(&mut self, key: GroupKey, call: CallId) -> Option<&mut Inquiry> {
        let group = &mut self.groups[key];
        let room = group.inquiries.len() < MAX_INQUIRIES || group.inquiries.contains_key(&call);
        (group.failure.is_none() && room).then(|| group.inquiries.entry(call).or_default())
    }

    /// Asks the group whether it made the same call. `needs_all` says that no rank can finish the
    /// call before all have entered it.
    pub fn ask(&mut self, key: GroupKey, call: CallId, needs_all: bool) {
        let group = &self.groups[key];
        let Some(caller) = group.label(call).map(|label| Caller { rank: group.rank, label }) else {
            return;
        };
        let awaited =
            (0..group.members.len()).filter(|&rank| self.peers[group.members[rank]].is_awaited());
        self.signal_ranks(key, awaited.collect::<Vec<_>>(), &Signal::Question { call, caller });
        self.handle_question(key, call, caller);
        if let Some(inquiry) = self.inquiry(key, call) {
            inquiry.needs_all = needs_all;
        }
    }

    pub(super) fn handle_question(&mut self, key: GroupKey, call: CallId, caller: Caller) {
        self.compare_with_own(key, call, caller);
        let Some(inquiry) = self.inquiry(key, call) else { return };
        match inquiry.witness {
            Some(witness) if witness.label != caller.label => {
                self.fail_differing(key, call.sequence, witness, caller)
            }
            Some(_) => {}
            None => {
                inquiry.witness = Some(caller);
                self.signal_ranks(
                    key,
                    self.neighbours(key).iter(),
                    &Signal::Question { call, caller },
                );
            }
        }
    }

    fn compare_with_own(&mut self, key: GroupKey, call: CallId, other: Caller) {
        let group = &self.groups[key];
        if let Some(label) = group.label(call).filter(|&label| label != other.label) {
            self.fail_differing(key, call.sequence, Caller { rank: group.rank, label }, other);
        }
    }

    /// A message that no receive takes may belong to a call that we made differently.
    pub(super) fn check_early_label(&mut self, peer: usize, Envelope { slot, label }: Envelope) {
        let call = CallId { tag: slot.tag, sequence: slot.sequence };
        if let Some(key) = self.groups.key(slot.group)
            && self.groups[key].label(call).is_some_and(|own| own != label)
            && let Some(rank) = self.groups[key].rank_of(peer)
        {
            self.compare_with_own(key, call, Caller { rank, label });
        }
    }

    pub(super) fn check_early_labels(&mut self, peer: usize) {
        let early: Vec<_> =
            self.peers[peer].arrivals.values().map(|arrival| arrival.envelope).collect();
        for envelope in early {
            self.check_early_label(peer, envelope);
        }
    }

    /// We have entered `call`, perhaps after a message of it came. The patrol finds one that lies
    /// too deep for this.
    #[inline]
    pub(super) fn check_early_labels_of(&mut self, call: CallId) {
        let mut at = 0;
        while let Some(&peer) = self.active.get(at) {
            let arrivals = &self.peers[peer].arrivals;
            if !arrivals.is_empty() {
                self.check_oldest_labels(peer, call);
            }
            at += 1;
        }
    }

    fn check_oldest_labels(&mut self, peer: usize, call: CallId) {
        let oldest = self.peers[peer].arrivals.values().take(EARLY_LOOK);
        let differing = oldest.map(|arrival| arrival.envelope).find(|Envelope { slot, label }| {
            let own = || self.groups[self.groups.key(slot.group)?].label(call);
            (slot.tag, slot.sequence) == (call.tag, call.sequence)
                && own().is_some_and(|own| own != *label)
        });
        if let Some(envelope) = differing {
            self.check_early_label(peer, envelope);
        }
    }

    /// We have entered a call that others may have asked about.
    pub(super) fn answer_inquiry(&mut self, key: GroupKey, call: CallId) {
        let group = &mut self.groups[key];
        let Some(inquiry) = group.inquiries.get_mut(&call) else { return };
        if let Some(roll) = &mut inquiry.roll {
            roll.has_news |= roll.entered.insert(group.rank);
        }
        if let Some(witness) = inquiry.witness {
            self.compare_with_own(key, call, witness);
        }
    }

    pub(super) fn handle_omen(&mut self, key: GroupKey, call: CallId, failure: Failure) {
        if !self.groups[key].has_entered(call) {
            self.fail(key, failure);
        } else if let Some(inquiry) =
            self.inquiry(key, call).filter(|inquiry| inquiry.omen.is_none())
        {
            inquiry.omen = Some(failure.clone());
            self.signal_ranks(key, self.neighbours(key).iter(), &Signal::Omen { call, failure });
        }
    }

    /// A call has outlasted its `limit`. Unless it finishes first, the group fails once the
    /// stragglers are known.
    pub fn call_the_roll(&mut self, key: GroupKey, call: CallId, limit: Duration, now: Instant) {
        // Our own calls are few, and must not be crowded out by others' inquiries.
        let inquiry = self.groups[key].inquiries.entry(call).or_default();
        inquiry.roll.get_or_insert_default().clerk =
            Some(Clerk { limit, began: now, asked_directly: false });
        self.handle_roll_call(
            key,
            self.groups[key].rank,
            call,
            &RankSet::default(),
            &RankSet::default(),
        );
    }

    pub(super) fn handle_roll_call(
        &mut self,
        key: GroupKey,
        from: usize,
        call: CallId,
        entered: &RankSet,
        answered: &RankSet,
    ) {
        let (me, has_entered) = (self.groups[key].rank, self.groups[key].has_entered(call));
        let Some(inquiry) = self.inquiry(key, call) else { return };
        let roll = inquiry.roll.get_or_insert_default();
        roll.has_news |=
            roll.entered.merge(entered) | roll.answered.merge(answered) | roll.answered.insert(me);
        roll.has_news |= has_entered && roll.entered.insert(me);
        if !answered.contains(me) {
            let answer = roll.signal(call);
            self.signal_ranks(key, [from], &answer);
        }
    }

    pub(super) fn advance_inquiries(&mut self, key: GroupKey, now: Instant) -> Option<Instant> {
        let calls: Vec<_> = self.groups[key].inquiries.keys().copied().collect();
        calls.into_iter().filter_map(|call| self.advance_inquiry(key, call, now)).min()
    }

    fn advance_inquiry(&mut self, key: GroupKey, call: CallId, now: Instant) -> Option<Instant> {
        let group = &mut self.groups[key];
        let (me, size, finished) = (group.rank, group.members.len(), group.has_finished(call));
        let inquiry = group.inquiries.get_mut(&call)?;
        if finished && *inquiry.expires.get_or_insert(now + AFTERLIFE) <= now {
            group.inquiries.remove(&call);
            return None;
        }
        if !finished
            && inquiry.needs_all
            && inquiry.omen.is_none()
            && let Some((rank, loss)) =
                (0..size).find_map(|rank| Some((rank, self.loss(key, rank)?)))
        {
            self.handle_omen(key, call, Failure::Lost { rank, witness: me, loss });
        }
        let gossip = self.gossip(key, call, now);
        let verdict = if finished { None } else { self.close_roll(key, call, now) };
        gossip.into_iter().chain(verdict).min()
    }

    fn roll(&mut self, key: GroupKey, call: CallId) -> Option<&mut Roll> {
        self.groups[key].inquiries.get_mut(&call)?.roll.as_mut()
    }

    fn gossip(&mut self, key: GroupKey, call: CallId, now: Instant) -> Option<Instant> {
        let roll = self.roll(key, call).filter(|roll| roll.has_news)?;
        if roll.next_gossip.is_some_and(|at| now < at) {
            return roll.next_gossip;
        }
        (roll.has_news, roll.next_gossip) = (false, Some(now + GOSSIP));
        let news = roll.signal(call);
        self.signal_ranks(key, self.neighbours(key).iter(), &news);
        None
    }

    /// Fails the group if our own roll call is over, or says when to look again.
    fn close_roll(&mut self, key: GroupKey, call: CallId, now: Instant) -> Option<Instant> {
        let (size, label) = (self.groups[key].members.len(), self.groups[key].label(call)?);
        let roll = self.roll(key, call)?;
        let clerk = roll.clerk.as_mut()?;
        let silent: Vec<_> = (0..size).filter(|&rank| !roll.answered.contains(rank)).collect();
        if silent.is_empty() || clerk.began + ROLL_CALL <= now {
            let missing =
                Stragglers((0..size).filter(|&rank| !roll.entered.contains(rank)).collect());
            let after = clerk.limit;
            self.fail(key, Failure::TimedOut { sequence: call.sequence, label, after, missing });
            return None;
        }
        let began = clerk.began;
        if now < began + ASK_DIRECTLY {
            return Some(began + ASK_DIRECTLY);
        }
        if !std::mem::replace(&mut clerk.asked_directly, true) {
            let question = roll.signal(call);
            self.signal_ranks(key, silent, &question);
        }
        Some(began + ROLL_CALL)
    }
}
