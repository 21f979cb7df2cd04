//! Decides whether registrations make a group. No I/O and no clock.

use std::collections::BTreeMap;
use std::time::Duration;

use allfold_transport::wire::Wire;

use super::entry::Entry;
use super::registration::{Outcome, Registration, Setting};
use crate::options::MAX_RANKS;

/// Takes registrations one at a time, and compares each with the first.
pub(super) struct Validator {
    first: Registration,
    by_rank: BTreeMap<u64, Registration>,
    /// The largest world that anyone expects.
    size: u64,
    conflict: Option<Outcome>,
}

impl Validator {
    pub fn new(first: Registration) -> Self {
        let mut validator =
            Self { first: first.clone(), by_rank: BTreeMap::new(), size: 0, conflict: None };
        validator.add(first, true);
        validator
    }

    /// `is_authentic` is false if the registration is not signed with the first rank's secret.
    pub fn add(&mut self, registration: Registration, is_authentic: bool) {
        if self.conflict.is_none() {
            self.conflict = self.find_conflict(&registration, is_authentic);
        }
        self.size = self.size.max(registration.size.min(MAX_RANKS as u64));
        if registration.rank < registration.size {
            self.by_rank.insert(registration.rank, registration);
        }
    }

    /// Whether every rank that anyone expects has registered.
    pub fn is_complete(&self) -> bool {
        self.by_rank.len() as u64 >= self.size
    }

    /// The ranks that someone expects, and that have not registered.
    pub fn missing(&self) -> impl Iterator<Item = u64> {
        (0..self.size).filter(|rank| !self.by_rank.contains_key(rank))
    }

    pub fn has_conflict(&self) -> bool {
        self.conflict.is_some()
    }

    /// The outcome if no more ranks register. `after` is the time limit to report if any is missing.
    pub fn decide(self, after: Duration) -> Outcome {
        match self.conflict {
            Some(conflict) => conflict,
            None if self.is_complete() => Outcome::Table {
                group: self.first.nonce,
                entries: self
                    .by_rank
                    .into_values()
                    .map(|registration| registration.entry)
                    .collect(),
            },
            None => Outcome::Missing { after, ranks: self.missing().collect() },
        }
    }

    fn find_conflict(&self, registration: &Registration, is_authentic: bool) -> Option<Outcome> {
        let Registration { rank, size, .. } = *registration;
        let difference = difference(&self.first.settings, &registration.settings, is_authentic)
            .or_else(|| {
                let values = [self.first.size, size].map(|size| size.to_string());
                (size != self.first.size).then(|| ("the world size".to_owned(), values))
            });
        if let Some((what, [ours, theirs])) = difference {
            let mut sides = [(self.first.rank, ours), (rank, theirs)];
            sides.sort();
            let [(one, its), (other, others)] = sides;
            return Some(Outcome::Differs { what, one, its, other, others });
        }
        let reason = if let Some(error) = &registration.error {
            format!("rank {rank} cannot take part: {error}")
        } else if rank >= size {
            format!(
                "rank {rank} ({}) is out of range in a world of size {size}",
                process(registration)
            )
        } else {
            let earlier = self.by_rank.get(&rank)?;
            format!(
                "two processes claim rank {rank}: {} and {}",
                process(earlier),
                process(registration)
            )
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

/// The process that made `registration`, as in `pid 5512 on node7`.
pub(super) fn process(registration: &Registration) -> String {
    Entry::decode(&registration.entry).map_or_else(
        |_| "an unknown process".to_owned(),
        |Entry { info, .. }| format!("pid {} on {}", info.pid, info.host),
    )
}
