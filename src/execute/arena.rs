//! Opens a group's arena, ahead of the first stage that would use it.
//!
//! The ranks agree on its capacity, rank 0 makes it and broadcasts its handle, and the ranks agree on
//! whether all have opened it. Each of the three is a stage of that call, so a mismatch, a timeout or
//! a death ends it like any other.

use allfold_transport::engine::{Engine, GroupKey};
use allfold_transport::sys::ShmHandle;
use allfold_transport::wire::Wire;

use super::group::Group;
use super::stage::Stage;
use crate::algorithm::Collective;
use crate::{ReduceOp, TensorMut};

pub(super) struct Opening {
    /// The stage that waits for the arena.
    pub deferred: Stage<'static>,
    /// The stage that has been given last.
    last: Option<Phase>,
    capacity: [u64; 1],
    /// An encoded `Option<ShmHandle>`, padded with zeros.
    handle: [u8; 64],
    is_open: [u64; 1],
}

#[derive(Clone, Copy)]
enum Phase {
    Capacity,
    Handle,
    Outcome,
}

impl Opening {
    pub fn new(deferred: Stage<'static>) -> Self {
        Self { deferred, last: None, capacity: [0], handle: [0; 64], is_open: [0] }
    }

    /// The next stage, now that the last has finished. `None` once the group knows the outcome.
    pub fn next(&mut self, engine: &mut Engine, group: &Group, key: GroupKey) -> Option<Stage<'_>> {
        let capacity = self.capacity[0] as usize;
        let (phase, collective, data): (_, _, TensorMut) = match self.last {
            None => {
                self.capacity = [engine.affordable_arena(key) as u64];
                (Phase::Capacity, Collective::AllReduce, (&mut self.capacity[..]).into())
            }
            Some(Phase::Capacity) => {
                self.is_open = [(group.rank == 0 && engine.open_arena(key, capacity, None)).into()];
                let handle = engine.arena_handle(key).encode();
                self.handle[..handle.len()].copy_from_slice(&handle);
                (Phase::Handle, Collective::Broadcast, (&mut self.handle[..]).into())
            }
            Some(Phase::Handle) => {
                if let (1.., Ok(Some(handle))) =
                    (group.rank, <Option<ShmHandle> as Wire>::take(&mut &self.handle[..]))
                {
                    self.is_open = [engine.open_arena(key, capacity, Some(&handle)).into()];
                }
                (Phase::Outcome, Collective::AllReduce, (&mut self.is_open[..]).into())
            }
            Some(Phase::Outcome) => {
                let is_kept = engine.settle_arena(key, self.is_open == [1]);
                group.settle_arena(is_kept.then_some(capacity));
                return None;
            }
        };
        self.last = Some(phase);
        Some(stage(group, collective, data))
    }
}

/// A broadcast of `data` from rank 0, or an all-reduce of its minimum.
fn stage<'a>(group: &Group, collective: Collective, data: TensorMut<'a>) -> Stage<'a> {
    let len = data.len();
    let stage = Stage::in_place(group, collective, data, len).and_then(|stage| match collective {
        Collective::AllReduce => stage.by(group, ReduceOp::Min.into()),
        _ => Ok(stage),
    });
    stage.expect("an opening's own buffers pass the checks")
}
