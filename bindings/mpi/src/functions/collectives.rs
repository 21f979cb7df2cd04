//! The collectives that only move data, and the three forms that every collective has.

use allfold::Context;
use allfold::DType::U8;

use super::prelude::*;
use crate::buffer::Bytes;
use crate::collective::{Collective, Kind};
use crate::datatype::BYTE;
use crate::request::Operation;

/// A collective whose arguments have been checked.
pub(super) trait Described {
    fn run_on(self, comm: Ref<Comm>) -> Result;

    fn operation(self, comm: Ref<Comm>, is_persistent: bool) -> Result<Operation>;

    /// Takes the turn of a call to allfold's `method` whose arguments were wrong. A rank that waits
    /// for it then gets an error, and not the next call's data.
    fn refuse(comm: &Comm, method: &str, is_persistent: bool);
}

impl Described for Collective {
    #[inline]
    fn run_on(self, comm: Ref<Comm>) -> Result {
        self.run(&comm.context)
    }

    fn operation(self, comm: Ref<Comm>, is_persistent: bool) -> Result<Operation> {
        let context = context_for(&comm, is_persistent);
        Ok(Operation::collective(comm, context, self))
    }

    #[cold]
    fn refuse(comm: &Comm, method: &str, is_persistent: bool) {
        context_for(comm, is_persistent).__refuse(method);
    }
}

fn context_for(comm: &Comm, is_persistent: bool) -> Context {
    if is_persistent { comm.persistent_context() } else { comm.context.clone() }
}

/// Exports the blocking, non-blocking and persistent form of each collective. Each takes the
/// description's arguments, with the communicator last. The description has the name of allfold's
/// method, unless `method` gives another. The blocking form first tries the `shortcut`, if it has one.
macro_rules! collectives {
    ($(
        #[forms($blocking:ident, $non_blocking:ident, $persistent:ident $(, method = $method:ident)? $(, shortcut = $shortcut:ident)?)]
        fn $describe:ident($comm:ident: &Comm $(, $argument:ident: $type:ty)* $(,)?) -> Result<$output:ty> $body:block
    )*) => {$(
        #[inline]
        fn $describe($comm: &Comm, $($argument: $type),*) -> Result<$output> $body

        const _: () = {
            #[inline]
            fn checked(comm: &Comm, is_persistent: bool, $($argument: Result<$type>),*) -> Result<$output> {
                let describe = || $describe(comm, $($argument?),*);
                let method = [$(stringify!($method),)? stringify!($describe)][0];
                describe().inspect_err(|_| <$output>::refuse(comm, method, is_persistent))
            }

            export! {
                fn $blocking($($argument: Result<$type>,)* comm: Ref<Comm>) -> Result {
                    let _arguments = ($(&$argument,)*);
                    $(if let Some(result) = $shortcut(&comm, _arguments) {
                        return result;
                    })?
                    checked(&comm, false, $($argument),*)?.run_on(comm)
                }

                fn $non_blocking($($argument: Result<$type>,)* comm: Ref<Comm>, request: Handles) -> Result {
                    let operation = checked(&comm, false, $($argument),*)?.operation(comm, false)?;
                    request.give($crate::request::Request::once(operation)?)
                }

                fn $persistent($($argument: Result<$type>,)* comm: Ref<Comm>, _info: Handle, request: Handles) -> Result {
                    let operation = checked(&comm, true, $($argument),*)?.operation(comm, true)?;
                    request.give($crate::request::Request::persistent(operation))
                }
            }
        };
    )*};
}

pub(super) use collectives;

/// `ranks` blocks of `count` items each, as one buffer.
#[inline]
fn even(start: Address, count: c_int, datatype: Handle, ranks: usize) -> Result<Buffer> {
    Buffer::of(start, check_count(count)? * ranks, Ref::find(datatype)?)
}

/// This rank's block in a buffer from [`even`].
#[inline]
fn block(all: &Buffer, comm: &Comm) -> Result<Buffer> {
    let count = all.count / comm.size();
    all.part((count * comm.rank()) as isize, count)
}

/// `ranks` blocks, each with its count and the index of its first item.
pub(super) fn uneven(
    start: Address,
    counts: Pointer<c_int>,
    firsts: Pointer<c_int>,
    datatype: Handle,
    ranks: usize,
) -> Result<Vec<Buffer>> {
    let all = Buffer::new(start, 0, datatype)?;
    let blocks = counts.read(ranks)?.iter().zip(firsts.read(ranks)?);
    blocks.map(|(&count, &first)| all.part(first as isize, check_count(count)?)).collect()
}

/// A block for each of `offsets`, which are in bytes, with a count and a datatype of its own.
pub(super) fn mixed(
    start: Address,
    counts: Pointer<c_int>,
    offsets: impl Iterator<Item = isize>,
    datatypes: Handles,
) -> Result<Vec<Buffer>> {
    let block = |(index, offset)| match counts.get_at(index)? {
        // Programs leave the datatype of an empty block null.
        0 => Buffer::new(start, 0, BYTE),
        count => Buffer::new(start.offset(offset), count, datatypes.get_at(index)?),
    };
    offsets.enumerate().map(block).collect()
}

fn lens(blocks: &[Buffer]) -> Vec<usize> {
    blocks.iter().map(Buffer::len).collect()
}

/// With no `sent`, it works in place.
fn all_to_all_of(sent: Option<Vec<Buffer>>, received: &[Buffer]) -> Result<Collective> {
    let sent = sent.as_deref().unwrap_or(received);
    Collective::new(
        Kind::AllToAllUneven { sent: lens(sent), received: lens(received) },
        U8,
        sent,
        received,
    )
}

collectives!(
    #[forms(Barrier, Ibarrier, Barrier_init)]
    fn barrier(_comm: &Comm) -> Result<Collective> {
        Collective::new(Kind::Barrier, U8, &[], &[])
    }

    #[forms(Bcast, Ibcast, Bcast_init)]
    fn broadcast(
        comm: &Comm,
        start: Address,
        count: c_int,
        datatype: Handle,
        root: c_int,
    ) -> Result<Collective> {
        Collective::broadcast(Buffer::new(start, count, datatype)?, comm.root(root)?, comm.rank())
    }

    #[forms(Gather, Igather, Gather_init)]
    fn gather(
        comm: &Comm,
        input: Address,
        input_count: c_int,
        input_type: Handle,
        output: Address,
        output_count: c_int,
        output_type: Handle,
        root: c_int,
    ) -> Result<Collective> {
        let (root, own) = (comm.root(root)?, || Buffer::new(input, input_count, input_type));
        if comm.rank() != root {
            return Collective::new(Kind::Gather { root }, U8, &[own()?], &[]);
        }
        let all = even(output, output_count, output_type, comm.size())?;
        let own = if input.is_in_place() { block(&all, comm) } else { own() }?;
        Collective::new(Kind::Gather { root }, U8, &[own], &[all])
    }

    #[forms(Gatherv, Igatherv, Gatherv_init)]
    fn gather_uneven(
        comm: &Comm,
        input: Address,
        input_count: c_int,
        input_type: Handle,
        output: Address,
        counts: Pointer<c_int>,
        firsts: Pointer<c_int>,
        output_type: Handle,
        root: c_int,
    ) -> Result<Collective> {
        let root = comm.root(root)?;
        let all = if comm.rank() == root {
            uneven(output, counts, firsts, output_type, comm.size())?
        } else {
            Vec::new()
        };
        let own = match all.get(root) {
            Some(own) if input.is_in_place() => own.clone(),
            _ => Buffer::new(input, input_count, input_type)?,
        };
        Collective::new(Kind::GatherUneven { counts: lens(&all), root }, U8, &[own], &all)
    }

    #[forms(Scatter, Iscatter, Scatter_init)]
    fn scatter(
        comm: &Comm,
        input: Address,
        input_count: c_int,
        input_type: Handle,
        output: Address,
        output_count: c_int,
        output_type: Handle,
        root: c_int,
    ) -> Result<Collective> {
        let root = comm.root(root)?;
        let all = (comm.rank() == root)
            .then(|| even(input, input_count, input_type, comm.size()))
            .transpose()?;
        let own = match &all {
            Some(all) if output.is_in_place() => Bytes::scratch(all.len() / comm.size())?,
            _ => Bytes::new(&[Buffer::new(output, output_count, output_type)?], U8)?,
        };
        Collective::into_bytes(Kind::Scatter { root }, U8, all.as_slice(), own)
    }

    #[forms(Scatterv, Iscatterv, Scatterv_init)]
    fn scatter_uneven(
        comm: &Comm,
        input: Address,
        counts: Pointer<c_int>,
        firsts: Pointer<c_int>,
        input_type: Handle,
        output: Address,
        output_count: c_int,
        output_type: Handle,
        root: c_int,
    ) -> Result<Collective> {
        let root = comm.root(root)?;
        let all = if comm.rank() == root {
            uneven(input, counts, firsts, input_type, comm.size())?
        } else {
            Vec::new()
        };
        let own = match all.get(root) {
            Some(own) if output.is_in_place() => Bytes::scratch(own.len())?,
            _ => Bytes::new(&[Buffer::new(output, output_count, output_type)?], U8)?,
        };
        Collective::into_bytes(Kind::ScatterUneven { counts: lens(&all), root }, U8, &all, own)
    }

    #[forms(Allgather, Iallgather, Allgather_init)]
    fn all_gather(
        comm: &Comm,
        input: Address,
        input_count: c_int,
        input_type: Handle,
        output: Address,
        output_count: c_int,
        output_type: Handle,
    ) -> Result<Collective> {
        let all = even(output, output_count, output_type, comm.size())?;
        let own = if input.is_in_place() {
            block(&all, comm)
        } else {
            Buffer::new(input, input_count, input_type)
        }?;
        Collective::new(Kind::AllGather { own: own.len() * comm.rank() }, U8, &[own], &[all])
    }

    #[forms(Allgatherv, Iallgatherv, Allgatherv_init)]
    fn all_gather_uneven(
        comm: &Comm,
        input: Address,
        input_count: c_int,
        input_type: Handle,
        output: Address,
        counts: Pointer<c_int>,
        firsts: Pointer<c_int>,
        output_type: Handle,
    ) -> Result<Collective> {
        let all = uneven(output, counts, firsts, output_type, comm.size())?;
        let own = if input.is_in_place() {
            all[comm.rank()].clone()
        } else {
            Buffer::new(input, input_count, input_type)?
        };
        Collective::new(Kind::AllGatherUneven { counts: lens(&all) }, U8, &[own], &all)
    }

    #[forms(Alltoall, Ialltoall, Alltoall_init)]
    fn all_to_all(
        comm: &Comm,
        input: Address,
        input_count: c_int,
        input_type: Handle,
        output: Address,
        output_count: c_int,
        output_type: Handle,
    ) -> Result<Collective> {
        let received = even(output, output_count, output_type, comm.size())?;
        let sent = if input.is_in_place() {
            received.clone()
        } else {
            even(input, input_count, input_type, comm.size())?
        };
        Collective::new(Kind::AllToAll, U8, &[sent], &[received])
    }

    #[forms(Alltoallv, Ialltoallv, Alltoallv_init)]
    fn all_to_all_uneven(
        comm: &Comm,
        input: Address,
        input_counts: Pointer<c_int>,
        input_firsts: Pointer<c_int>,
        input_type: Handle,
        output: Address,
        output_counts: Pointer<c_int>,
        output_firsts: Pointer<c_int>,
        output_type: Handle,
    ) -> Result<Collective> {
        let sent = (!input.is_in_place())
            .then(|| uneven(input, input_counts, input_firsts, input_type, comm.size()));
        all_to_all_of(
            sent.transpose()?,
            &uneven(output, output_counts, output_firsts, output_type, comm.size())?,
        )
    }

    #[forms(Alltoallw, Ialltoallw, Alltoallw_init, method = all_to_all_uneven)]
    fn all_to_all_mixed(
        comm: &Comm,
        input: Address,
        input_counts: Pointer<c_int>,
        input_offsets: Pointer<c_int>,
        input_types: Handles,
        output: Address,
        output_counts: Pointer<c_int>,
        output_offsets: Pointer<c_int>,
        output_types: Handles,
    ) -> Result<Collective> {
        let blocks = |start, counts, offsets: Pointer<c_int>, datatypes| {
            mixed(
                start,
                counts,
                offsets.read(comm.size())?.iter().map(|&offset| offset as isize),
                datatypes,
            )
        };
        let sent =
            (!input.is_in_place()).then(|| blocks(input, input_counts, input_offsets, input_types));
        all_to_all_of(
            sent.transpose()?,
            &blocks(output, output_counts, output_offsets, output_types)?,
        )
    }
);
