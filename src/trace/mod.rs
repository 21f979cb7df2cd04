//! The record of a device's calls that `ALLFOLD_TRACE` asks for. docs/trace-format.md describes the
//! file. Reading it is for the `allfold` program, and not part of the stable interface.

mod format;
#[cfg(fuzzing)]
pub mod fuzzing;
mod read;
#[cfg(test)]
mod tests;
mod writer;

pub use self::format::{Call, EXTENSION, Ending, Kind, Membership, Process, Role};
pub use self::read::{Trace, read};
pub(crate) use self::writer::{Describe, Writer};
