//! Algorithms as schedules: a call's shape goes in, and steps come out. No I/O, clock or dtype.
//!
//! [`select`] picks an [`Algorithm`] from the catalog and cuts the call into segments. [`Plan::build`]
//! hands the algorithm one segment's spans, and it writes its steps through a builder.

mod builder;
mod catalog;
mod depth;
mod method;
mod narrow;
mod pieces;
mod plan;
mod select;
mod shape;
mod step;
mod team;
#[cfg(test)]
mod tests;
mod tuning;

pub(crate) use catalog::BINOMIAL;
pub(crate) use method::Algorithm;
pub(crate) use plan::Plan;
pub(crate) use select::{select, select_in_arena};
pub(crate) use shape::{Blocks, Collective, Hosts, ReduceMode, Shape};
pub(crate) use step::{Schedule, Space, Span, Step, WIRE_BLOCK};
pub(crate) use tuning::{MAX_DEPTH, SCRATCH_LIMIT};
