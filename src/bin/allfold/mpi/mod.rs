//! `allfold mpi`, and the variables with which it and `allfold run --mpi` start a program.

mod jax;
mod library;

use std::ffi::OsString;
use std::process::Command;

pub use self::jax::JaxProcess;
pub use self::library::Library;
use crate::{Result, Status, output, sys};

#[derive(clap::Args)]
pub struct Arguments {
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Replaces this process by the program, so that the launcher's signals and descriptors reach it.
pub fn main(arguments: &Arguments) -> Result<Status> {
    let program = &arguments.command[0];
    let mut command = Command::new(program);
    command.args(&arguments.command[1..]).envs(Library::find()?.variables());
    if let Some(process) = JaxProcess::from_env()? {
        command.envs(process.variables());
    }
    let error = sys::exec(&mut command);
    output::warn(format!("could not start {}: {error}", program.display()));
    Ok(crate::status_of_failed_start(&error))
}
