//! Ending a group, and making the next one smaller or larger.

use std::sync::Arc;

use allfold_transport::engine::{Decision, Outcome};
use allfold_transport::wire::Wire;
use allfold_transport::{EndpointInfo, sys, wire};

use super::member::Member;
use super::{Context, describe};
use crate::execute::Method;
use crate::store::Store;
use crate::{Error, Operation, Result, bootstrap};

const SHRINK: Operation = Operation::named("shrink");
const GROW: Operation = Operation::named("grow");
/// A new group is tried out under this tag, so that its callers' numbering starts at 1.
const TRIAL_TAG: u32 = u32::MAX;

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

/// What rank 0 found in the store.
#[derive(Debug)]
enum Admission {
    Admitted { group: u64, endpoints: Vec<EndpointInfo> },
    Failed { reason: String },
}

wire!(enum Admission { 0 => Admitted { group, endpoints }, 1 => Failed { reason } });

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
    /// handle's [time limit](Self::with_timeout), but at least 2 s, and then evicts them.
    ///
    /// # Errors
    ///
    /// [`Error::Evicted`] if the others carried on without this rank. [`Error::NoMajority`] unless
    /// more than half of the ranks not known to have exited take part; it may then be tried again.
    pub fn shrink(&self) -> Result<Shrunk> {
        let decision = self.agree()?;
        let (ranks, completed) = (decision.ranks(), decision.completed);
        if !ranks.contains(&self.rank()) {
            return Err(Error::Evicted { rank: self.rank(), survivors: ranks });
        }
        let context = self.derive(SHRINK, self.child_id(SHRINK, &ranks), &ranks)?;
        if context.with_tag(TRIAL_TAG).barrier().is_ok() {
            return Ok(Shrunk { context, ranks, completed });
        }
        // A survivor has been lost since it was counted.
        let original =
            |among_survivors: &[usize]| among_survivors.iter().map(|&rank| ranks[rank]).collect();
        match context.shrink() {
            Ok(again) => {
                Ok(Shrunk { ranks: original(&again.ranks), completed, context: again.context })
            }
            Err(Error::Evicted { survivors, .. }) => {
                Err(Error::Evicted { rank: self.rank(), survivors: original(&survivors) })
            }
            Err(Error::NoMajority { answered, possible }) => {
                Err(Error::NoMajority { answered: original(&answered), possible })
            }
            Err(error) => Err(error),
        }
    }

    fn agree(&self) -> Result<Decision> {
        let member = &self.member;
        let mut locked = member.lock(SHRINK)?;
        member.note_reported();
        match locked.shrink((member.key, self.tag), self.timeout, || member.is_closed()) {
            Some(Outcome::Decided(decision)) => Ok(decision),
            Some(Outcome::NoMajority { answered, possible }) => {
                Err(Error::NoMajority { answered, possible })
            }
            None => Err(Error::Closed { operation: SHRINK }),
        }
    }

    /// A larger group: these ranks, with the same numbers, and then `count` processes that call
    /// [`join`](Self::join) on `store`. All ranks must call it, and only rank 0's `store` and `count`
    /// are used. This group stays as it is.
    ///
    /// # Errors
    ///
    /// [`Error::Rendezvous`] if too few come in time, or one has other settings, or the store fails:
    /// this group can still be used. Otherwise those of [any collective](Context#errors).
    pub fn grow(&self, store: &dyn Store, count: usize) -> Result<Self> {
        // Nobody is admitted to a group that some of its members will not make.
        self.run(describe::all_gather_bytes(
            &self.member.group,
            Method::Grow,
            &[],
            &mut Vec::new(),
        ))?;
        let mut news = Vec::new();
        if self.rank() == 0 {
            let admission = self.admit(store, count).unwrap_or_else(|error| match error {
                Error::Rendezvous { reason, .. } => Admission::Failed { reason },
                error => Admission::Failed { reason: error.to_string() },
            });
            news = admission.encode();
        }
        let after_rank_0 = self.with_timeout(
            self.timeout
                .saturating_mul(2)
                .saturating_add(self.member.endpoint.options.peer_timeout),
        );
        after_rank_0.run(describe::broadcast_bytes(
            &self.member.group,
            Method::Grow,
            &mut news,
            0,
        ))?;
        match Admission::decode(&news).map_err(|error| self.garbled(GROW, 0, error))? {
            Admission::Failed { reason } => Err(Error::Rendezvous { ranks: Vec::new(), reason }),
            Admission::Admitted { group, endpoints } => {
                let endpoints = self
                    .member
                    .group
                    .endpoints
                    .iter()
                    .cloned()
                    .chain(endpoints.into_iter().map(Arc::new))
                    .collect();
                let member = Member::join(
                    self.member.device(GROW)?,
                    group,
                    self.rank(),
                    endpoints,
                    self.member.notes.clone(),
                )?;
                Ok(self.offspring(member))
            }
        }
    }

    fn admit(&self, store: &dyn Store, count: usize) -> Result<Admission> {
        let (endpoint, options) = (&*self.member.endpoint, &self.member.endpoint.options);
        let mut endpoints: Vec<EndpointInfo> =
            self.member.group.endpoints.iter().map(|info| EndpointInfo::clone(info)).collect();
        if endpoints[0].addresses.is_empty() {
            // A world of one has had no reason to listen.
            endpoints[0] = bootstrap::own_info(endpoint, Some(store), options)?;
        }
        let applicants = bootstrap::collect_applicants(store, count, options, self.timeout)?;
        endpoints.extend_from_slice(&applicants.endpoints);
        let group = sys::random() as u64;
        bootstrap::welcome(store, &applicants, group, &endpoints, options)?;
        Ok(Admission::Admitted { group, endpoints: applicants.endpoints })
    }
}

#[test]
fn an_admission_has_its_golden_bytes() {
    use allfold_transport::wire::assert_golden;

    assert_golden::<Admission>(
        "00 0100000000000000 00000000",
        "Admitted { group: 1, endpoints: [] }",
    );
    assert_golden::<Admission>("01 01000000 72", r#"Failed { reason: "r" }"#);
}
