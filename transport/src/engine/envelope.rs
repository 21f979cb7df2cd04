//! What a message is matched by, and what it says about itself.

use crate::wire;

/// A message matches the oldest receive from its sender with an equal slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Slot {
    /// The group's id.
    pub group: u64,
    /// Which collective of the group and tag, from 1. A plain message has 0.
    pub sequence: u64,
    /// The caller's tag.
    pub tag: u32,
    /// Which pass of the collective.
    pub segment: u32,
}

impl Slot {
    #[inline]
    pub(super) fn is_collective(&self) -> bool {
        self.sequence != 0
    }
}

/// Describes a collective call. The transport only compares labels.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Label(pub u64, pub u64);

wire!(struct Label { 0, 1 });

/// Everything about a message but its bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Envelope {
    /// What it matches.
    pub slot: Slot,
    /// The call that it belongs to.
    pub label: Label,
}
