//! `allfold run`.

use std::ffi::OsString;
use std::time::Duration;

use allfold::__text::parse_duration;

use crate::launch::{self, Job};
use crate::{Result, Status};

#[derive(clap::Args)]
pub struct Arguments {
    /// How many ranks to start
    #[arg(short = 'n', long, value_name = "N", value_parser = launch::parse_ranks)]
    ranks: usize,
    /// How long the other ranks may run after one fails. `none` lets them finish
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = parse_duration)]
    grace: Duration,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn main(arguments: &Arguments) -> Result<Status> {
    let Arguments { ranks, grace, ref command } = *arguments;
    Job { command, ranks, grace, reads_input: true }.run()
}
