//! Binary tree, numbered in order.
//!
//! - Idea: no member has more than two children, so segments flow at half the line's rate, after a
//!   delay that grows only with log p. Numbering in order keeps every distance a power of two.
//! - Source: one of the two trees of Sanders, Speck and Träff, "Two-tree algorithms for full
//!   bandwidth broadcast, reduction and scan", 2009.
//! - Limits: pays only with many segments, among too many ranks for a chain.
//! - Cost: ⌈log₂ p⌉(α + 2sβ) + 2nβ.

use super::tree::{self, Tree, bits_below, lowest_bit};
use crate::algorithm::method::{Algorithm, Definition, Holds, Method, Split};

pub(crate) const BINARY_TREE: Algorithm = Algorithm(&Definition {
    name: "binary_tree",
    methods: &[
        Method::Broadcast(tree::broadcast::<BinaryTree>),
        Method::Reduce(tree::reduce::<BinaryTree>),
    ],
    split: Split::Whole,
    holds: Holds::Own,
});

/// A member's height is its lowest set bit. The root has one child.
pub(super) struct BinaryTree;

impl Tree for BinaryTree {
    fn parent(member: usize, size: usize) -> usize {
        let bit = lowest_bit(member, size);
        let is_left_child = member & (2 * bit) == 0 && member + bit < size;
        if is_left_child { member + bit } else { member - bit }
    }

    fn children(member: usize, size: usize) -> impl DoubleEndedIterator<Item = usize> {
        let bit = lowest_bit(member, size);
        let left = (member > 0 && bit > 1).then(|| member - bit / 2);
        let right = bits_below(bit).map(|bit| member + bit).find(|&child| child < size);
        left.into_iter().chain(right)
    }
}
