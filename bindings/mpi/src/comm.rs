//! Communicators.

use std::ffi::c_int;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use allfold::Context;

use crate::attribute::Attributes;
use crate::constants::*;
use crate::error::{Error, Result, fail, lock};
use crate::group::Group;
use crate::handle::{Ref, object};
use crate::handler::ErrorHandler;
use crate::topology::Topology;

/// A communicator: a group of allfold's, with what MPI attaches to it.
pub struct Comm {
    pub context: Context,
    pub group: Group,
    pub name: Mutex<Vec<u8>>,
    pub handler: Mutex<Ref<ErrorHandler>>,
    pub attributes: Attributes,
    /// With a second group of the same ranks for its collectives, whose messages no receive may see.
    topology: Option<(Topology, Context)>,
    persistent_collectives: AtomicU32,
}

pub static WORLD: OnceLock<Comm> = OnceLock::new();
pub static SELF: OnceLock<Comm> = OnceLock::new();

object!(Comm, "communicator", COMM_NULL, ERR_COMM, |handle| match handle {
    COMM_WORLD => WORLD.get(),
    COMM_SELF => SELF.get(),
    _ => None,
});

/// Another group of the same ranks. It takes no communication.
pub fn duplicate(context: &Context) -> Result<Context> {
    Ok(context.subgroup(&(0..context.size()).collect::<Vec<_>>())?)
}

/// Checks that `rank` is one of `size`.
#[inline]
pub fn check_rank(rank: c_int, size: usize) -> Result<usize> {
    match usize::try_from(rank) {
        Ok(rank) if rank < size => Ok(rank),
        _ => fail!(ERR_RANK, "there is no rank {rank} among {size}"),
    }
}

impl Ref<Comm> {
    /// Marks `error` for this communicator's handler, even if the program has freed the communicator.
    #[cold]
    pub fn own(&self, error: Error) -> Error {
        error.on_owned(self.handle(), Arc::new(self.clone()))
    }
}

impl Comm {
    fn new(context: Context, group: Group, handler: Ref<ErrorHandler>) -> Self {
        Self {
            context,
            group,
            name: Mutex::default(),
            handler: Mutex::new(handler),
            attributes: Attributes::default(),
            topology: None,
            persistent_collectives: AtomicU32::new(0),
        }
    }

    pub fn world(context: Context) -> Result<Self> {
        let group = Group((0..context.size()).collect());
        Ok(Self::new(context, group, Ref::find(ERRORS_ARE_FATAL)?))
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.context.rank()
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.context.size()
    }

    #[inline]
    pub fn root(&self, root: c_int) -> Result<usize> {
        check_rank(root, self.size()).map_err(|error| error.with_class(ERR_ROOT))
    }

    /// The communicator of `ranks`, among them this one. Threads that make several at once give
    /// each its own `tag`. It takes no communication.
    pub fn subset(&self, ranks: &[usize], tag: u32) -> Result<Self> {
        let context = self.context.with_tag(tag).subgroup(ranks)?;
        let group = Group(ranks.iter().map(|&rank| self.group.0[rank]).collect());
        Ok(Self::new(context, group, lock(&self.handler).clone()))
    }

    /// The communicator of the first `size` ranks, if this is one of them.
    pub fn first(&self, size: usize, topology: Option<Topology>) -> Result<Option<Self>> {
        if self.rank() >= size {
            return Ok(None);
        }
        self.subset(&(0..size).collect::<Vec<_>>(), 0)?.with_topology(topology).map(Some)
    }

    pub fn with_topology(mut self, topology: Option<Topology>) -> Result<Self> {
        if let Some(topology) = topology {
            self.topology = Some((topology, duplicate(&self.context)?));
        }
        Ok(self)
    }

    /// The ranks that give the same `colour` form a communicator, ordered by `key`.
    pub fn split(&self, colour: c_int, key: c_int) -> Result<Option<Self>> {
        // `Context::split` does not say which ranks the new group has.
        let mut wishes = vec![[0; 2]; self.size()];
        self.context.all_gather(&[colour, key], wishes.as_flattened_mut())?;
        if colour == UNDEFINED {
            return Ok(None);
        }
        let mut ranks: Vec<_> =
            (0..self.size()).filter(|&rank| wishes[rank][0] == colour).collect();
        ranks.sort_by_key(|&rank| wishes[rank][1]);
        self.subset(&ranks, 0).map(Some)
    }

    pub fn topology(&self) -> Option<&Topology> {
        self.topology.as_ref().map(|(topology, _)| topology)
    }

    pub fn neighbourhood(&self) -> Result<&(Topology, Context)> {
        let Some(both) = &self.topology else {
            fail!(ERR_TOPOLOGY, "the communicator has no topology")
        };
        Ok(both)
    }

    /// A handle for one persistent collective. Ranks may start those in different orders.
    pub fn persistent_context(&self) -> Context {
        self.context.with_tag(self.persistent_collectives.fetch_add(1, Relaxed).wrapping_add(1))
    }

    /// Closes its groups now, whoever still holds it.
    pub fn close(&self) -> Result {
        if let Some((_, context)) = &self.topology {
            let _ = context.clone().close();
        }
        Ok(self.context.clone().close()?)
    }
}
