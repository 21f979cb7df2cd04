//! Schedules are pure, so they are proved and costed here with no socket.

mod arena;
mod bounds;
mod call;
mod checker;
mod costs;
mod memory;
mod model;
mod planted;
mod proofs;
