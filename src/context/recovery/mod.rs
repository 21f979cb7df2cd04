//! Ending a group, and making the next one smaller or larger.

mod grow;
mod handle;
mod shrink;

use std::time::Duration;

use allfold_transport::{EndpointInfo, sys};

use self::grow::GROW;
pub(crate) use self::grow::{Admission, await_commit, grow};
pub(crate) use self::handle::GroupHandle;
use self::handle::block_on;
use self::shrink::SHRINK;
pub(crate) use self::shrink::{Survivors, Unfinished, shrink};
use super::Context;
use crate::error::out_of_range;
use crate::store::{Store, TimeLimit};
use crate::{Error, Operation, Result, bootstrap};

/// How long past its limit a `grow` may use the store, to clear up.
const CLEAN_UP_TIME: Duration = Duration::from_millis(500);

/// What the survivors of a failure agree on.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Shrunk {
    /// Their new group.
    pub context: Context,
    /// For each new rank, its rank in the old group. The order is kept.
    pub ranks: Vec<usize>,
    /// The number of the last collective that all of them completed, under the tag of the handle
    /// that shrank. Some may have completed later ones. It is 0 if there was none.
    pub completed: u64,
}

impl Context {
    /// Ends the group, from any thread. Every call in it, here and on the other ranks, fails with
    /// [`Error::Aborted`] and this `reason`. It does nothing to a group that has already ended.
    pub fn abort(&self, reason: &str) {
        if let Ok(mut locked) = self.member.lock(Operation::named("abort")) {
            locked.abort(self.member.key, reason.to_owned());
        }
    }

    /// Why the group has ended, if it has.
    pub fn failure(&self) -> Option<Error> {
        let operation = Operation::named("the group");
        self.member
            .lock(operation)
            .map_or_else(Some, |locked| locked.failure(self.member.key, operation))
    }

    /// Ends the group if it has not failed, and agrees with the other survivors on the next one.
    ///
    /// It needs no store and no particular rank. It waits for ranks that may be alive for this
    /// handle's [time limit](Self::with_timeout), but at least 2 s, and then evicts them. Lost ranks
    /// are dialled again. Of ranks that cannot reach each other, as few as possible are evicted.
    ///
    /// # Errors
    ///
    /// [`Error::Evicted`] if the others carried on without this rank. [`Error::NoMajority`] unless
    /// more than half of the ranks not known to have exited take part, and [`Error::TimedOut`] if
    /// further failures use up the time. After those two it may be tried again.
    pub fn shrink(&self) -> Result<Shrunk> {
        self.shrink_without(&[])
    }

    /// Like [`shrink`](Self::shrink), but the ranks in `gone` count as having exited: nobody waits for
    /// them, and the majority does not need them. Every survivor should name the same ranks.
    ///
    /// The caller vouches that those processes will never run again, as when a scheduler reports
    /// that it has removed their container. One that is only cut off may carry on in a second group.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if `gone` has this rank or one out of range, and those of `shrink`.
    pub fn shrink_without(&self, gone: &[usize]) -> Result<Shrunk> {
        let refuse = |reason| Err(Error::Refused { operation: SHRINK, reason });
        if let Some(rank) = gone.iter().find(|&&rank| rank >= self.size()) {
            return refuse(out_of_range("rank", *rank, self.size()));
        } else if gone.contains(&self.rank()) {
            return refuse(format!("the ranks that are gone include this one, {}", self.rank()));
        }
        drop(self.member.lock(SHRINK)?);
        let Survivors { handle, ranks, completed } = block_on(shrink(self, gone, self.timeout))?;
        let context = self.child(handle.member);
        Ok(Shrunk { context, ranks, completed: completed.unwrap_or_default() })
    }

    /// A larger group: these ranks, with the same numbers, and then `count` processes that call
    /// [`join`](Self::join) on `store`. All ranks must call it, and only rank 0's `store` and `count`
    /// are used. This group stays as it is.
    ///
    /// Either all the ranks that survive get the larger group, or none does.
    ///
    /// # Errors
    ///
    /// [`Error::Rendezvous`] if too few come in time, or one has other settings or is lost, or the
    /// store fails or stalls: that does not end this group. [`Error::NoMajority`] if this rank is cut
    /// off before it learns the outcome: this group has then ended, and its `shrink` finds the
    /// others. Otherwise those of [any collective](Context#errors).
    pub fn grow(&self, store: &dyn Store, count: usize) -> Result<Self> {
        drop(self.member.lock(GROW)?);
        let admit = async || {
            self.admit(store, count).unwrap_or_else(|error| match error {
                Error::Rendezvous { reason, .. } => Admission::Failed { reason },
                error => Admission::Failed { reason: error.to_string() },
            })
        };
        block_on(grow(self, self.limits(), admit))
    }

    /// Waits until the group that has admitted this process has grown.
    pub(super) fn await_commit(&self) -> Result<()> {
        block_on(await_commit(self, self.limits()))
    }

    fn limits(&self) -> (Duration, Duration) {
        (self.timeout, self.member.endpoint.options.peer_timeout)
    }

    fn admit(&self, store: &dyn Store, count: usize) -> Result<Admission> {
        let (endpoint, options) = (&*self.member.endpoint, &self.member.endpoint.options);
        let _limit = TimeLimit::start(self.timeout.saturating_add(CLEAN_UP_TIME));
        let mut endpoints: Vec<EndpointInfo> =
            self.member.group.endpoints.iter().map(|info| EndpointInfo::clone(info)).collect();
        if endpoints[0].addresses.is_empty() {
            // A world of one has had no reason to listen.
            endpoints[0] = bootstrap::own_info(endpoint, Some(store), options)?;
        }
        let applicants =
            bootstrap::collect_applicants(store, count, options, self.timeout, || self.failure())?;
        endpoints.extend_from_slice(&applicants.endpoints);
        let group = sys::random() as u64;
        bootstrap::welcome(endpoint, store, &applicants, group, &endpoints, options)?;
        Ok(Admission::Admitted { group, endpoints: applicants.endpoints })
    }
}
