//! Decides whether each error was the right one, and came in time.

use std::time::Duration;

use super::collective::Kind;
use super::network::PEER_TIMEOUT;
use super::program::Membership;
use super::scenario::{Incident, LAST_CALL_AT, Work};
use super::task::{Purpose, Task};
use super::world::World;
use crate::Error;

/// How soon a death, a mismatch or an abort must be reported.
pub const PROMPTLY: Duration = Duration::from_secs(1);
/// How long a timeout may take to find the stragglers.
const STRAGGLER_QUERY: Duration = Duration::from_millis(700);

impl World<'_> {
    pub fn check_outcomes(&self) {
        for (me, rank) in self.ranks.iter().enumerate() {
            for task in &rank.program.tasks {
                assert!(
                    task.is_untouched(),
                    "rank {me}'s buffer was written after its request had ended"
                );
                let Some((at, outcome)) = &task.ended else { continue };
                let membership = rank.program.group(task.group);
                match outcome {
                    Ok(_) => self.check_barrier(me, task, *at),
                    Err(error) if task.invited(error, membership.members.len()) => {}
                    Err(error) => {
                        assert!(
                            self.is_fair(me, task, membership, error),
                            "rank {me} got the wrong error: {error}"
                        );
                        assert!(
                            *at <= self.deadline(task),
                            "rank {me} got its error late, at {at:?}: {error}"
                        );
                    }
                }
            }
            let is_harmless = match self.scenario.incident {
                Incident::Cut { .. } => self.cut().is_none_or(|cut| cut.is_short()),
                ref incident => matches!(incident, Incident::Healthy | Incident::Pause { .. }),
            };
            if is_harmless {
                assert!(self.has_finished(me), "rank {me} did not finish");
                assert_eq!(rank.program.unconfirmed, 0, "rank {me}'s goodbye was not confirmed");
            }
        }
        // A call that only its own rank refuses is an error there, and holds up nobody who need not wait.
        if let Incident::Mismatch { rank, call, .. } = self.scenario.incident
            && !self.ranks[rank].program.tasks.iter().any(|task| {
                task.purpose == Purpose::Collective(call)
                    && matches!(task.ended, Some((_, Err(Error::Refused { .. }))))
            })
        {
            let noticed =
                |me: usize| self.ranks[me].program.group(0).left.is_none_or(|(_, knew)| knew);
            assert!((0..self.ranks.len()).any(noticed), "nobody noticed the mismatch");
        }
        self.check_conversations();
        self.check_shrinks();
    }

    /// Whether `me` did all of the program, with no error.
    pub fn has_finished(&self, me: usize) -> bool {
        let program = &self.ranks[me].program;
        let has_ended = program.tasks.iter().all(|task| task.ended.is_some());
        program.failed_at.is_none() && program.next_item == self.scenario.items.len() && has_ended
    }

    /// When each rank that did so began the same call as `task`.
    fn entries(&self, me: usize, task: &Task) -> Vec<Duration> {
        let alike = |other: &&Task| (other.group, other.purpose) == (task.group, task.purpose);
        let members = &self.ranks[me].program.group(task.group).members;
        members
            .iter()
            .filter_map(|&member| Some(self.ranks[member].program.tasks.iter().find(alike)?.began))
            .collect()
    }

    fn check_barrier(&self, me: usize, task: &Task, ended: Duration) {
        if matches!(task.purpose, Purpose::Collective(call) if call.kind == Kind::Barrier) {
            let entered =
                self.entries(me, task).into_iter().filter(|&began| began <= ended).count();
            assert_eq!(
                entered,
                self.ranks[me].program.group(task.group).members.len(),
                "rank {me} left a barrier early"
            );
        }
    }

    /// Whether the two have been cut off from each other at any time.
    pub fn is_cut(&self, one: usize, other: usize) -> bool {
        self.network.lock().cut.as_ref().is_some_and(|cut| cut.parts(one, other))
    }

    fn is_fair(&self, me: usize, task: &Task, membership: &Membership, error: &Error) -> bool {
        let (incident, members) = (&self.scenario.incident, &membership.members);
        match error {
            Error::Closed { .. } => membership.left.is_some(),
            Error::Cancelled { .. } => task.cancel_at <= self.now,
            Error::PeerLost { peer, .. } => {
                members[peer.rank] == peer.pid as usize
                    && self.may_blame(me, task, members[peer.rank])
            }
            Error::Unreachable { peer, from, .. } => {
                self.is_cut(members[peer.rank], members[*from])
            }
            &Error::Aborted { rank, .. } => {
                self.ranks[members[rank]].program.ended.contains(&membership.group.id)
                    || matches!(*incident, Incident::Abort { rank: culprit, .. } if culprit == members[rank])
            }
            Error::Mismatch { ranks, calls, .. } => {
                task.group == 0
                    && calls[0] != calls[1]
                    && matches!(incident, Incident::Mismatch { rank, .. } if ranks.contains(rank))
            }
            Error::TimedOut { ranks: named, .. } => match incident {
                // It wakes to the news that all have entered, and they are gone.
                Incident::Straggle { ranks, stopped: true, .. } if ranks.contains(&me) => true,
                Incident::Straggle { ranks, .. } if task.group == 0 => {
                    named.len() == ranks.len() && named.iter().all(|rank| ranks.contains(rank))
                }
                // A decision may count ranks that have since stopped or been cut off.
                Incident::Straggle { ranks, .. } => {
                    named.iter().all(|&rank| ranks.contains(&members[rank]))
                }
                // A shrink or a grow has a limit, and a call that timed out in it ended the group.
                _ => self.cut().is_some() && !self.ranks[me].program.changes.is_empty(),
            },
            _ => false,
        }
    }

    /// Only a first cause may be blamed: neither a rank that left over the group's failure, nor one
    /// that had done its part.
    fn may_blame(&self, me: usize, task: &Task, accused: usize) -> bool {
        let rank = &self.ranks[accused];
        let is_cut_off = (0..self.ranks.len()).any(|other| self.is_cut(accused, other));
        if rank.crashed || is_cut_off {
            return true;
        }
        // A rank that leaves a failed group does not wait for its notice to arrive, so a reset may destroy it.
        let has_failed =
            rank.program.groups.iter().flatten().any(|it| matches!(it.left, Some((_, true))));
        if rank.exited.is_some() && has_failed && self.network.lock().has_reset(accused) {
            return true;
        }
        // Whoever was stopped, or in a group that others never made, may have missed all notices.
        let was_away =
            !self.ranks[me].stopped_until.is_zero() || task.group >= self.scenario.groups.len();
        match rank.program.groups.get(task.group).and_then(|membership| membership.as_ref()?.left) {
            _ if was_away => rank.exited.is_some(),
            Some((_, knew)) => {
                !knew
                    && (!self.has_finished(accused)
                        || matches!(self.scenario.incident, Incident::Mismatch { .. }))
            }
            None => false,
        }
    }

    fn deadline(&self, task: &Task) -> Duration {
        let injected = task.began.max(self.injected.unwrap_or_default());
        match self.scenario.incident {
            // A dial that begins just as a link is given up takes another peer timeout.
            _ if self.cut().is_some() => {
                injected.max(self.shrinks_from()) + 2 * (PEER_TIMEOUT + PROMPTLY)
            }
            Incident::Straggle { limit, .. } if task.group == 0 => {
                injected.max(LAST_CALL_AT) + limit + STRAGGLER_QUERY
            }
            Incident::Straggle { .. } => injected + task.limit + STRAGGLER_QUERY,
            _ => injected + PROMPTLY,
        }
    }

    /// Messages keep their order, come once, and all come if their sends returned.
    fn check_conversations(&self) {
        for (item, entry) in self.scenario.items.iter().enumerate() {
            let Work::Conversation(talk) = &entry.work else { continue };
            let members = &self.scenario.groups[entry.group];
            for &sender in &talk.senders {
                let heard = self.heard(members[talk.receiver], item, sender);
                assert!(heard.is_sorted_by(|a, b| a < b), "item {item} came as {heard:?}");
                for number in
                    (0..heard.last().copied().unwrap_or(0)).filter(|number| !heard.contains(number))
                {
                    let mut sends = self.ranks[members[sender]].program.tasks.iter();
                    let send = sends.find(|task| task.purpose == Purpose::Send { item, number });
                    let has_returned = matches!(send, Some(Task { ended: Some((_, Ok(_))), .. }));
                    let was_awaited = self.has_finished(members[talk.receiver])
                        && !self.ranks[members[sender]].crashed;
                    assert!(
                        !(has_returned && was_awaited),
                        "message {number} of item {item} was sent and never came"
                    );
                }
            }
        }
    }
}
