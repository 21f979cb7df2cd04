//! What the engine can tell about its peers and their links.

use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use super::peers::MYSELF;
use crate::link::LinkReport;
use crate::outputs::GroupKey;
use crate::{EndpointId, EndpointInfo};

impl Engine {
    /// What is known of an endpoint.
    pub fn endpoint(&self, id: EndpointId) -> Option<Arc<EndpointInfo>> {
        self.peers.find(id).map(|peer| self.peers[peer].info.clone())
    }

    /// What the link to `rank` has measured and chosen.
    pub fn link_report(&self, key: GroupKey, rank: usize) -> LinkReport {
        self.peers[self.groups[key].peer(rank)].link_report()
    }

    /// The longest round trip to a member on another host, among those that have a link. Each rank
    /// measures its own, so it may decide only timing.
    pub fn round_trip(&self, key: GroupKey) -> Duration {
        let here = &self.peers[MYSELF].info.host_id;
        let members = self.groups[key].members().iter().map(|&peer| &self.peers[peer]);
        let remote =
            members.filter(|peer| peer.connection.kind().is_some() && peer.info.host_id != *here);
        remote.map(|peer| peer.connection.round_trip()).max().unwrap_or_default()
    }
}
