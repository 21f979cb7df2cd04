//! The public API, with ranks as threads that talk over loopback.

#[macro_use]
mod world;

mod arena;
mod case;
mod collectives;
mod diagnostics;
mod disagreements;
mod failures;
mod groups;
mod interruptions;
mod limits;
mod matching;
mod messages;
mod mixed;
mod non_blocking;
mod numerics;
mod oracle;
mod precision;
mod records;
mod recovery;
mod refusals;
mod setup;
mod status;
mod support;
mod user_code;
mod window_errors;
mod windows;
