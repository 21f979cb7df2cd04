//! What the engine can tell about its peers and their links.

use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use super::peers::{MYSELF, Traffic};
use crate::link::LinkReport;
use crate::outputs::GroupKey;
use crate::{EndpointId, EndpointInfo};

impl Engine {
    /// What is known of an endpoint.
    pub fn endpoint(&self, id: EndpointId) -> Option<Arc<EndpointInfo>> {
        self.peers.find(id).map(|peer| self.peers[peer].info.clone())
    }

    /// How many endpoints this one knows on its host, itself included.
    pub fn endpoints_on_host(&self) -> usize {
        self.peers.count_on_host()
    }

    /// What has passed between this endpoint and `rank`'s, in any group.
    pub fn traffic(&self, key: GroupKey, rank: usize) -> Traffic {
        let peer = self.groups[key].peer(rank);
        let mut traffic = self.peers[peer].traffic();
        for (key, arena) in self.arenas.iter().filter(|_| peer != MYSELF) {
            if let Some(rank) = self.groups[key].rank_of(peer) {
                traffic.add_arena(arena.traffic(rank));
            }
        }
        traffic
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
