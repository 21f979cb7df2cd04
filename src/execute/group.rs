//! What the executor knows of a group.

use std::sync::Arc;

use allfold_transport::EndpointInfo;
use allfold_transport::engine::GroupKey;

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

/// The most unfinished sends in one group. Each holds about 500 bytes of bookkeeping.
const MAX_PENDING_SENDS: u64 = 1 << 20;

/// The open groups, by the engine's keys.
#[derive(Default)]
pub(super) struct Groups(Vec<Entry>);

#[derive(Clone, Default)]
struct Entry {
    group: Option<Arc<Group>>,
    pending_sends: u64,
}

impl Groups {
    pub fn insert(&mut self, key: GroupKey, group: Arc<Group>) {
        self.0.resize(self.0.len().max(key.index() + 1), Entry::default());
        self.0[key.index()].group = Some(group);
    }

    pub fn remove(&mut self, key: GroupKey) {
        self.0[key.index()].group = None;
    }

    /// Counts a send, unless the group has too many.
    #[inline]
    pub fn begin_send(&mut self, key: GroupKey) -> Result<(), Error> {
        let pending = &mut self.0[key.index()].pending_sends;
        if *pending == MAX_PENDING_SENDS {
            let what = "the number of a group's unfinished sends".into();
            return Err(Error::Limit { what, size: *pending + 1, limit: MAX_PENDING_SENDS });
        }
        *pending += 1;
        Ok(())
    }

    #[inline]
    pub fn end_send(&mut self, key: GroupKey) {
        self.0[key.index()].pending_sends -= 1;
    }
}

impl std::ops::Index<GroupKey> for Groups {
    type Output = Group;

    #[inline]
    fn index(&self, key: GroupKey) -> &Group {
        self.0[key.index()].group.as_ref().expect("leaving a group ends its requests")
    }
}
