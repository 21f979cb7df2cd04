//! A group grows on all of its ranks or on none: a two-phase commit, whose outcome is a consensus.
//!
//! 1. Rank 0 admits the newcomers, and tells the others. All make the larger group, and meet in the old.
//! 2. They and the newcomers try the larger group out.
//! 3. The old ranks agree whether that worked. Unless it worked for all who answer, they drop it.
//! 4. A second barrier in the larger group tells the newcomers that all the old ranks have kept it.

use std::sync::Arc;
use std::time::Duration;

use allfold_transport::wire::Wire;
use allfold_transport::{EndpointInfo, wire};

use super::handle::GroupHandle;
use super::shrink::{LEAST_WAIT, Unfinished, decision, try_out};
use crate::context::describe;
use crate::context::groups::child_id;
use crate::execute::Method;
use crate::{Error, Operation, Result};

pub(super) const GROW: Operation = Operation::named("grow");
const FAILED: &str = "its grow failed";

/// What rank 0 found in the store.
#[derive(Debug)]
pub(crate) enum Admission {
    Admitted { group: u64, endpoints: Vec<EndpointInfo> },
    Failed { reason: String },
}

wire!(enum Admission { 0 => Admitted { group, endpoints }, 1 => Failed { reason } });

/// A larger group that the old ranks have yet to keep or drop.
pub(crate) struct Undecided<H> {
    grown: H,
    /// The old ranks again. They agree in a group of their own, as a group decides only once.
    voters: H,
}

/// Only rank 0 calls `admit`.
pub(crate) async fn grow<H: GroupHandle>(
    old: &H,
    (limit, peer_timeout): (Duration, Duration),
    admit: impl AsyncFnOnce() -> Admission,
) -> Result<H> {
    // Nobody is admitted to a group that some of its members will not make.
    meet(old, limit).await?;
    let after_rank_0 = limit.saturating_mul(2).saturating_add(peer_timeout).max(LEAST_WAIT);
    let (id, newcomers) = match share_admission(old, admit, after_rank_0).await? {
        Admission::Admitted { group, endpoints } => (group, endpoints.into_iter().map(Arc::new)),
        Admission::Failed { reason } => return Err(Error::rendezvous(reason)),
    };
    let (rank, members) = (old.group().rank, &old.group().endpoints);
    let grown =
        old.join_group(GROW, id, rank, members.iter().cloned().chain(newcomers).collect())?;
    let voters = old.join_group(GROW, child_id(id, GROW, &0u64), rank, members.clone())?;
    if let Err(error) = meet(old, limit.max(LEAST_WAIT)).await {
        // The trial cannot succeed without this rank, so the outcome is certain.
        grown.end(FAILED);
        return Err(error);
    }
    let trial_limit = limit.min(peer_timeout.saturating_mul(2));
    let trial = try_out(&grown, trial_limit).await;
    let undecided = Undecided { grown, voters };
    let Some(grown) = undecided.decide(old, GROW, (trial.is_ok(), &[]), limit).await? else {
        let why = trial.map_or_else(|error| error.to_string(), |()| "a rank lost another".into());
        return Err(Error::rendezvous(format!("the larger group did not work: {why}")));
    };
    // The group has grown whatever happens now. If this fails, so does the next call.
    let _ = try_out(&grown, trial_limit).await;
    Ok(grown)
}

/// A newcomer's part. If this fails, it must leave `grown` and never shrink it.
pub(crate) async fn await_commit(
    grown: &impl GroupHandle,
    (limit, peer_timeout): (Duration, Duration),
) -> Result<()> {
    let failed = |error| Error::rendezvous(format!("the group did not grow: {error}"));
    // Rank 0 may have died before it told the others, who then never answer.
    try_out(grown, limit.min(peer_timeout.saturating_mul(3))).await.map_err(failed)?;
    try_out(grown, limit).await.map_err(failed)
}

async fn meet(old: &impl GroupHandle, limit: Duration) -> Result<()> {
    let mut nothing = Vec::new();
    let call = describe::all_gather_bytes(old.group(), Method::Grow, &[], &mut nothing);
    old.call(call, None, limit).await
}

async fn share_admission(
    old: &impl GroupHandle,
    admit: impl AsyncFnOnce() -> Admission,
    limit: Duration,
) -> Result<Admission> {
    let own = if old.group().rank == 0 { Some(admit().await) } else { None };
    let mut news = own.as_ref().map(Wire::encode).unwrap_or_default();
    let call = describe::broadcast_bytes(old.group(), Method::Grow, &mut news, 0);
    let sent = old.call(call, None, limit).await;
    match own {
        // Even if the group has failed, rank 0 makes the larger one, to tell the newcomers.
        Some(admitted @ Admission::Admitted { .. }) => Ok(admitted),
        _ => sent.and_then(|()| {
            Admission::decode(&news)
                .map_err(|error| Error::garbled(GROW, old.group().peer(0), error))
        }),
    }
}

impl<H: GroupHandle> Undecided<H> {
    /// Gives the larger group, if the old ranks keep it. If this rank cannot find out, both groups
    /// end, and the next shrink of `old` asks again.
    pub(super) async fn decide(
        self,
        old: &H,
        operation: Operation,
        (has_worked, gone): (bool, &[usize]),
        limit: Duration,
    ) -> Result<Option<H>> {
        let outcome = self.voters.agree(has_worked.into(), gone, limit).await;
        let is_kept = decision(outcome, operation, limit, |rank| rank).map(|it| it.completed == 1);
        if is_kept == Ok(true) {
            return Ok(Some(self.grown));
        }
        self.grown.end(FAILED);
        if is_kept.is_err() {
            old.end(FAILED);
            old.swap_unfinished(Some(Unfinished::Grow(self)));
        }
        is_kept.map(|_| None)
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
