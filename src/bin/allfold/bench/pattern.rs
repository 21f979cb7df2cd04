//! The patterns that `--pattern` names.

use std::fmt;

use clap::ValueEnum;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Pattern {
    /// One rank repeats the call and a flush
    Ping,
    /// The two take turns. A time is half a round trip
    #[value(aliases = ["ping_pong", "pingpong"])]
    PingPong,
    /// One rank repeats the call, and flushes once
    Throughput,
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
