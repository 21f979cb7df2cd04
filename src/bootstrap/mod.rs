//! From a launcher and a store to a roster.
//!
//! Every way in has the same three steps: a rank listens and makes a `Claim`; someone who has all
//! the claims judges them; and each rank reads the `Outcome` as a roster or an error.

mod all_gather;
mod board;
mod claim;
mod clock;
#[cfg(fuzzing)]
pub mod fuzzing;
mod grow;
mod inbox;
mod judge;
mod launch;
mod pmi;
mod presence;
mod rendezvous;
mod roster;
mod sys;
#[cfg(test)]
mod tests;
mod venue;

pub(crate) use all_gather::through_all_gather;
pub(crate) use grow::{apply, collect_applicants, welcome};
pub(crate) use launch::from_launcher;
pub(crate) use presence::{Listener, host_id, own_info};
pub(crate) use rendezvous::through_store;
pub(crate) use roster::Roster;
