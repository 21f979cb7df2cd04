//! Broadcast, reduce and all-reduce along any tree.

use crate::algorithm::builder::Builder;
use crate::algorithm::step::Span;
use crate::algorithm::team::Team;
use crate::algorithm::tuning::PEERS_AT_ONCE;

/// A tree over the members `0..size`, rooted at 0.
pub(super) trait Tree {
    /// `member` is not the root.
    fn parent(member: usize, size: usize) -> usize;

    /// Those with more descendants come first.
    fn children(member: usize, size: usize) -> impl DoubleEndedIterator<Item = usize>;
}

pub(super) fn broadcast<T: Tree>(steps: &mut Builder, team: Team, data: Span) {
    if team.me > 0 {
        steps.recv(team.rank(T::parent(team.me, team.size)), data);
        steps.wait();
    }
    for (index, child) in T::children(team.me, team.size).enumerate() {
        if index % PEERS_AT_ONCE == 0 && index > 0 {
            steps.wait();
        }
        steps.send(team.rank(child), data);
    }
    steps.wait();
}

/// Returns the span that holds the sum over this member's subtree: `own` on a leaf.
pub(super) fn reduce<T: Tree>(steps: &mut Builder, team: Team, own: Span, sum: Span) -> Span {
    let mut partial = own;
    for child in T::children(team.me, team.size).rev() {
        steps.recv_reduce(team.rank(child), partial, sum);
        steps.wait();
        partial = sum;
    }
    if team.me > 0 {
        steps.send(team.rank(T::parent(team.me, team.size)), partial);
        steps.wait();
    }
    partial
}

pub(super) fn all_reduce<T: Tree>(steps: &mut Builder, team: Team, own: Span, sum: Span) {
    let total = reduce::<T>(steps, team, own, sum);
    if team.me == 0 {
        steps.copy(total, sum);
    }
    broadcast::<T>(steps, team, sum);
}

/// The lowest set bit of `member`. The root's is the first power of two that no member reaches.
pub(super) fn lowest_bit(member: usize, size: usize) -> usize {
    if member == 0 { size.next_power_of_two() } else { 1 << member.trailing_zeros() }
}

/// The powers of two below `bit`, largest first.
pub(super) fn bits_below(bit: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..bit.ilog2()).rev().map(|power| 1 << power)
}
