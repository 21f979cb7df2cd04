//! Making, comparing and freeing communicators.

use super::prelude::*;
use crate::collective::Collective;
use crate::group::Group;
use crate::message::check_tag;
use crate::request::{Operation, Request, detached};

/// Hands out `comm`, or the null handle on a rank that is not in it.
pub(super) fn give(comm: Option<Comm>, new: Handles) -> Result {
    comm.map_or_else(|| new.set(COMM_NULL), |comm| new.give(comm))
}

fn of_group(comm: &Comm, group: &Group, tag: u32) -> Result<Option<Comm>> {
    let Some(ranks) = comm.group.ranks_of(group).into_iter().collect::<Option<Vec<_>>>() else {
        fail!(ERR_GROUP, "the group has a process that the communicator lacks");
    };
    ranks.contains(&comm.rank()).then(|| comm.subset(&ranks, tag)).transpose()
}

export!(
    fn Comm_rank(comm: Ref<Comm>, rank: Pointer<c_int>) -> Result {
        rank.set_number(comm.rank())
    }

    fn Comm_size(comm: Ref<Comm>, size: Pointer<c_int>) -> Result {
        size.set_number(comm.size())
    }

    fn Comm_compare(first: Ref<Comm>, second: Ref<Comm>, result: Pointer<c_int>) -> Result {
        result.set(match first.group.compare(&second.group) {
            IDENT if first.handle() != second.handle() => CONGRUENT,
            other => other,
        })
    }

    fn Comm_test_inter(_comm: Ref<Comm>, flag: Pointer<c_int>) -> Result {
        flag.set_flag(false)
    }

    fn Comm_get_parent(parent: Handles) -> Result {
        parent.set(COMM_NULL)
    }

    fn Comm_dup(comm: Ref<Comm>, new: Handles) -> Result {
        let mut copy = comm.first(comm.size(), comm.topology().cloned())?;
        if let Some(copy) = &mut copy {
            copy.attributes = comm.attributes.duplicate(comm.handle())?;
        }
        give(copy, new)
    }

    fn Comm_dup_with_info(comm: Ref<Comm>, _info: Handle, new: Handles) -> Result {
        Comm_dup(comm, new)
    }

    /// A duplicate takes no communication, so the request has finished at once.
    fn Comm_idup(comm: Ref<Comm>, new: Handles, request: Handles) -> Result {
        Comm_dup(comm.clone(), new)?;
        request.give(Request::once(Operation::messages(comm, Vec::new(), Vec::new()))?)
    }

    fn Comm_idup_with_info(
        comm: Ref<Comm>,
        _info: Handle,
        new: Handles,
        request: Handles,
    ) -> Result {
        Comm_idup(comm, new, request)
    }

    fn Comm_create(comm: Ref<Comm>, group: Ref<Group>, new: Handles) -> Result {
        give(of_group(&comm, &group, 0)?, new)
    }

    fn Comm_create_group(comm: Ref<Comm>, group: Ref<Group>, tag: c_int, new: Handles) -> Result {
        give(of_group(&comm, &group, check_tag(tag)? + 1)?, new)
    }

    fn Comm_split(comm: Ref<Comm>, colour: c_int, key: c_int, new: Handles) -> Result {
        give(comm.split(colour, key)?, new)
    }

    fn Comm_split_type(
        comm: Ref<Comm>,
        kind: c_int,
        key: c_int,
        _info: Handle,
        new: Handles,
    ) -> Result {
        let colour = match kind {
            COMM_TYPE_SHARED => comm.context.hosts()[comm.rank()] as c_int,
            UNDEFINED => UNDEFINED,
            _ => fail!(
                ERR_ARG,
                "the kind of split is {kind}, but only MPI_COMM_TYPE_SHARED is offered"
            ),
        };
        Comm_split(comm, colour, key, new)
    }

    fn Comm_free(handle: Handles) -> Result {
        let comm = handle.find_to_free::<Comm>()?;
        comm.attributes.clear(comm.handle()).map_err(|error| error.on(comm.handle()))?;
        handle.free::<Comm>()?;
        // The group stays open until every rank has freed it, or a rank that still probes for this
        // one's messages would hear that it has left.
        let last = Operation::collective(comm.clone(), comm.context.clone(), Collective::last()?);
        detached::add_freed(&Request::once(last)?);
        Ok(())
    }

    fn Comm_disconnect(handle: Handles) -> Result {
        Comm_free(handle)
    }
);
