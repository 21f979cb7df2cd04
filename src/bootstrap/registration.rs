//! The record that a rank brings to a rendezvous, and the outcome that it gets.
//!
//! Only an entry's bytes depend on the protocol's version. The rest must keep its encoding, so that
//! ranks of different versions can report the difference.

use std::time::Duration;

use allfold_transport::connect::VERSION;
use allfold_transport::wire::Wire;
use allfold_transport::{sys, wire};

use super::entry::Entry;
use crate::{Error, Operation, Options, Result};

/// One rank's request to join.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Registration {
    /// Random, so that the rank cannot mistake an earlier announcement for its own.
    pub nonce: u64,
    pub rank: u64,
    pub size: u64,
    pub settings: Vec<Setting>,
    /// An encoded [`Entry`], or empty if there is an `error`.
    pub entry: Vec<u8>,
    /// Why the rank cannot take part. It registers anyway, so that the others fail at once.
    pub error: Option<String>,
}

wire!(struct Registration { nonce, rank, size, settings, entry, error });

/// Something that all ranks must agree on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Setting {
    pub name: String,
    pub value: String,
}

wire!(struct Setting { name, value });

impl Registration {
    pub fn new(rank: usize, size: usize, entry: &Result<Entry>, options: &Options) -> Self {
        Self {
            nonce: sys::random() as u64,
            rank: rank as u64,
            size: size as u64,
            settings: settings(options),
            entry: entry.as_ref().map(Wire::encode).unwrap_or_default(),
            error: entry.as_ref().err().map(Error::to_string),
        }
    }
}

pub(super) fn settings(options: &Options) -> Vec<Setting> {
    let set_or_unset = |is_set| if is_set { "set" } else { "unset" }.to_owned();
    let algorithm = options.forced_algorithm().ok().flatten();
    [
        ("the protocol version", VERSION.to_string()),
        ("ALLFOLD_JOB_ID", options.job_id.clone().unwrap_or_else(|| set_or_unset(false))),
        ("ALLFOLD_SECRET", set_or_unset(options.secret.is_some())),
        ("ALLFOLD_TLS_CERT", set_or_unset(options.tls.is_some())),
        ("ALLFOLD_TRANSPORT", format!("{:?}", options.transport).to_lowercase()),
        ("ALLFOLD_PRECISION", options.precision.to_string()),
        ("ALLFOLD_ALGORITHM", algorithm.map_or("auto", |it| it.name()).to_owned()),
        ("ALLFOLD_STREAMS", options.streams.to_string()),
    ]
    .map(|(name, value)| Setting { name: name.to_owned(), value })
    .into()
}

/// How a rendezvous ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Outcome {
    /// The encoded entries, by rank.
    Table {
        group: u64,
        entries: Vec<Vec<u8>>,
    },
    Missing {
        after: Duration,
        ranks: Vec<u64>,
    },
    Differs {
        what: String,
        one: u64,
        its: String,
        other: u64,
        others: String,
    },
    Failed {
        ranks: Vec<u64>,
        reason: String,
    },
}

wire!(enum Outcome {
    0 => Table { group, entries },
    1 => Missing { after, ranks },
    2 => Differs { what, one, its, other, others },
    3 => Failed { ranks, reason },
});

impl Outcome {
    /// The group's id and its entries, or the error that every rank reports.
    pub fn into_table(self) -> Result<(u64, Vec<Entry>)> {
        let narrow = |ranks: Vec<u64>| ranks.into_iter().map(|rank| rank as usize).collect();
        match self {
            Self::Table { group, entries } => {
                let entries = entries.iter().enumerate().map(|(rank, bytes)| {
                    Entry::decode(bytes).map_err(|why| Error::Rendezvous {
                        ranks: vec![rank],
                        reason: format!("the record of rank {rank} is damaged: {why}"),
                    })
                });
                Ok((group, entries.collect::<Result<_>>()?))
            }
            Self::Missing { after, ranks } => Err(timed_out(after, narrow(ranks))),
            Self::Differs { what, one, its, other, others } => Err(Error::Disagreement {
                what,
                ranks: [one as usize, other as usize],
                values: [its, others],
            }),
            Self::Failed { ranks, reason } => {
                Err(Error::Rendezvous { ranks: narrow(ranks), reason })
            }
        }
    }
}

pub(super) fn timed_out(after: Duration, ranks: Vec<usize>) -> Error {
    Error::TimedOut { operation: Operation::RENDEZVOUS, after, ranks }
}
