//! A rank's user: it follows the items, then grows or shrinks if it must, and leaves.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use allfold_transport::engine::{GroupKey, Outcome};

use super::elastic::{Change, carry_on};
use super::handle::Access;
use super::network::{NEVER, PEER_TIMEOUT};
use super::scenario::{Incident, LAST_CALL_AT, Work};
use super::task::Task;
use super::world::World;
use crate::algorithm::Hosts;
use crate::execute::Group;

const FINAL_NOTICES: Duration = Duration::from_millis(500);

/// The rest of a program, once it grows or shrinks.
type Elastic = Pin<Box<dyn Future<Output = ()>>>;

#[derive(Default)]
pub struct Program {
    pub phase: Phase,
    /// The scenario's groups, if it is in them, and then those that its shrinks have made.
    pub groups: Vec<Option<Membership>>,
    pub next_item: usize,
    pub tasks: Vec<Task>,
    pub shrinks: Vec<Shrink>,
    pub changes: Vec<Change>,
    /// The ids of the groups that its shrinks and grows have aborted.
    pub ended: Vec<u64>,
    /// Its step count at the start of each agreement and call that a shrink or a grow has made.
    pub waits: Vec<usize>,
    /// When `elastic` wants to be polled again.
    pub alarm: Option<Duration>,
    elastic: Option<(Access, Elastic)>,
    /// When the first call failed.
    pub failed_at: Option<Duration>,
    /// How many peers never confirmed its goodbye.
    pub unconfirmed: usize,
    thinks_until: Duration,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Working,
    /// Grows, and shrinks after each failure.
    Elastic,
    Closing(Duration),
}

#[derive(Clone)]
pub struct Membership {
    pub group: Arc<Group>,
    pub key: GroupKey,
    /// Each member's rank in the world.
    pub members: Vec<usize>,
    /// When it left the group, and whether it knew by then that the group had failed.
    pub left: Option<(Duration, bool)>,
}

/// One entry into an agreement.
#[derive(Debug)]
pub struct Shrink {
    /// An index into `Program::groups`.
    pub group: usize,
    pub id: u64,
    pub entered: Duration,
    /// The ranks of the world that it had lost by then.
    pub lost: Vec<usize>,
    pub outcome: Option<(Duration, Outcome)>,
}

impl Program {
    pub fn group(&self, index: usize) -> &Membership {
        self.groups[index].as_ref().expect("it is a member")
    }

    fn in_flight(&self) -> usize {
        self.tasks.iter().filter(|task| task.ended.is_none()).count()
    }
}

impl World<'_> {
    pub fn join(&mut self, me: usize, id: u64, members: &[usize]) {
        let rank = &mut self.ranks[me];
        let membership = members.iter().position(|&member| member == me).map(|own| {
            let endpoints: Vec<_> =
                members.iter().map(|&member| self.endpoints[member].clone()).collect();
            let hosts =
                Hosts::new(endpoints.iter().map(|info| &info.host_id), self.scenario.shared_memory);
            let group = Arc::new(Group::new((id, own), endpoints, hosts, self.scenario.algorithm));
            let key = rank.core.scheduler.join(&mut rank.core.engine, group.clone());
            Membership { group, key, members: members.to_vec(), left: None }
        });
        rank.program.groups.push(membership);
    }

    /// Does all that the user can do now, and says when it wants to look again.
    pub fn follow_program(&mut self, me: usize) -> Duration {
        loop {
            self.ranks[me].core.settle();
            let next_cancellation = self.reap(me);
            let program = &self.ranks[me].program;
            let wait = match program.phase {
                Phase::Working => self.work(me),
                Phase::Elastic => self.poll_elastic(me),
                Phase::Closing(began) => Some(self.await_goodbyes(me, began)),
            };
            if let Some(until) = wait {
                return until.min(next_cancellation);
            }
            self.ranks[me].core.flush();
        }
    }

    fn work(&mut self, me: usize) -> Option<Duration> {
        let (scenario, now) = (self.scenario, self.now);
        let program = &mut self.ranks[me].program;
        let (index, in_flight) = (program.next_item, program.in_flight());
        let quits = matches!(scenario.incident, Incident::Leave { rank, item } if (rank, item) == (me, index));
        let (has_failed, is_done) =
            (program.failed_at.is_some(), index == scenario.items.len() && in_flight == 0);
        if let Some(limit) = scenario.recovery
            && (has_failed || is_done && matches!(scenario.incident, Incident::Grow))
        {
            let access = Access::new(me);
            program.elastic = Some((access.clone(), Box::pin(carry_on(access, limit))));
            program.phase = Phase::Elastic;
            self.leave_groups(me, 1);
            return None;
        } else if has_failed || quits || is_done {
            return self.close(me);
        }
        let Some(item) = scenario.items.get(index).filter(|_| in_flight < scenario.window) else {
            return Some(NEVER);
        };
        let (mut not_before, mut time_limit) = (program.thinks_until, NEVER);
        if let Incident::Straggle { ref ranks, limit, until, .. } = scenario.incident
            && index + 1 == scenario.items.len()
        {
            (not_before, time_limit) =
                (if ranks.contains(&me) { until } else { LAST_CALL_AT }, limit);
        }
        if now < not_before {
            return Some(not_before);
        }
        program.next_item += 1;
        if self.random.one_in(4) {
            program.thinks_until = now + self.random.micros(5000);
        }
        match (&item.work, &scenario.incident) {
            _ if program.groups[item.group].is_none() => {}
            (_, &Incident::Mismatch { rank, item: odd, call }) if (rank, odd) == (me, index) => {
                self.start_collective(me, item.group, item.tag, time_limit, call);
            }
            (&Work::Collective(call), _) => {
                self.start_collective(me, item.group, item.tag, time_limit, call)
            }
            (Work::Conversation(_), _) => self.start_conversation(me, index),
            (Work::Epoch(_), _) => self.start_epoch(me, index),
        }
        None
    }

    fn poll_elastic(&mut self, me: usize) -> Option<Duration> {
        let (access, mut future) = self.ranks[me].program.elastic.take()?;
        self.ranks[me].program.alarm = None;
        let poll = || future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        if access.lend(self, poll).is_ready() {
            return self.close(me);
        }
        let program = &mut self.ranks[me].program;
        program.elastic = Some((access, future));
        Some(program.alarm.unwrap_or(NEVER))
    }

    pub fn leave_group(&mut self, me: usize, index: usize) {
        let rank = &mut self.ranks[me];
        if let Some(membership) = rank.program.groups[index].as_mut().filter(|it| it.left.is_none())
        {
            rank.core.do_housekeeping(self.epoch + self.now);
            membership.left = Some((self.now, rank.core.engine.failure(membership.key).is_some()));
            rank.core.scheduler.leave(&mut rank.core.engine, membership.key);
        }
    }

    fn leave_groups(&mut self, me: usize, from: usize) {
        (from..self.ranks[me].program.groups.len()).for_each(|index| self.leave_group(me, index));
    }

    fn close(&mut self, me: usize) -> Option<Duration> {
        self.leave_groups(me, 0);
        self.ranks[me].core.engine.close();
        self.ranks[me].program.phase = Phase::Closing(self.now);
        None
    }

    fn await_goodbyes(&mut self, me: usize, began: Duration) -> Duration {
        let rank = &mut self.ranks[me];
        rank.program.unconfirmed = rank.core.engine.unconfirmed().count();
        if !rank.core.engine.is_flushed() && self.now < began + FINAL_NOTICES {
            return began + FINAL_NOTICES;
        } else if rank.program.unconfirmed > 0 && self.now < began + PEER_TIMEOUT {
            return began + PEER_TIMEOUT;
        }
        // What it reported as sent must survive even a reset.
        let is_reset = matches!(self.scenario.incident, Incident::Healthy);
        self.exit(me, is_reset);
        NEVER
    }
}
