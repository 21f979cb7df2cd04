//! What to try after each kind of failure.

use allfold::Error;

use super::probe::{Failure, Stage};

pub fn for_rendezvous(error: &Error) -> &'static str {
    match error {
        Error::TimedOut { .. } | Error::Store { .. } | Error::StoreTimedOut { .. } => {
            "Check that every rank has started, with the same store, job id and secret, and that \
             the store's port is open to every host. If ranks start slowly, raise --timeout."
        }
        Error::Setting { .. } | Error::MissingSetting { .. } => {
            "Correct that variable on this rank, and check it on the others."
        }
        Error::Disagreement { .. } => {
            "Give every rank the same version of allfold and the same settings."
        }
        Error::System { action, .. } if action.contains("RDMA") => {
            "`ibv_devinfo` shows this host's RDMA devices and their ports. To run without RDMA, \
             unset ALLFOLD_TRANSPORT on every rank."
        }
        Error::System { .. } => {
            "Check that no other process holds the port, and that this host's limits on open \
             files and threads are not too low."
        }
        _ => {
            "Check that each rank from 0 to the world size less one is started exactly once, and \
             look at what the other ranks printed. ALLFOLD_LOG=info shows each step."
        }
    }
}

/// For a pair that fails while its data goes over RDMA.
pub const FOR_RDMA: &str = "A pair can meet over TCP and still not reach each other over RDMA. \
    Compare the ranks' `rdma` lines, try those ports with `ibv_rc_pingpong`, and choose others with \
    ALLFOLD_RDMA_DEVICE.";

pub fn for_pair(Failure { stage, error }: &Failure) -> &'static str {
    match (stage, error) {
        (_, Error::PeerLost { .. }) => {
            "A rank has gone, or refused the connection. Look at its own output, and check that \
             the address on its `publish` line leads to it."
        }
        (Stage::Greeting, _) => {
            "The address on a rank's `publish` line must be reachable from every other rank. \
             Choose the network with ALLFOLD_INTERFACE. Behind NAT or in a container, set \
             ALLFOLD_ADVERTISE. Behind a firewall, set ALLFOLD_PORTS and open those ports."
        }
        (Stage::Latency, _) => {
            "A pair connected and then fell silent. Look for an overloaded host or lost packets, \
             or raise --pair-timeout."
        }
        (Stage::Bandwidth, _) => {
            "Small messages arrive, but large ones do not. Check that the hosts and all between \
             them agree on the MTU. On a very slow link, raise --pair-timeout."
        }
    }
}
