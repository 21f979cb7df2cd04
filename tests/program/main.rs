//! The `allfold` program and the examples, as real processes.
#![cfg(feature = "cli")]

mod bench;
mod doctor;
mod examples;
mod family;
mod mpi;
mod nodes;
mod output;
mod run;
mod script;
// They need signals, process groups and a POSIX shell.
#[cfg(unix)]
mod signals;
mod store;
mod support;
mod sys;
mod trace;
