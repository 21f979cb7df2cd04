//! What the executor knows of a group.

use std::sync::{Arc, OnceLock};

use allfold_transport::EndpointInfo;
use allfold_transport::engine::GroupKey;

use crate::algorithm::{Algorithm, Hosts, Shape, select_in_arena};
use crate::{Error, Peer};

/// The facts about a group that never change.
#[derive(Debug)]
pub(crate) struct Group {
    pub id: u64,
    pub rank: usize,
    pub endpoints: Vec<Arc<EndpointInfo>>,
    pub hosts: Hosts,
    pub algorithm: Option<Algorithm>,
    /// The capacity of its arena, or `None` if it has none. Unset until the first call that would use it.
    arena: OnceLock<Option<usize>>,
}

/// Whether a call can use the group's arena.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ArenaState {
    Absent,
    Unopened,
    /// Seen only by the stages that open it.
    Opening,
    /// A rank can publish `capacity` bytes in a round.
    Open {
        capacity: usize,
    },
}

impl ArenaState {
    pub fn capacity(self) -> Option<usize> {
        if let Self::Open { capacity } = self { Some(capacity) } else { None }
    }
}

impl Group {
    pub fn new(
        (id, rank): (u64, usize),
        endpoints: Vec<Arc<EndpointInfo>>,
        hosts: Hosts,
        algorithm: Option<Algorithm>,
    ) -> Self {
        let arena = if hosts.allow_arena() { OnceLock::new() } else { None.into() };
        Self { id, rank, endpoints, hosts, algorithm, arena }
    }

    /// The arena, for the collectives under `tag`. Its rounds have one order, so it serves one tag.
    #[inline]
    pub fn arena(&self, tag: u32) -> ArenaState {
        match (tag, self.arena.get()) {
            (0, None) => ArenaState::Unopened,
            (0, Some(&Some(capacity))) => ArenaState::Open { capacity },
            _ => ArenaState::Absent,
        }
    }

    pub(super) fn would_use_arena(&self, tag: u32, shape: &Shape) -> bool {
        self.arena(tag) != ArenaState::Absent
            && select_in_arena(shape, &self.hosts, self.algorithm).is_some()
    }

    /// The ranks have opened an arena of this `capacity`, or have failed to.
    pub(super) fn settle_arena(&self, capacity: Option<usize>) {
        self.arena.get_or_init(|| capacity);
    }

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

    #[inline]
    pub fn shared(&self, key: GroupKey) -> &Arc<Group> {
        self.0[key.index()].group.as_ref().expect("leaving a group ends its requests")
    }

    pub fn iter(&self) -> impl Iterator<Item = &Group> {
        self.0.iter().filter_map(|entry| entry.group.as_deref())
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
        self.shared(key)
    }
}
