//! The collectives that programs make, and what each must give.

use std::sync::Arc;

use super::random::Random;
use crate::ReduceOp;
use crate::context::describe;
use crate::execute::{Call, Group};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Barrier,
    Broadcast,
    AllReduce,
    AllReduceInto,
    AllReduceMany,
    Reduce,
    AllGather,
    Gather,
    Scatter,
    ReduceScatter,
    AllToAll,
    AllToAllUneven,
    Scan,
}

impl Kind {
    pub const ALL: [Self; 13] = [
        Self::Barrier,
        Self::Broadcast,
        Self::AllReduce,
        Self::AllReduceInto,
        Self::AllReduceMany,
        Self::Reduce,
        Self::AllGather,
        Self::Gather,
        Self::Scatter,
        Self::ReduceScatter,
        Self::AllToAll,
        Self::AllToAllUneven,
        Self::Scan,
    ];
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Collective {
    pub kind: Kind,
    /// Elements in a block.
    pub len: usize,
    /// Out of range in a call that must be refused.
    pub root: usize,
    /// The reduction is a maximum, or else a sum.
    pub maximum: bool,
    /// Sets this call's data apart from every other's.
    pub salt: u64,
}

/// `len` elements that occur nowhere else.
pub fn pattern(salt: u64, rank: usize, len: usize) -> Vec<i32> {
    let mut random = Random(salt ^ (rank as u64) << 48);
    let (first, step) = (random.next() as i32, random.next() as i32 | 1);
    (0..len as i32).map(|index| first.wrapping_add(step.wrapping_mul(index))).collect()
}

impl Collective {
    /// How many elements `from` has for `to` in an uneven exchange.
    fn share(&self, from: usize, to: usize) -> usize {
        self.len * ((from + 2 * to + self.root) % 3) / 2
    }

    pub fn input(&self, rank: usize, size: usize) -> Vec<i32> {
        let len = match self.kind {
            Kind::Barrier => 0,
            Kind::Scatter | Kind::ReduceScatter | Kind::AllToAll => self.len * size,
            Kind::AllToAllUneven => (0..size).map(|to| self.share(rank, to)).sum(),
            _ => self.len,
        };
        pattern(self.salt, rank, len)
    }

    /// What the output holds before the call.
    pub fn blank_output(&self, rank: usize, size: usize) -> Vec<i32> {
        match self.kind {
            Kind::Broadcast
            | Kind::AllReduce
            | Kind::AllReduceMany
            | Kind::Scan
            | Kind::Barrier => self.input(rank, size),
            Kind::Reduce | Kind::Gather if rank != self.root => Vec::new(),
            Kind::AllReduceInto | Kind::Reduce | Kind::Scatter | Kind::ReduceScatter => {
                vec![0; self.len]
            }
            Kind::AllGather | Kind::Gather | Kind::AllToAll => vec![0; self.len * size],
            Kind::AllToAllUneven => vec![0; (0..size).map(|from| self.share(from, rank)).sum()],
        }
    }

    pub fn describe<'a>(
        &self,
        group: &Arc<Group>,
        input: &'a [i32],
        output: &'a mut [i32],
    ) -> Call<'a> {
        let op = if self.maximum { ReduceOp::Max } else { ReduceOp::Sum }.into();
        let (input, root) = (input.into(), self.root);
        match self.kind {
            Kind::Barrier => describe::barrier(group),
            Kind::Broadcast => describe::broadcast(group, output.into(), root),
            Kind::AllReduce => describe::all_reduce(group, output.into(), op),
            Kind::AllReduceInto => describe::all_reduce_into(group, input, output.into(), op),
            Kind::AllReduceMany => describe::all_reduce_many(
                group,
                output.chunks_mut(self.len / 3 + 1).map(Into::into).collect(),
                op,
            ),
            Kind::Reduce => describe::reduce_into(group, input, output.into(), op, root),
            Kind::AllGather => describe::all_gather(group, input, output.into()),
            Kind::Gather => describe::gather(group, input, output.into(), root),
            Kind::Scatter => describe::scatter(group, input, output.into(), root),
            Kind::ReduceScatter => describe::reduce_scatter(group, input, output.into(), op),
            Kind::AllToAll => describe::all_to_all(group, input, output.into()),
            Kind::AllToAllUneven => {
                let shares = (0..group.size())
                    .map(|other| (self.share(group.rank, other), self.share(other, group.rank)));
                let (sent, received): (Vec<_>, Vec<_>) = shares.unzip();
                describe::all_to_all_uneven(group, input, &sent, output.into(), &received)
            }
            Kind::Scan => describe::scan(group, output.into(), op),
        }
    }

    /// What `rank` must get, worked out the naive way.
    pub fn expected(&self, rank: usize, size: usize) -> Vec<i32> {
        let inputs = (0..size).map(|from| self.input(from, size));
        let block = |all: Vec<i32>| all[rank * self.len..][..self.len].to_vec();
        let combine = |(a, b): (i32, i32)| if self.maximum { a.max(b) } else { a.wrapping_add(b) };
        let reduced = |ranks| {
            inputs
                .clone()
                .take(ranks)
                .reduce(|a, b| a.into_iter().zip(b).map(combine).collect())
                .unwrap()
        };
        match self.kind {
            Kind::Barrier => Vec::new(),
            Kind::Reduce | Kind::Gather if rank != self.root => Vec::new(),
            Kind::Broadcast => self.input(self.root, size),
            Kind::AllReduce | Kind::AllReduceInto | Kind::AllReduceMany | Kind::Reduce => {
                reduced(size)
            }
            Kind::AllGather | Kind::Gather => inputs.flatten().collect(),
            Kind::Scatter => block(self.input(self.root, size)),
            Kind::ReduceScatter => block(reduced(size)),
            Kind::AllToAll => inputs.flat_map(block).collect(),
            Kind::AllToAllUneven => {
                let part = |(from, all): (usize, Vec<i32>)| {
                    all[(0..rank).map(|to| self.share(from, to)).sum()..][..self.share(from, rank)]
                        .to_vec()
                };
                inputs.enumerate().flat_map(part).collect()
            }
            Kind::Scan => reduced(rank + 1),
        }
    }
}
