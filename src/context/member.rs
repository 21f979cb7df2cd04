//! This process's membership of one group, which all of a context's clones share.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use allfold_transport::engine::GroupKey;
use allfold_transport::foreign::contain;
use allfold_transport::{Cores, EndpointInfo, log};

use super::Context;
use super::device::TcpDevice;
use super::endpoint::Endpoint;
use super::recovery::Unfinished;
use crate::algorithm::Hosts;
use crate::execute::{Group, Locked, RequestId};
use crate::{Error, Operation, Received, Result, interrupt};

/// How long a failed call tries to tell the peers the cause, in case the process exits next.
const FINAL_NOTICES: Duration = Duration::from_millis(50);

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
    /// What an earlier `shrink` or `grow` has left for the next `shrink`.
    pub unfinished: Mutex<Option<Unfinished<Context>>>,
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
        let ranks_per_core = |ranks: &Vec<usize>| {
            Cores::processes_per_core(ranks.iter().map(|&rank| &endpoints[rank].cores))
        };
        let ranks_per_core_here = ranks_per_core(&hosts.members[hosts.host_of[rank]]);
        hosts.crowded = hosts.members.iter().any(|ranks| ranks_per_core(ranks) > 1);
        let group = Arc::new(Group::new((id, rank), endpoints, hosts, endpoint.algorithm));
        let key = endpoint.lock(Operation::RENDEZVOUS)?.join(
            group.clone(),
            ranks_per_core_here,
            endpoint.options.zero_copy,
        );
        let (lease, closed, reported) = (Mutex::new(Some(device)), false.into(), false.into());
        Ok(Arc::new(Self {
            endpoint,
            group,
            key,
            lease,
            closed,
            reported,
            subgroups: Mutex::default(),
            unfinished: Mutex::default(),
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

    /// Takes the device's lock, if the group is open.
    #[inline]
    pub fn lock(&self, operation: Operation) -> Result<Locked<'_>> {
        let locked = self.endpoint.lock(operation)?;
        if self.is_closed() { Err(Error::Closed { operation }) } else { Ok(locked) }
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    /// Waits for a blocking call's request, and forgets it, on a panic too.
    #[inline(never)]
    pub fn wait_to_the_end(&self, locked: Locked<'_>, id: RequestId) -> Result<Received> {
        if interrupt::is_possible() {
            return self.wait_in_slices(locked, id);
        }
        let outcome = Blocking { locked, id }.locked.wait(id, None);
        let outcome = outcome.expect("a wait with no limit ends with its request");
        outcome.map_err(|error| self.report(*error))
    }

    /// Like [`Self::wait_to_the_end`], but cancels the request unless it finishes at once.
    pub fn test_once(&self, locked: Locked<'_>, id: RequestId) -> Option<Result<Received>> {
        let outcome = Blocking { locked, id }.locked.wait(id, Some(Instant::now()))?;
        Some(outcome.map_err(|error| self.report(*error)))
    }

    /// Like [`Self::wait_to_the_end`], but cancels the request if this thread is interrupted.
    #[inline(never)]
    fn wait_in_slices(&self, locked: Locked<'_>, id: RequestId) -> Result<Received> {
        let mut call = Blocking { locked, id };
        let outcome = loop {
            if let Some(outcome) = call.locked.wait(id, Some(Instant::now() + interrupt::SLICE)) {
                break outcome;
            } else if call.locked.without_lock(interrupt::is_due) {
                call.locked.cancel(id);
            }
        };
        drop(call);
        outcome.map_err(|error| self.report(*error))
    }

    /// True the first time.
    pub fn note_reported(&self) -> bool {
        !self.reported.swap(true, Relaxed)
    }

    /// Passes on a call's error. The first after a failure of the group is logged, and waits briefly
    /// for the peers to be told. The caller must not hold the lock.
    #[cold]
    pub fn report(&self, error: Error) -> Error {
        if let Some(path) = &self.endpoint.options.error_file {
            super::error_file::record(path, self.group.rank, &error);
        }
        let operation = Operation::named("report");
        if let Ok(mut locked) = self.lock(operation)
            && locked.failure(self.key, operation).is_some()
            && self.note_reported()
        {
            locked.flush(Instant::now() + FINAL_NOTICES);
            drop(locked);
            contain(|| log!(WARN, rank = self.group.rank, "{error}"));
        }
        error
    }

    pub fn close(&self) -> Result<()> {
        let operation = Operation::named("close");
        let Ok(mut locked) = self.lock(operation) else { return Ok(()) };
        let failure = locked.leave(self.key, operation).filter(|_| !self.reported.load(Relaxed));
        self.closed.store(true, Relaxed);
        drop(locked);
        let unfinished = self.unfinished.lock().unwrap_or_else(PoisonError::into_inner).take();
        drop(unfinished);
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
            log!(WARN, rank = self.group.rank, "{error}");
        }
    }
}

/// A blocking call's request, which must not outlive the call.
struct Blocking<'a> {
    locked: Locked<'a>,
    id: RequestId,
}

impl Drop for Blocking<'_> {
    #[inline]
    fn drop(&mut self) {
        self.locked.forget(self.id);
    }
}
