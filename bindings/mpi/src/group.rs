//! Groups.

use std::ffi::c_int;
use std::sync::{Arc, LazyLock};

use crate::constants::*;
use crate::handle::object;

/// An ordered set of processes, each by its rank in `MPI_COMM_WORLD`.
#[derive(Clone, Default)]
pub struct Group(pub Arc<[usize]>);

static EMPTY: LazyLock<Group> = LazyLock::new(Group::default);

object!(Group, "group", GROUP_NULL, ERR_GROUP, |handle| (handle == GROUP_EMPTY).then(|| &*EMPTY));

impl Group {
    /// This group's rank for each of `other`'s.
    pub fn ranks_of(&self, other: &Self) -> Vec<Option<usize>> {
        let mut ranks = vec![None; self.0.iter().max().map_or(0, |last| last + 1)];
        self.0.iter().enumerate().for_each(|(rank, &process)| ranks[process] = Some(rank));
        other.0.iter().map(|&process| ranks.get(process).copied().flatten()).collect()
    }

    pub fn compare(&self, other: &Self) -> c_int {
        if self.0 == other.0 {
            IDENT
        } else if self.0.len() == other.0.len() && !self.ranks_of(other).contains(&None) {
            SIMILAR
        } else {
            UNEQUAL
        }
    }
}
