//! What crosses a link, and its encoding. docs/protocol.md describes the exchanges.

mod control;
mod envelope;
#[cfg(fuzzing)]
pub mod fuzzing;
#[cfg(test)]
mod golden;
mod header;
mod ranks;
mod vote;

pub(crate) use self::control::Control;
pub use self::control::{Caller, Failure, Stall, Stragglers, SurveyId};
pub use self::envelope::{CallId, Envelope, Label, Slot};
pub(crate) use self::header::{Frame, HEADER_LEN, MAX_PAYLOAD};
pub use self::header::{MAX_MESSAGE, SignalAdd};
pub(crate) use self::ranks::{RankSet, neighbours};
pub use self::vote::Decision;
pub(crate) use self::vote::{Ballot, Packet, Promise, Proposal, Vote};
