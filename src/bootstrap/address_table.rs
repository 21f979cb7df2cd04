//! The result of a rendezvous.

use allfold_transport::{EndpointId, EndpointInfo};

use super::entry::{self, Entry, Listener, Notes};
use super::registration::Outcome;
use crate::options::MAX_RANKS;
use crate::{Error, Options, Result};

/// The members of a group, and where each listens.
#[derive(Debug, Clone)]
pub(crate) struct AddressTable {
    /// Random, and the same on all ranks.
    pub group: u64,
    pub rank: usize,
    pub endpoints: Vec<EndpointInfo>,
    /// What was detected and chosen, and why: `launcher`, `store`, `listen`, `publish` and `rdma`.
    pub notes: Vec<(&'static str, String)>,
}

impl AddressTable {
    /// The table as the endpoint `id` sees it, or the error that `outcome` holds.
    pub(super) fn new(outcome: Outcome, id: EndpointId, notes: Notes) -> Result<Self> {
        let (group, entries) = outcome.into_table()?;
        Self::from_entries(group, entries, id, notes)
    }

    pub(super) fn from_entries(
        group: u64,
        entries: Vec<Entry>,
        id: EndpointId,
        notes: Notes,
    ) -> Result<Self> {
        let mut own = entries.iter().enumerate().filter(|(_, entry)| entry.info.id == id);
        let (rank, entry) =
            own.next().ok_or_else(|| Error::rendezvous("the table lacks this process"))?;
        if let Some((other, _)) = own.next() {
            let reason = format!("ranks {rank} and {other} use the same device");
            return Err(Error::Rendezvous { ranks: vec![rank, other], reason });
        }
        // A rank on the store's host uses a remote rank's address for that host, so that the
        // addresses in its table also work from other hosts.
        let store = entry.store.or_else(|| entries.iter().find_map(|entry| entry.store));
        let store = store.map(|address| address.ip());
        let endpoints = entries.into_iter().map(|entry| entry.into_info(store)).collect();
        Ok(Self { group, rank, endpoints, notes: notes.0 })
    }

    /// A world of one, which needs no socket.
    pub(super) fn alone(listener: &dyn Listener, options: &Options, mut notes: Notes) -> Self {
        notes.add("listen", "nowhere (a world of one has no peers)".to_owned());
        if let Some(route) = listener.check_rdma(None).transpose() {
            notes.add("rdma", route.unwrap_or_else(|error| error.to_string()));
        }
        let endpoints = vec![entry::info(listener, Vec::new(), options)];
        Self { group: allfold_transport::sys::random() as u64, rank: 0, endpoints, notes: notes.0 }
    }
}

/// Whether the world has only this rank. Also fails on errors that need no rendezvous to report.
pub(super) fn is_alone(rank: usize, size: usize, options: &Options) -> Result<bool> {
    options.validate()?;
    if size > MAX_RANKS {
        let what = "the world size".to_owned();
        return Err(Error::Limit { what, size: size as u64, limit: MAX_RANKS as u64 });
    }
    if size <= 1 && rank >= size {
        return Err(out_of_range(rank, size));
    }
    Ok(size == 1)
}

pub(super) fn out_of_range(rank: usize, size: usize) -> Error {
    let reason = format!("rank {rank} is out of range in a world of size {size}");
    Error::Rendezvous { ranks: vec![rank], reason }
}
