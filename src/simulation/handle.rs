//! A simulated rank's hold on a group, through which it runs the real `shrink` and `grow`.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use allfold_transport::EndpointInfo;
use allfold_transport::engine::{Failure, GroupKey, Outcome};

use super::program::Shrink;
use super::rank::Rank;
use super::world::World;
use crate::context::recovery::{GroupHandle, Unfinished};
use crate::execute::{Call, CallOptions, Group};
use crate::{Operation, Result};

/// Gives one rank's future the world, while the world polls it.
#[derive(Clone)]
pub struct Access {
    pub me: usize,
    world: Rc<Cell<Option<*mut ()>>>,
}

impl Access {
    pub fn new(me: usize) -> Self {
        Self { me, world: Rc::default() }
    }

    pub fn lend<T>(&self, world: &mut World<'_>, poll: impl FnOnce() -> T) -> T {
        self.world.set(Some(std::ptr::from_mut(world).cast()));
        let result = poll();
        self.world.set(None);
        result
    }

    /// `None` outside a poll, as when the run is over and the future is dropped.
    fn try_with<T>(&self, act: impl FnOnce(&mut World<'_>) -> T) -> Option<T> {
        let world = self.world.take()?;
        // SAFETY: `lend` holds the world's only borrow, and the pointer is taken while it is in use.
        let result = act(unsafe { &mut *world.cast() });
        self.world.set(Some(world));
        Some(result)
    }

    pub fn with<T>(&self, act: impl FnOnce(&mut World<'_>) -> T) -> T {
        self.try_with(act).expect("the world is polling this rank")
    }

    /// Waits until `ready` gives a value. It is asked at each of the rank's turns.
    pub async fn until<T>(&self, mut ready: impl FnMut(&mut World<'_>) -> Option<T>) -> T {
        let mut poll = |world: &mut World<'_>| {
            world.ranks[self.me].core.flush();
            ready(world).map_or(Poll::Pending, Poll::Ready)
        };
        poll_fn(|_| self.with(&mut poll)).await
    }

    /// Waits until `ready` holds, or else until `limit`. Says whether it held.
    pub async fn until_or(&self, limit: Duration, ready: impl Fn(&World<'_>) -> bool) -> bool {
        self.until(|world| {
            world.ranks[self.me].program.alarm = Some(limit).filter(|&limit| world.now < limit);
            (ready(world) || limit <= world.now).then(|| ready(world))
        })
        .await
    }
}

#[derive(Clone)]
pub struct Handle(Rc<Hold>);

struct Hold {
    access: Access,
    /// Into `Program::groups`.
    index: usize,
    group: Arc<Group>,
    key: GroupKey,
    unfinished: RefCell<Option<Unfinished<Handle>>>,
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.access.try_with(|world| world.leave_group(self.access.me, self.index));
    }
}

impl Handle {
    pub fn new(access: &Access, index: usize) -> Self {
        let it = access.with(|world| world.ranks[access.me].program.group(index).clone());
        let (access, unfinished) = (access.clone(), RefCell::default());
        Self(Rc::new(Hold { access, index, group: it.group, key: it.key, unfinished }))
    }

    /// Joins group `id`, whose members are these ranks of the world.
    pub fn join(access: &Access, id: u64, members: &[usize]) -> Self {
        let index = access.with(|world| {
            world.join(access.me, id, members);
            world.ranks[access.me].program.groups.len() - 1
        });
        Self::new(access, index)
    }

    pub fn index(&self) -> usize {
        self.0.index
    }

    fn rank<T>(&self, act: impl FnOnce(&mut Rank) -> T) -> T {
        self.0.access.with(|world| act(&mut world.ranks[self.0.access.me]))
    }
}

impl GroupHandle for Handle {
    fn group(&self) -> &Arc<Group> {
        &self.0.group
    }

    fn now(&self) -> Instant {
        self.0.access.with(|world| world.epoch + world.now)
    }

    fn join_group(
        &self,
        _: Operation,
        id: u64,
        rank: usize,
        endpoints: Vec<Arc<EndpointInfo>>,
    ) -> Result<Self> {
        let members: Vec<_> = endpoints.iter().map(|info| info.pid as usize).collect();
        assert_eq!(members[rank], self.0.access.me);
        Ok(Self::join(&self.0.access, id, &members))
    }

    fn end(&self, reason: &str) -> u64 {
        self.rank(|Rank { core, program, .. }| {
            program.ended.push(self.0.group.id);
            core.scheduler.abort(&mut core.engine, self.0.key, reason.to_owned());
            core.flush();
            core.engine.completed(self.0.key, 0)
        })
    }

    fn end_if_any_lost(&self) {
        let Hold { key, ref group, .. } = *self.0;
        self.rank(|Rank { core, .. }| {
            let lost =
                (0..group.size()).find_map(|rank| Some((rank, core.engine.loss(key, rank)?)));
            if let Some((rank, loss)) = lost {
                core.engine.fail(key, Failure::Lost { rank, witness: group.rank, loss });
            }
            core.flush();
        });
    }

    fn swap_unfinished(&self, next: Option<Unfinished<Self>>) -> Option<Unfinished<Self>> {
        self.0.unfinished.replace(next)
    }

    async fn agree(&self, value: u64, gone: &[usize], limit: Duration) -> Option<Outcome> {
        let Hold { ref access, index, key, ref group, .. } = *self.0;
        access.with(|world| {
            let Rank { core, program, steps, .. } = &mut world.ranks[access.me];
            let is_lost = |&rank: &usize| core.engine.loss(key, rank).is_some();
            let members = &program.group(index).members;
            let lost = (0..group.size()).filter(is_lost).map(|rank| members[rank]).collect();
            let (id, entered) = (group.id, world.now);
            program.shrinks.push(Shrink { group: index, id, entered, lost, outcome: None });
            program.waits.push(*steps);
            core.engine.agree(key, value, gone, limit, world.epoch + world.now);
        });
        let outcome = access.until(|world| {
            let Rank { core, program, .. } = &mut world.ranks[access.me];
            let outcome = core.engine.agreement(key)?.clone();
            program.shrinks.last_mut()?.outcome = Some((world.now, outcome.clone()));
            Some(outcome)
        });
        Some(outcome.await)
    }

    async fn call(&self, call: Call<'_>, tag: Option<u32>, limit: Duration) -> Result<()> {
        let (access, now) = (&self.0.access, self.now());
        let options = CallOptions { key: self.0.key, tag: tag.unwrap_or(0), limit, polls: 0 };
        let id = self.rank(|Rank { core, program, steps, .. }| {
            program.waits.push(*steps);
            // SAFETY: the future keeps the call's buffers until the request ends, or the run does.
            let id = unsafe { core.scheduler.begin_call(&mut core.engine, options, call) };
            id.inspect(|&id| core.scheduler.start_timer(id, now))
        });
        let Some(id) = id else { return Ok(()) };
        let outcome = access.until(|world| {
            let scheduler = &mut world.ranks[access.me].core.scheduler;
            scheduler.outcome(id).inspect(|_| scheduler.forget(id))
        });
        outcome.await.map(drop).map_err(|error| *error)
    }
}
