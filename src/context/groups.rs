//! Groups made from a group. They share its connections and threads.

use std::sync::PoisonError;

use allfold_transport::wire;
use allfold_transport::wire::Wire;
use sha2::{Digest, Sha256};

use super::recovery::GroupHandle;
use super::{Context, describe};
use crate::error::out_of_range;
use crate::execute::Method;
use crate::{Error, Operation, Result};

#[derive(Debug)]
struct SplitChoice {
    colour: Option<u64>,
    key: u64,
    /// Makes the new group's id differ from that of an earlier split with the same colours.
    nonce: u64,
}

wire!(struct SplitChoice { colour, key, nonce });

impl Context {
    /// Divides the group: the ranks that give the same `colour` form a new one, ordered by `key` and
    /// then by their old rank. A rank that gives `None` joins none. All ranks must call it.
    ///
    /// # Errors
    ///
    /// Those of [any collective](Context#errors).
    pub fn split(&self, colour: Option<u64>, key: i64) -> Result<Option<Self>> {
        let operation = Operation::named(Method::Split.name());
        let choice = SplitChoice {
            colour,
            key: key.cast_unsigned(),
            nonce: allfold_transport::sys::random() as u64,
        };
        let mut choices = Vec::new();
        self.run(describe::all_gather_bytes(
            &self.member.group,
            Method::Split,
            &choice.encode(),
            &mut choices,
        ))?;
        let mut members = Vec::new();
        for (rank, choice) in choices.iter().enumerate() {
            let choice = SplitChoice::decode(choice)
                .map_err(|error| Error::garbled(operation, self.member.group.peer(rank), error))?;
            if colour.is_some() && choice.colour == colour {
                members.push((choice.key.cast_signed(), rank, choice.nonce));
            }
        }
        members.sort_unstable();
        let Some(&(_, _, nonce)) = members.first() else { return Ok(None) };
        let ranks: Vec<_> = members.iter().map(|&(_, rank, _)| rank).collect();
        self.derive(operation, self.child_id(operation, &nonce), &ranks).map(Some)
    }

    /// The group of `ranks`, numbered in that order. Only they call it, each with the same list, and
    /// it takes no communication.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if the list lacks this rank, repeats one, or has one out of range.
    pub fn subgroup(&self, ranks: &[usize]) -> Result<Self> {
        let operation = Operation::named("subgroup");
        let mut sorted = ranks.to_vec();
        sorted.sort_unstable();
        let refuse = |reason| Err(Error::Refused { operation, reason });
        if let Some(rank) = sorted.last().filter(|&&rank| rank >= self.size()) {
            return refuse(out_of_range("rank", *rank, self.size()));
        } else if let Some(pair) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
            return refuse(format!("rank {} is listed twice", pair[0]));
        } else if !ranks.contains(&self.rank()) {
            return refuse(format!("the list lacks this rank, {}", self.rank()));
        }
        let kind = self.child_id(operation, &[&[self.tag as usize], ranks].concat());
        let mut made = self.member.subgroups.lock().unwrap_or_else(PoisonError::into_inner);
        let count = made.entry(kind).or_default();
        *count += 1;
        self.derive(operation, self.child_id(operation, &vec![kind, *count]), ranks)
    }

    pub(super) fn child_id(&self, operation: Operation, facts: &impl Wire) -> u64 {
        child_id(self.member.group.id, operation, facts)
    }

    /// The group `id` of these ranks, among them this one.
    fn derive(&self, operation: Operation, id: u64, ranks: &[usize]) -> Result<Self> {
        let endpoints =
            ranks.iter().map(|&rank| self.member.group.endpoints[rank].clone()).collect();
        let rank = ranks.iter().take_while(|&&rank| rank != self.rank()).count();
        self.join_group(operation, id, rank, endpoints)
    }
}

/// An id that every rank of group `parent` with the same `facts` computes alike.
pub(super) fn child_id(parent: u64, operation: Operation, facts: &impl Wire) -> u64 {
    let digest = Sha256::new().chain_update(parent.encode()).chain_update(operation.name);
    u64::from_le_bytes(digest.chain_update(facts.encode()).finalize().as_chunks().0[0])
}

#[test]
fn a_split_choice_has_its_golden_bytes() {
    use allfold_transport::wire::assert_golden;

    assert_golden::<SplitChoice>(
        "01 0100000000000000 0200000000000000 0300000000000000",
        "SplitChoice { colour: Some(1), key: 2, nonce: 3 }",
    );
}
