//! Everything that can go wrong.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

/// The result of any call into allfold.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The fields hold the same facts as the message.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message shows what its fields mean")]
pub enum Error {
    /// The call makes no sense, and nothing was sent.
    #[error("{operation} was refused: {reason}")]
    #[non_exhaustive]
    Refused { operation: Operation, reason: String },

    /// A rank that the call needs has died, left or vanished, or has freed the window.
    #[error("{operation} failed: {peer} {cause}")]
    #[non_exhaustive]
    PeerLost { operation: Operation, peer: Peer, cause: String },

    /// Rank `from` could not connect to a rank that the call needs.
    #[error(
        "{operation} failed: {peer} could not be reached from rank {from} at {address}: {cause}. \
         If it is still running, let its port through any firewall (ALLFOLD_PORTS sets the range), \
         or set ALLFOLD_INTERFACE or ALLFOLD_ADVERTISE on its host"
    )]
    #[non_exhaustive]
    Unreachable {
        operation: Operation,
        peer: Peer,
        from: usize,
        /// Boxed to keep `Error` under the size at which Clippy warns its users.
        address: Box<SocketAddr>,
        cause: String,
    },

    /// The time limit passed. For a collective or a rendezvous, `ranks` never entered it or do not
    /// answer. For a message or a window, they are the ranks that it waited for.
    #[error("{operation} timed out after {after:?}: {}", Stragglers(operation, ranks))]
    #[non_exhaustive]
    TimedOut { operation: Operation, after: Duration, ranks: Vec<usize> },

    /// Two ranks made different calls at the same point.
    #[error(
        "call #{sequence} differs: rank {} called {}, rank {} called {}",
        ranks[0], calls[0], ranks[1], calls[1]
    )]
    #[non_exhaustive]
    Mismatch { sequence: u64, ranks: [usize; 2], calls: [String; 2] },

    /// A message is longer than the buffer. It stays queued for a receive that it fits, unless the
    /// receive's filter says to [`truncate`](crate::Filter::truncate).
    #[error(
        "recv failed: the message from rank {rank} has {length} bytes, but the buffer holds {capacity}"
    )]
    #[non_exhaustive]
    TooLong { rank: usize, tag: u32, length: usize, capacity: usize },

    /// A rank ended the group on purpose.
    #[error("{operation} failed: rank {rank} aborted the group: {reason}")]
    #[non_exhaustive]
    Aborted { operation: Operation, rank: usize, reason: String },

    /// The request was cancelled before it finished.
    #[error("{operation} was cancelled")]
    #[non_exhaustive]
    Cancelled { operation: Operation },

    /// The context has been closed.
    #[error("{operation} failed: the context is closed")]
    #[non_exhaustive]
    Closed { operation: Operation },

    /// A forked child used something that its parent made.
    #[error("{operation} failed: this process is a fork of the one that joined the job")]
    #[non_exhaustive]
    Forked { operation: Operation },

    /// The other ranks shrank the group without this one.
    #[error("rank {rank} was evicted: {} carried on without it", Ranks(survivors))]
    #[non_exhaustive]
    Evicted { rank: usize, survivors: Vec<usize> },

    /// Too few ranks answered a `shrink`, or the last step of a `grow`, to rule out a second group elsewhere.
    #[error(
        "the ranks could not agree: that needs more than half of the {possible} ranks that may be alive, and only {} answered",
        Ranks(answered)
    )]
    #[non_exhaustive]
    NoMajority { answered: Vec<usize>, possible: usize },

    /// A setting has a value that cannot be used.
    #[error("{name}={value:?} is not valid: expected {expected}")]
    #[non_exhaustive]
    Setting { name: String, value: String, expected: String },

    /// A setting that this job needs is not set.
    #[error("{name} is not set: {reason}")]
    #[non_exhaustive]
    MissingSetting { name: String, reason: String },

    /// Two ranks came to the rendezvous with different values for something they must share.
    #[error(
        "rendezvous failed: {what} is {} on rank {}, but {} on rank {}",
        values[0], ranks[0], values[1], ranks[1]
    )]
    #[non_exhaustive]
    Disagreement { what: String, ranks: [usize; 2], values: [String; 2] },

    /// The ranks could not form a group, for a reason that has no variant of its own. Your own
    /// all-gather makes this with [`Error::rendezvous`].
    #[error("rendezvous failed: {reason}")]
    #[non_exhaustive]
    Rendezvous { ranks: Vec<usize>, reason: String },

    /// A store failed. Your own stores make this with [`Error::store`].
    #[error("store {store}: {reason}")]
    #[non_exhaustive]
    Store { store: String, reason: String },

    /// Keys did not appear in a store in time. Your own stores make this with
    /// [`Error::store_timed_out`].
    #[error("timed out after {after:?} waiting for the store's keys {keys:?}")]
    #[non_exhaustive]
    StoreTimedOut { keys: Vec<String>, after: Duration },

    /// Something is larger than allfold accepts.
    #[error("{what} is {size}, over the limit of {limit}")]
    #[non_exhaustive]
    Limit { what: String, size: u64, limit: u64 },

    /// NCCL, the CUDA driver or the GPU is missing or unusable. The CPU's collectives still work.
    #[error("no GPU can be used: {reason}")]
    #[non_exhaustive]
    NoGpu { reason: String },

    /// A function of NCCL or of the CUDA driver gave the status `code`.
    #[error("{operation} failed: {function} gave error {code}: {cause}")]
    #[non_exhaustive]
    Gpu { operation: Operation, function: &'static str, code: i32, cause: String },

    /// The operating system refused something.
    #[error("could not {action}: {cause}")]
    #[non_exhaustive]
    System { action: String, kind: std::io::ErrorKind, cause: String },
}

impl Error {
    /// The ranks that the error names as its cause, such as those that are lost, late or in
    /// different calls. For `Evicted` they are the survivors, and for `NoMajority` those that
    /// answered. It is empty if the cause is not a rank.
    pub fn ranks(&self) -> Vec<usize> {
        match self {
            Self::PeerLost { peer, .. } | Self::Unreachable { peer, .. } => vec![peer.rank],
            Self::TooLong { rank, .. } | Self::Aborted { rank, .. } => vec![*rank],
            Self::TimedOut { ranks, .. }
            | Self::Rendezvous { ranks, .. }
            | Self::Evicted { survivors: ranks, .. }
            | Self::NoMajority { answered: ranks, .. } => ranks.clone(),
            Self::Mismatch { ranks, .. } | Self::Disagreement { ranks, .. } => ranks.to_vec(),
            _ => Vec::new(),
        }
    }

    /// The error of the store called `store`.
    pub fn store(store: impl fmt::Display, reason: impl fmt::Display) -> Self {
        Self::Store { store: store.to_string(), reason: reason.to_string() }
    }

    /// The error of a store whose `keys` were still missing `after` a wait.
    pub fn store_timed_out(keys: Vec<String>, after: Duration) -> Self {
        Self::StoreTimedOut { keys, after }
    }

    /// The error of an all-gather that was given to [`from_all_gather`](crate::Context::from_all_gather).
    pub fn rendezvous(reason: impl fmt::Display) -> Self {
        Self::Rendezvous { ranks: Vec::new(), reason: reason.to_string() }
    }

    /// The error for a `peer` whose message cannot be read.
    pub(crate) fn garbled(operation: Operation, peer: Peer, flaw: impl fmt::Display) -> Self {
        Self::PeerLost { operation, peer, cause: format!("broke the protocol: {flaw}") }
    }

    pub(crate) fn system(action: impl fmt::Display, error: &std::io::Error) -> Self {
        Self::System {
            action: action.to_string(),
            kind: error.kind(),
            cause: allfold_transport::sys::explain(error),
        }
    }
}

/// The reason to refuse a `rank` that a group of `size` lacks. `role` is `rank` or `root`.
#[cold]
pub(crate) fn out_of_range(role: &str, rank: usize, size: usize) -> String {
    format!("{role} {rank} is out of range for a group of {size}")
}

/// The call that failed, as in `all_reduce #41`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Operation {
    /// The method's name.
    pub name: &'static str,
    /// Which collective of its group and tag it is, from 1. Other calls have no number.
    pub sequence: Option<u64>,
}

impl Operation {
    pub(crate) const RENDEZVOUS: Self = Self::named("rendezvous");

    pub(crate) const fn named(name: &'static str) -> Self {
        Self { name, sequence: None }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)?;
        self.sequence.map_or(Ok(()), |sequence| write!(f, " #{sequence}"))
    }
}

/// A rank and its process, as in `rank 2 (node7, pid 5512)`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peer {
    /// Its rank in the group.
    pub rank: usize,
    /// Its host's name.
    pub host: String,
    /// Its process id on that host.
    pub pid: u32,
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} ({}, pid {})", self.rank, self.host, self.pid)
    }
}

/// Reads as `rank 1` or `ranks 1, 3`.
struct Ranks<'a>(&'a [usize]);

impl fmt::Display for Ranks<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 32;
        let shown: Vec<_> = self.0.iter().take(SHOWN).map(usize::to_string).collect();
        write!(f, "{} {}", if self.0.len() == 1 { "rank" } else { "ranks" }, shown.join(", "))?;
        match self.0.len() - shown.len() {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}

/// Says whom an operation was waiting for.
struct Stragglers<'a>(&'a Operation, &'a [usize]);

impl fmt::Display for Stragglers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(operation, ranks) = *self;
        if operation.sequence.is_none() && *operation != Operation::RENDEZVOUS {
            return match ranks {
                [] => f.write_str("it has not finished"),
                _ => write!(f, "it was waiting for {}", Ranks(ranks)),
            };
        }
        match ranks.len() {
            0 => f.write_str("every rank has entered it, but it has not finished"),
            1 => write!(f, "{} has not entered it", Ranks(ranks)),
            _ => write!(f, "{} have not entered it", Ranks(ranks)),
        }
    }
}
