//! What a rank's user does after the items: it grows, and shrinks whenever its group fails.

use std::time::Duration;

use allfold_transport::EndpointInfo;

use super::collective::{Collective, Kind};
use super::handle::{Access, Handle};
use super::network::{NEVER, PEER_TIMEOUT};
use super::scenario::Incident;
use super::world::World;
use crate::context::recovery::{Admission, GroupHandle, await_commit, grow, shrink};
use crate::{Error, Result};

const GROWN_ID: u64 = 1000;
const MOST_SHRINKS: usize = 5;
/// How long a newcomer waits to be admitted, and a rank stays in a group that works. Had it exited,
/// a second group could form without breaking any promise.
const STAY: Duration = Duration::from_secs(20);

/// A call of `shrink`, `grow` or `join`.
#[derive(Debug)]
pub struct Change {
    pub name: &'static str,
    pub began: Duration,
    /// How many waits the rank had begun before it.
    pub first_wait: usize,
    /// When it returned, and the members of its group.
    pub ended: Option<(Duration, Result<Vec<usize>>)>,
}

pub async fn carry_on(access: Access, limit: Duration) {
    let Some((mut current, mut has_failed)) = first_group(&access, limit).await else { return };
    for _ in 0..MOST_SHRINKS {
        if !has_failed && work(&access, &current).await {
            return;
        }
        let (start, gone) = access.with(|world| (world.shrinks_from(), world.gone(&current)));
        access.until_or(start, |_| false).await;
        let shrunk = async { Ok(shrink(&current, &gone, limit).await?.handle) };
        match record(&access, "shrink", shrunk).await {
            Ok(next) => (current, has_failed) = (next, false),
            Err(Error::Evicted { .. }) => return,
            Err(_) => has_failed = true,
        }
    }
}

/// The group that a rank starts with, and whether a call in it has failed.
async fn first_group(access: &Access, limit: Duration) -> Option<(Handle, bool)> {
    let (old, size, has_failed) = access.with(|world| {
        let has_failed = world.ranks[access.me].program.failed_at.is_some();
        (world.scenario.groups[0].len(), world.scenario.size(), has_failed)
    });
    let limits = (limit, PEER_TIMEOUT);
    if access.me >= old {
        access.until_or(STAY, |world| world.has_admitted).await.then_some(())?;
        let grown = Handle::join(access, GROWN_ID, &Vec::from_iter(0..size));
        let joined = async { await_commit(&grown, limits).await.map(|()| grown.clone()) };
        return Some((record(access, "join", joined).await.ok()?, false));
    }
    let handle = Handle::new(access, 0);
    if has_failed {
        return Some((handle, true));
    }
    let admit = async || {
        access.with(|world| {
            world.has_admitted = true;
            world.ranks[old..].iter_mut().for_each(|rank| rank.wake(world.now, None));
            let endpoints = world.endpoints[old..].iter().map(|it| EndpointInfo::clone(it));
            Admission::Admitted { group: GROWN_ID, endpoints: endpoints.collect() }
        })
    };
    let grown = record(access, "grow", grow(&handle, limits, admit)).await;
    Some((grown.unwrap_or(handle), false))
}

async fn record(
    access: &Access,
    name: &'static str,
    change: impl Future<Output = Result<Handle>>,
) -> Result<Handle> {
    access.with(|world| {
        let program = &mut world.ranks[access.me].program;
        let (began, first_wait) = (world.now, program.waits.len());
        program.changes.push(Change { name, began, first_wait, ended: None });
    });
    let outcome = change.await;
    access.with(|world| {
        let program = &mut world.ranks[access.me].program;
        let members = outcome.as_ref().map(|it| program.group(it.index()).members.clone());
        let change = program.changes.last_mut().expect("it has begun");
        change.ended = Some((world.now, members.map_err(Error::clone)));
    });
    outcome
}

/// Makes a checked call that needs every pair, and stays a while. False if the group fails.
async fn work(access: &Access, handle: &Handle) -> bool {
    let (me, group, salt) = (access.me, handle.index(), handle.group().id);
    access.with(|world| {
        let is_stopped = matches!(world.scenario.incident, Incident::Straggle { .. });
        let limit = world.scenario.recovery.filter(|_| is_stopped).unwrap_or(NEVER);
        let call = Collective { kind: Kind::AllToAll, len: 3, root: 0, maximum: false, salt };
        world.start_collective(me, group, 1, limit, call);
    });
    let (now, has_worked) = access
        .until(|world| {
            world.reap(me);
            let (at, outcome) = world.ranks[me].program.tasks.last()?.ended.as_ref()?;
            Some((*at, outcome.is_ok()))
        })
        .await;
    let has_failed = |world: &World<'_>| {
        let rank = &world.ranks[me];
        rank.core.engine.failure(rank.program.group(group).key).is_some()
    };
    let stay =
        if access.with(|world| world.scenario.cut.is_some()) { STAY } else { Duration::ZERO };
    has_worked && !access.until_or(now + stay, has_failed).await
}

impl World<'_> {
    /// Where the scenario says so, users wait for an outage to end.
    pub fn shrinks_from(&self) -> Duration {
        let until = self.network.lock().cut.as_ref().map(|cut| cut.until());
        until.filter(|&until| self.scenario.is_patient && until != NEVER).unwrap_or_default()
    }

    /// The ranks of a group whose death a scheduler has reported.
    fn gone(&self, handle: &Handle) -> Vec<usize> {
        let endpoints = &handle.group().endpoints;
        let is_dead = |&rank: &usize| self.ranks[endpoints[rank].pid as usize].crashed;
        (0..endpoints.len()).filter(|_| self.scenario.names_the_dead).filter(is_dead).collect()
    }
}
