//! NCCL's version numbers.

use std::fmt;

/// A release of NCCL. It prints as `2.28.9`, and later ones compare greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Version {
    /// The first number.
    pub major: u32,
    /// The second.
    pub minor: u32,
    /// The third.
    pub patch: u32,
}

impl Version {
    /// The release with these numbers.
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self { major, minor, patch }
    }

    /// Until 2.8, the code had one digit for the minor number.
    pub(super) fn from_code(code: u32) -> Self {
        let major = if code < 10_000 { 1_000 } else { 10_000 };
        Self::new(code / major, code % major / 100, code % 100)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}
