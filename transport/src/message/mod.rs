//! Messages: a [`Sender`] and a [`Matcher`] for each peer, and the table of [`Receives`].

mod blocked;
mod credit;
mod matcher;
mod pool;
mod posted;
mod receives;
mod sender;
mod slot_queue;
#[cfg(test)]
mod tests;
mod unexpected;
pub(crate) mod zero_copy;

pub(crate) use self::matcher::{Arrival, Delivery, Matcher};
pub(crate) use self::pool::Pool;
pub(crate) use self::posted::Posted;
pub(crate) use self::receives::{Misfit, ReceiveKey, Receives};
pub use self::receives::{Mode, Wanted};
pub(crate) use self::sender::Sender;
