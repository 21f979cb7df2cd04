//! The exported functions, each under MPI's name without its prefix. They check and convert their
//! arguments, and leave the work to the other modules.

#![allow(non_snake_case, clippy::too_many_arguments, reason = "MPI decides these")]

mod export;

mod attributes;
mod collectives;
mod comms;
mod completion;
mod constructors;
mod datatypes;
mod deprecated;
mod environment;
mod errors;
mod fortran;
mod groups;
mod info;
mod memory;
mod messages;
mod names;
mod neighbours;
mod reductions;
mod topologies;
mod unsupported;

/// What nearly every file here needs.
mod prelude {
    pub use std::ffi::{c_char, c_int};

    pub(crate) use super::export::{WithAbi, export};
    pub use crate::abi::{Address, Handles, Pointer, Status, Statuses};
    pub use crate::buffer::{Buffer, check_count};
    pub use crate::comm::Comm;
    pub use crate::constants::*;
    pub use crate::datatype::Datatype;
    pub(crate) use crate::error::{Result, fail, lock};
    pub use crate::handle::Ref;
}
