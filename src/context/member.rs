//! This process's membership of one group, which all of a context's clones share.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use allfold_transport::engine::GroupKey;
use allfold_transport::{EndpointInfo, progress};

use super::TcpDevice;
use super::device::Endpoint;
use crate::algorithm::Hosts;
use crate::execute::{Executor, Group, RequestId};
use crate::{Error, Operation, Received, Result};

pub(super) type Guard<'a> = progress::Guard<'a, Executor>;

/// How long a failed call tries to pass on the cause, in case the process exits next.
const LAST_WORDS: Duration = Duration::from_millis(50);

pub(super) struct Member {
    pub endpoint: Arc<Endpoint>,
    pub group: Arc<Group>,
    pub key: GroupKey,
    /// Keeps the device open, until the group is closed.
    lease: Mutex<Option<TcpDevice>>,
    /// Changes only under the engine's lock.
    closed: AtomicBool,
    /// Some call has returned the group's failure.
    reported: AtomicBool,
    /// How often each subgroup has been made, so that its members give the next one the same id.
    pub subgroups: Mutex<HashMap<u64, u64>>,
    /// What was detected and chosen on the way here, and why.
    pub notes: Vec<(&'static str, String)>,
}

impl Member {
    pub fn join(
        device: TcpDevice,
        id: u64,
        rank: usize,
        endpoints: Vec<Arc<EndpointInfo>>,
        notes: Vec<(&'static str, String)>,
    ) -> Result<Arc<Self>> {
        let endpoint = device.endpoint().clone();
        let mut hosts =
            Hosts::new(endpoints.iter().map(|info| &info.host_id), endpoint.shares_memory());
        let crowded = crowded_machines(&endpoints);
        hosts.crowded = !crowded.is_empty();
        let crowded_here = crowded.contains(&&*endpoints[rank].host);
        let group = Arc::new(Group { id, rank, endpoints, hosts, algorithm: endpoint.algorithm });
        let key = {
            let core = &mut *endpoint.lock(Operation::RENDEZVOUS)?;
            let key = core.scheduler.join(&mut core.engine, group.clone());
            if crowded_here {
                core.crowded = true;
                core.engine.note_crowding(key);
            }
            key
        };
        let (lease, closed, reported) = (Mutex::new(Some(device)), false.into(), false.into());
        Ok(Arc::new(Self {
            endpoint,
            group,
            key,
            lease,
            closed,
            reported,
            subgroups: Mutex::default(),
            notes,
        }))
    }

    /// Another handle on the device, for a group that is made from this one.
    pub fn device(&self, operation: Operation) -> Result<TcpDevice> {
        drop(self.lock(operation)?);
        self.lease
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
            .ok_or(Error::Closed { operation })
    }

    /// Takes the engine, if the group is open.
    #[inline]
    pub fn lock(&self, operation: Operation) -> Result<Guard<'_>> {
        let guard = self.endpoint.lock(operation)?;
        if self.is_closed() { Err(Error::Closed { operation }) } else { Ok(guard) }
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    /// Sees a blocking call's request to its end, and forgets it, on a panic too.
    #[inline(never)]
    pub fn see_through(&self, guard: Guard<'_>, id: RequestId) -> Result<Received> {
        let mut blocking = Blocking { guard, id };
        self.wait(&mut blocking.guard, id, None)
            .expect("a wait with no limit ends with its request")
    }

    /// Drives until the request finishes, or else until `limit`.
    #[inline]
    pub fn wait(
        &self,
        guard: &mut Guard<'_>,
        id: RequestId,
        limit: Option<Instant>,
    ) -> Option<Result<Received>> {
        let outcome = guard.wait_until(limit, |core| core.scheduler.outcome(id))?;
        Some(outcome.map_err(|error| self.report(guard, *error)))
    }

    /// True the first time.
    pub fn note_reported(&self) -> bool {
        !self.reported.swap(true, Relaxed)
    }

    #[cold]
    pub fn report(&self, guard: &mut Guard<'_>, error: Error) -> Error {
        if !self.is_closed() && guard.engine.failure(self.key).is_some() && self.note_reported() {
            tracing::warn!(rank = self.group.rank, "{error}");
            guard.wait_until(Some(Instant::now() + LAST_WORDS), |core| {
                core.engine.is_flushed().then_some(())
            });
        }
        error
    }

    pub fn close(&self) -> Result<()> {
        let operation = Operation::named("close");
        let Ok(mut guard) = self.lock(operation) else { return Ok(()) };
        guard.do_chores(Instant::now());
        let core = &mut *guard;
        let failure = core
            .scheduler
            .failure(&core.engine, self.key, operation)
            .filter(|_| !self.reported.load(Relaxed));
        core.scheduler.leave(&mut core.engine, self.key);
        self.closed.store(true, Relaxed);
        drop(guard);
        let lease = self.lease.lock().unwrap_or_else(PoisonError::into_inner).take();
        let unconfirmed = lease.map(TcpDevice::release).unwrap_or_default();
        let is_unconfirmed =
            |&rank: &usize| unconfirmed.iter().any(|info| info.id == self.group.endpoints[rank].id);
        let ranks: Vec<_> = (0..self.group.size()).filter(is_unconfirmed).collect();
        let timed_out = (!ranks.is_empty()).then(|| Error::TimedOut {
            operation,
            after: self.endpoint.options.peer_timeout,
            ranks,
        });
        failure.or(timed_out).map_or(Ok(()), Err)
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::warn!(rank = self.group.rank, "{error}");
        }
    }
}

/// The machines that have more ranks than cores.
fn crowded_machines(endpoints: &[Arc<EndpointInfo>]) -> Vec<&str> {
    let mut machines = HashMap::<&str, (usize, usize)>::new();
    for info in endpoints {
        let (ranks, cores) = machines.entry(&info.host).or_default();
        (*ranks, *cores) = (*ranks + 1, info.cores.max(*cores));
    }
    machines.into_iter().filter(|(_, (ranks, cores))| ranks > cores).map(|(name, _)| name).collect()
}

/// A blocking call's request, which must not outlive the call.
struct Blocking<'a> {
    guard: Guard<'a>,
    id: RequestId,
}

impl Drop for Blocking<'_> {
    #[inline]
    fn drop(&mut self) {
        let core = &mut *self.guard;
        core.scheduler.forget(&mut core.engine, self.id);
    }
}
