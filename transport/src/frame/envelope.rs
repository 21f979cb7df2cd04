//! What a message is matched by, and what it says about itself.

use std::ops::RangeInclusive;

use crate::wire;

/// A message matches the oldest receive from its sender with an equal slot, or for any tag.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    /// The group's id.
    pub group: u64,
    /// Which collective of the group and tag, from 1. A tagged message has 0.
    pub sequence: u64,
    /// The caller's tag.
    pub tag: u32,
    /// Which segment of the collective.
    pub segment: u32,
}

impl Slot {
    /// Stands in `segment` for every tag.
    const ANY_TAG: u32 = u32::MAX;

    /// The slot of a group's messages with `tag`, or of a receive for any tag.
    #[inline]
    pub fn tagged(group: u64, tag: Option<u32>) -> Self {
        let (tag, segment) = tag.map_or((0, Self::ANY_TAG), |tag| (tag, 0));
        Self { group, sequence: 0, tag, segment }
    }

    #[inline]
    pub(crate) fn for_any_tag(self) -> Self {
        Self::tagged(self.group, None)
    }

    #[inline]
    pub(crate) fn is_for_any_tag(&self) -> bool {
        self.segment == Self::ANY_TAG && !self.is_collective()
    }

    /// The slots of the receives that a message of this slot matches.
    pub(crate) fn matched_by(self) -> impl Iterator<Item = Self> {
        std::iter::once(self).chain((!self.is_collective()).then(|| self.for_any_tag()))
    }

    #[inline]
    pub(crate) fn is_collective(&self) -> bool {
        self.sequence != 0
    }

    /// The slots of every segment of one collective.
    pub(crate) fn of_call(group: u64, CallId { tag, sequence }: CallId) -> RangeInclusive<Self> {
        Self { group, sequence, tag, segment: 0 }..=Self { group, sequence, tag, segment: u32::MAX }
    }

    /// The slots of the same collective, or else of all the group's tagged messages.
    pub(crate) fn siblings(self) -> RangeInclusive<Self> {
        if self.is_collective() {
            return Self::of_call(self.group, self.call());
        }
        Self { tag: 0, ..self }..=Self { tag: u32::MAX, ..self }
    }

    pub(crate) fn call(&self) -> CallId {
        CallId { tag: self.tag, sequence: self.sequence }
    }
}

/// Names one collective call of a group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId {
    /// The caller's tag.
    pub tag: u32,
    /// Which call under that tag, from 1.
    pub sequence: u64,
}

wire!(struct CallId { tag, sequence });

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
