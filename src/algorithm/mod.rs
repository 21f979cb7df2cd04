//! Algorithms as schedules: a call's shape goes in, and steps come out. No I/O, clock or dtype.

mod shape;
mod step;

pub(crate) use shape::{Blocks, Collective, Hosts, Shape, Treatment};
pub(crate) use step::{Region, Schedule, Space, Step};
