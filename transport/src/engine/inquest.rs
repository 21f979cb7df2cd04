//! Tells a peer that has exited from one that has only given us up. Both close their connections,
//! but only the first may be left out of a majority. So a shrink dials each such peer once more.

use super::election::Standing;
use super::{Engine, GroupKey};
use crate::{EndpointId, Loss};

/// A dial that asks only whether a lost peer's endpoint is still there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Inquest {
    Open,
    Exited,
    MayLive,
}

impl Engine {
    /// Dials the group's ranks that have closed their connections.
    pub(super) fn open_inquests(&mut self, key: GroupKey) {
        for &peer in self.groups[key].members.iter() {
            let peer = &mut self.peers[peer];
            if peer.loss() == Some(&Loss::Closed) && peer.inquest.is_none() {
                peer.inquest = Some(Inquest::Open);
                self.dials.push(peer.info.clone());
            }
        }
    }

    /// The index of `peer`, if it is being dialled for an inquest.
    pub(super) fn under_inquest(&self, peer: EndpointId) -> Option<usize> {
        let index = *self.peer_indices.get(&peer)?;
        (self.peers[index].inquest == Some(Inquest::Open)).then_some(index)
    }

    pub(super) fn close_inquest(&mut self, peer: EndpointId, has_exited: bool) {
        if let Some(index) = self.under_inquest(peer) {
            self.peers[index].inquest =
                Some(if has_exited { Inquest::Exited } else { Inquest::MayLive });
        }
    }

    pub(super) fn standing(&self, key: GroupKey, rank: usize) -> Standing {
        let inquest = self.peers[self.groups[key].members[rank]].inquest;
        match (self.loss(key, rank), inquest) {
            (None, _) => Standing::Present,
            (Some(Loss::Closed), None | Some(Inquest::Open)) => Standing::InDoubt,
            (Some(Loss::Closed), Some(Inquest::Exited)) => Standing::Exited,
            (Some(loss), _) if loss.has_exited() => Standing::Exited,
            (Some(_), _) => Standing::CutOff,
        }
    }
}
