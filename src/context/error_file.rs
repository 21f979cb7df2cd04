//! Tells `allfold run` that this rank's failure follows from another's, so that it names the cause
//! and not merely the first rank to exit.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use crate::Error;

/// Writes `error` to a new file at `path`, if it blames a rank other than `own`.
pub(super) fn record(path: &Path, own: usize, error: &Error) {
    let blames_another = match error {
        Error::PeerLost { .. } | Error::Unreachable { .. } => true,
        Error::Aborted { rank, .. } => *rank != own,
        // A message's timeout may be a part of the program's plan.
        Error::TimedOut { operation, ranks, .. } => {
            operation.sequence.is_some() && !ranks.is_empty() && !ranks.contains(&own)
        }
        _ => false,
    };
    if blames_another {
        // The first error is the one that counts, and the launcher can do without it.
        let _ = File::create_new(path).and_then(|mut file| write!(file, "{error}"));
    }
}
