//! The algorithms, a file each, and the one list of them.
//!
//! Costs are for p ranks and n bytes, where a message of m bytes takes α + mβ, and s is the length of
//! a large call's messages.
//! Each file describes one segment: pipelining comes from running several segments at once.

mod binary_tree;
mod binomial;
mod bruck;
mod chain;
mod circulant;
mod direct;
mod dissemination;
mod doubling;
mod one_shot;
mod ordered;
mod quantised;
mod ring;
mod shared;
mod star;
mod tree;
mod two_level;

pub(super) use binary_tree::BINARY_TREE;
pub(crate) use binomial::BINOMIAL;
pub(super) use bruck::BRUCK;
pub(super) use chain::CHAIN;
pub(super) use circulant::CIRCULANT;
pub(super) use direct::{DIRECT, PAIRWISE};
pub(super) use dissemination::DISSEMINATION;
pub(super) use doubling::DOUBLING;
pub(super) use one_shot::ONE_SHOT;
pub(super) use ordered::ORDERED;
pub(super) use quantised::{HOST_QUANTISED, QUANTISED};
pub(super) use ring::RING;
pub(super) use shared::{SHARED_DIRECT, SHARED_ONE_SHOT};
pub(super) use star::STAR;
pub(super) use two_level::{
    HOST_BINARY_TREE, HOST_BINOMIAL, HOST_CHAIN, HOST_CIRCULANT, HOST_DIRECT, HOST_DOUBLING,
    HOST_ONE_SHOT, HOST_RING, HOST_STAR, wait_for_leader,
};

use super::method::Algorithm;

/// Those that a user can force. The others come only with the precision that needs them.
const CATALOG: &[Algorithm] = &[
    DOUBLING,
    CIRCULANT,
    RING,
    BINOMIAL,
    BINARY_TREE,
    CHAIN,
    STAR,
    BRUCK,
    PAIRWISE,
    DIRECT,
    DISSEMINATION,
    HOST_DOUBLING,
    HOST_CIRCULANT,
    HOST_RING,
    HOST_BINOMIAL,
    HOST_BINARY_TREE,
    HOST_CHAIN,
    ONE_SHOT,
    HOST_ONE_SHOT,
    HOST_DIRECT,
    HOST_STAR,
    SHARED_ONE_SHOT,
    SHARED_DIRECT,
];

impl Algorithm {
    pub fn all() -> impl Iterator<Item = Self> {
        CATALOG.iter().copied()
    }

    /// The algorithm with exactly this name.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::all().find(|algorithm| algorithm.name() == name)
    }
}
