//! Who an endpoint is, and where it listens.

use std::net::SocketAddr;

use crate::{Cores, sys, wire};

/// Names one device for its lifetime. It is random, so a restarted process is a new endpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EndpointId(pub u128);

wire!(struct EndpointId { 0 });

/// What an endpoint publishes about itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EndpointInfo {
    /// The endpoint.
    pub id: EndpointId,
    /// The host's name, for people to read.
    pub host: String,
    /// Endpoints with equal values are taken to share a host.
    pub host_id: String,
    /// The process.
    pub pid: u32,
    /// The cores that the process may use.
    pub cores: Cores,
    /// Where to dial it, best first. Extra streams spread over the later ones.
    pub addresses: Vec<SocketAddr>,
}

wire!(struct EndpointInfo { id, host, host_id, pid, cores, addresses });

impl EndpointInfo {
    /// The info of an endpoint in this process.
    pub fn new(id: EndpointId, host_id: String, addresses: Vec<SocketAddr>) -> Self {
        let cores = Cores::detect();
        Self { id, host: sys::host_name(), host_id, pid: std::process::id(), cores, addresses }
    }
}
