//! What the executor knows of a group.

use std::sync::Arc;

use allfold_transport::EndpointInfo;
use allfold_transport::engine::{Engine, GroupKey};

use super::Executor;
use crate::algorithm::{Algorithm, Hosts};
use crate::{Error, Peer};

/// The facts about a group that never change.
#[derive(Debug)]
pub(crate) struct Group {
    pub id: u64,
    pub rank: usize,
    pub endpoints: Vec<Arc<EndpointInfo>>,
    pub hosts: Hosts,
    pub algorithm: Option<Algorithm>,
}

impl Group {
    #[inline]
    pub fn size(&self) -> usize {
        self.endpoints.len()
    }

    pub fn peer(&self, rank: usize) -> Peer {
        Peer { rank, host: self.endpoints[rank].host.clone(), pid: self.endpoints[rank].pid }
    }
}

/// The open groups, by the engine's keys.
#[derive(Default)]
pub(super) struct Groups(Vec<Option<Arc<Group>>>);

impl std::ops::Index<GroupKey> for Groups {
    type Output = Group;

    #[inline]
    fn index(&self, key: GroupKey) -> &Group {
        self.0[key.index()].as_ref().expect("leaving a group ends its requests")
    }
}

impl Executor {
    pub fn join(&mut self, engine: &mut Engine, group: Arc<Group>) -> GroupKey {
        let key = engine.join(group.id, group.rank, &group.endpoints);
        let groups = &mut self.groups.0;
        groups.resize(groups.len().max(key.index() + 1), None);
        groups[key.index()] = Some(group);
        key
    }

    /// Ends the group's unfinished requests, and forgets it.
    pub fn leave(&mut self, engine: &mut Engine, key: GroupKey) {
        // The engine copies half-written frames out of memory that ending a request frees.
        engine.release(key);
        self.end_requests(key, |_, operation| Error::Closed { operation });
        // A shrink has no request, yet its caller must look again.
        self.requests.has_news = true;
        self.groups.0[key.index()] = None;
    }
}
