//! The `allfold` program. It uses only the library's public interface.

mod bench;
mod doctor;
mod launch;
mod output;
mod run;
mod store;
mod sys;

use clap::Parser;

type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;
/// What the process exits with. Windows has more of these than `ExitCode` can hold.
type Status = i32;

/// Collective operations for CPUs.
#[derive(Parser)]
#[command(name = "allfold", version)]
enum Command {
    /// Starts a program as several ranks on this machine
    Run(run::Arguments),
    /// Times an operation over a range of sizes, and checks its results
    Bench(bench::Arguments),
    /// Serves a stand-alone rendezvous store
    Store(store::Arguments),
    /// Says what each rank chose and why, and tries every pair of ranks
    Doctor(doctor::Arguments),
}

fn main() {
    let outcome = match Command::parse() {
        Command::Run(arguments) => run::main(&arguments),
        Command::Bench(arguments) => bench::main(&arguments),
        Command::Store(arguments) => store::main(&arguments),
        Command::Doctor(arguments) => doctor::main(&arguments),
    };
    std::process::exit(outcome.unwrap_or_else(|error| {
        output::warn(error);
        1
    }));
}
