//! Messages: a [`Sender`] and a [`Matcher`] for each peer, and the table of [`Receives`].

mod credit;
mod matcher;
mod pool;
mod receives;
mod sender;
mod slot_queue;
#[cfg(test)]
mod tests;
pub(crate) mod zero_copy;

pub(crate) use self::matcher::{Arrival, Delivery, Matcher, Posted};
pub(crate) use self::pool::Pool;
pub(crate) use self::receives::{Misfit, ReceiveKey, Receives};
pub(crate) use self::sender::Sender;
