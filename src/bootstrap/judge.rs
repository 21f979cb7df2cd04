//! Decides whether claims make a group. No I/O and no clock.

use std::collections::BTreeMap;
use std::time::Duration;

use allfold_transport::wire::Wire;

use super::claim::{Claim, Outcome, Setting};
use super::presence::Entry;
use crate::options::MAX_RANKS;

/// Hears claims one at a time, and holds each against the first.
pub(super) struct Judge {
    first: Claim,
    by_rank: BTreeMap<u64, Claim>,
    /// The largest world that anyone expects.
    size: u64,
    objection: Option<Outcome>,
}

impl Judge {
    pub fn new(first: Claim) -> Self {
        let mut judge =
            Self { first: first.clone(), by_rank: BTreeMap::new(), size: 0, objection: None };
        judge.hear(first, true);
        judge
    }

    /// `is_authentic` is false if the claim lacks the signature that the first rank's secret gives.
    pub fn hear(&mut self, claim: Claim, is_authentic: bool) {
        if self.objection.is_none() {
            self.objection = self.object_to(&claim, is_authentic);
        }
        self.size = self.size.max(claim.size.min(MAX_RANKS as u64));
        if claim.rank < claim.size {
            self.by_rank.insert(claim.rank, claim);
        }
    }

    /// Whether every rank that anyone expects has been heard.
    pub fn has_heard_all(&self) -> bool {
        self.by_rank.len() as u64 >= self.size
    }

    pub fn objects(&self) -> bool {
        self.objection.is_some()
    }

    /// The outcome if nobody else comes. Any rank still missing has been waited for `after` long.
    pub fn decide(self, after: Duration) -> Outcome {
        match self.objection {
            Some(objection) => objection,
            None if self.has_heard_all() => Outcome::Table {
                group: self.first.nonce,
                entries: self.by_rank.into_values().map(|claim| claim.entry).collect(),
            },
            None => {
                let ranks = (0..self.size).filter(|rank| !self.by_rank.contains_key(rank));
                Outcome::Missing { after, ranks: ranks.collect() }
            }
        }
    }

    fn object_to(&self, claim: &Claim, is_authentic: bool) -> Option<Outcome> {
        let Claim { rank, size, .. } = *claim;
        let difference =
            difference(&self.first.settings, &claim.settings, is_authentic).or_else(|| {
                let values = [self.first.size, size].map(|size| size.to_string());
                (size != self.first.size).then(|| ("the world size".to_owned(), values))
            });
        if let Some((what, [ours, theirs])) = difference {
            let mut sides = [(self.first.rank, ours), (rank, theirs)];
            sides.sort();
            let [(one, its), (other, others)] = sides;
            return Some(Outcome::Differs { what, one, its, other, others });
        }
        let reason = if let Some(trouble) = &claim.trouble {
            format!("rank {rank} cannot take part: {trouble}")
        } else if rank >= size {
            format!("rank {rank} ({}) is out of range in a world of size {size}", process(claim))
        } else {
            let earlier = self.by_rank.get(&rank)?;
            format!("two processes claim rank {rank}: {} and {}", process(earlier), process(claim))
        };
        Some(Outcome::Failed { ranks: vec![rank], reason })
    }
}

/// The first setting on which two ranks differ, and its two values.
pub(super) fn difference(
    ours: &[Setting],
    theirs: &[Setting],
    is_authentic: bool,
) -> Option<(String, [String; 2])> {
    let differing = ours.iter().find_map(|Setting { name, value }| {
        let other = theirs.iter().find(|it| it.name == *name).map_or("unknown", |it| &it.value);
        (value != other).then(|| (name.clone(), [value.clone(), other.to_owned()]))
    });
    let secrets = || ("ALLFOLD_SECRET".to_owned(), ["one value", "another"].map(str::to_owned));
    differing.or_else(|| (!is_authentic).then(secrets))
}

/// Reads as `pid 5512 on node7`.
pub(super) fn process(claim: &Claim) -> String {
    Entry::decode(&claim.entry).map_or_else(
        |_| "an unknown process".to_owned(),
        |Entry { info, .. }| format!("pid {} on {}", info.pid, info.host),
    )
}
