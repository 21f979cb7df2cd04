//! Decides where a launcher's ranks meet.

use sha2::{Digest, Sha256};

use super::sys;
use crate::options::{Meeting, Placement};
use crate::{Error, Options, Result, StoreUrl};

pub(super) const LOOPBACK: &str = "127.0.0.1";

/// The store in which the ranks meet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum StoreLocation {
    /// A store that no rank hosts.
    External(StoreUrl),
    /// torchrun's store, which supports neither secrets nor TLS.
    Agent { host: String, port: u16 },
    /// A store that a rank hosts: see [`is_host`].
    Embedded { host: String, port: u16 },
    /// A store that rank 0 hosts on a free port, which it announces through PMI on this descriptor.
    Announced(i32),
}

impl StoreLocation {
    /// The location, and the reason for it.
    pub fn choose(options: &Options) -> Result<(Self, &'static str)> {
        if let Some(url) = &options.store {
            return Ok((Self::External(url.clone()), "ALLFOLD_STORE"));
        }
        let meeting = &options.launch.meeting;
        let is_one_host = options.is_one_host(options.size);
        let (host, port) = options.master()?.unzip();
        let port = options.master_port.or(port.flatten());
        match (meeting, &host, port) {
            (Meeting::AgentStore, Some(host), Some(port)) => {
                return Ok((Self::Agent { host: host.clone(), port }, "the launcher's own"));
            }
            (_, Some(host), Some(port)) => {
                let reason = "hosted by a rank, at MASTER_ADDR and MASTER_PORT";
                return Ok((Self::Embedded { host: host.clone(), port }, reason));
            }
            (Meeting::Pmi(descriptor), ..) => {
                return Ok((
                    Self::Announced(*descriptor),
                    "hosted by rank 0, and found through PMI",
                ));
            }
            (Meeting::Directory(directory), ..) if is_one_host && sys::is_private(directory) => {
                let url = StoreUrl::File(directory.join("allfold"));
                return Ok((Self::External(url), "in the launcher's directory for the job"));
            }
            _ => {}
        }

        let named = if let Meeting::Derived { host } = meeting { host.clone() } else { None };
        let host = host.or(is_one_host.then(|| LOOPBACK.to_owned())).or(named);
        let host =
            host.ok_or_else(|| missing("MASTER_ADDR", "the name or address of rank 0's host"))?;
        let can_derive = matches!(meeting, Meeting::Derived { .. } | Meeting::Directory(_));
        match (port, &options.launch.job_id) {
            (Some(port), _) => {
                Ok((Self::Embedded { host, port }, "hosted by a rank, at MASTER_PORT"))
            }
            (None, Some(job)) if can_derive => {
                let reason = "hosted by a rank, on a port derived from the job's id";
                Ok((Self::Embedded { host, port: derived_port(job) }, reason))
            }
            (None, _) => Err(missing("MASTER_PORT", "a free port on rank 0's host")),
        }
    }
}

/// Whether this rank should host the embedded store on `host`. That is rank 0's task, unless the
/// store is on the first host of the launcher's list, and the launcher has put rank 0 elsewhere.
pub(super) fn is_host(options: &Options, host: &str) -> bool {
    match (&options.launch.meeting, options.launch.placement) {
        (Meeting::Derived { host: Some(first) }, Some(Placement { node, local_rank }))
            if first.eq_ignore_ascii_case(host) =>
        {
            node == 0 && (local_rank == 0 || options.rank == 0)
        }
        _ => options.rank == 0,
    }
}

/// From 20,000 to 29,499: below PyTorch's usual port, and those that systems hand out themselves.
fn derived_port(job: &str) -> u16 {
    let digest = Sha256::digest(job);
    20_000 + u16::from_le_bytes([digest[0], digest[1]]) % 9_500
}

fn missing(name: &str, what: &str) -> Error {
    let reason = format!(
        "the launcher does not say where ranks can meet. Set it to {what} on every rank, or set \
         ALLFOLD_STORE"
    );
    Error::MissingSetting { name: name.to_owned(), reason }
}
