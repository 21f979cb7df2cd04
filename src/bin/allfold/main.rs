//! The `allfold` program. It uses the library's public interface, and its parsers of typed values.

mod bench;
mod doctor;
mod environment;
mod launch;
mod mpi;
mod output;
mod run;
mod status;
mod store;
mod sys;
mod trace;

use std::ffi::OsString;
use std::io;

use allfold::Options;
use clap::Parser;

type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;
/// What the process exits with. Windows has more of these than `ExitCode` can hold.
type Status = i32;

/// Collective operations for CPUs.
#[derive(Parser)]
#[command(name = "allfold", version)]
enum Command {
    /// Starts a program as several ranks on this host, as a whole job or as a part of one
    Run(run::Arguments),
    /// Runs an MPI program on allfold, as one rank of whatever launched this process
    Mpi(mpi::Arguments),
    /// Times an operation over a range of sizes, and checks its results
    Bench(bench::Arguments),
    /// Serves a stand-alone rendezvous store
    Store(store::Arguments),
    /// Says what each rank chose and why, and tries every pair of ranks
    Doctor(doctor::Arguments),
    /// Says what this user's jobs on this host are waiting for, and which ranks are late
    Status(status::Arguments),
    /// Says where a job's time went, from the files that ALLFOLD_TRACE made
    Trace(trace::Arguments),
}

/// The words that started this process.
struct Invocation {
    /// What starts the program, if that is not just this executable.
    itself: Option<Vec<OsString>>,
    arguments: Vec<OsString>,
}

/// What a shell exits with when it cannot start a program.
fn status_of_failed_start(error: &io::Error) -> Status {
    if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
}

/// Runs the program, and exits.
pub fn main() {
    std::process::exit(run(None, std::env::args_os().skip(1).collect()));
}

/// Runs the program, and returns its status. The Python wheel calls this inside an interpreter, so it
/// says how the program can start `itself` again.
pub fn run(itself: Option<Vec<OsString>>, arguments: Vec<OsString>) -> Status {
    let command = Command::parse_from([&["allfold".into()], &arguments[..]].concat());
    // The ranks that `-n` starts leave this to their launcher.
    if arguments.get(1).is_none_or(|word| word != launch::LAUNCHED) {
        for warning in Options::__unknown_variables() {
            output::warn(format!("warning: {warning}"));
        }
    }
    let invocation = Invocation { itself, arguments };
    let outcome = match command {
        Command::Run(arguments) => run::main(&arguments),
        Command::Mpi(arguments) => mpi::main(&arguments),
        Command::Bench(arguments) => bench::main(&arguments, invocation),
        Command::Store(arguments) => store::main(&arguments),
        Command::Doctor(arguments) => doctor::main(&arguments, invocation),
        Command::Status(arguments) => status::main(&arguments),
        Command::Trace(arguments) => trace::main(&arguments),
    };
    outcome.unwrap_or_else(|error| {
        output::warn(error);
        1
    })
}
