//! Rendezvous: the ranks of a job find each other, and each gets the [`AddressTable`] of all.
//!
//! Every kind of rendezvous has three steps. Each rank listens, and describes itself in a
//! `Registration`. A `Validator` checks all the registrations against each other. Each rank then
//! turns the `Outcome` into an address table or an error.

mod address_table;
mod all_gather;
mod deadline;
mod entry;
#[cfg(fuzzing)]
pub mod fuzzing;
mod grow;
mod keyspace;
mod launch;
mod pmi;
mod queue;
mod registration;
mod rendezvous;
mod store_location;
mod sys;
#[cfg(test)]
mod tests;
mod validator;

pub(crate) use address_table::AddressTable;
pub(crate) use all_gather::through_all_gather;
pub(crate) use entry::{Listener, host_id, own_info};
pub(crate) use grow::{apply, collect_applicants, welcome};
pub(crate) use launch::from_launcher;
pub(crate) use rendezvous::through_store;
