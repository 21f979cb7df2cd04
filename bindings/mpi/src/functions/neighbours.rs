//! Collectives among a topology's neighbours. Each is a message along every edge.

use super::collectives::{Described, collectives, mixed, uneven};
use super::prelude::*;
use crate::comm::duplicate;
use crate::message::{Incoming, Mode, Outgoing};
use crate::request::Operation;
use crate::topology::Topology;

struct Exchange {
    receives: Vec<Incoming>,
    sends: Vec<Outgoing>,
}

impl Exchange {
    /// `sent` and `received` make the blocks for a number of neighbours.
    fn new(
        comm: &Comm,
        sent: impl FnOnce(usize) -> Result<Vec<Buffer>>,
        received: impl FnOnce(usize) -> Result<Vec<Buffer>>,
    ) -> Result<Self> {
        let (topology, _) = comm.neighbourhood()?;
        let (sources, destinations) = topology.neighbours(comm.rank());
        // In a grid, one rank may be the neighbour on both sides. The tag says which side a block is for.
        let tag = |side: usize| {
            if matches!(topology, Topology::Cartesian(_)) { side as c_int } else { 0 }
        };
        let (sent, received) = (sent(destinations.len())?, received(sources.len())?);
        let receive = |(side, source)| Incoming::new(comm, &received[side], source, tag(side));
        let send = |(side, to)| Outgoing::new(comm, &sent[side], to, tag(side ^ 1), Mode::Standard);
        Ok(Self {
            receives: sources.into_iter().enumerate().map(receive).collect::<Result<_>>()?,
            sends: destinations.into_iter().enumerate().map(send).collect::<Result<_>>()?,
        })
    }
}

impl Described for Exchange {
    fn run_on(self, comm: Ref<Comm>) -> Result {
        self.operation(comm, false)?.run()?.1
    }

    fn operation(self, comm: Ref<Comm>, is_persistent: bool) -> Result<Operation> {
        let (_, shared) = comm.neighbourhood()?;
        // Ranks may start persistent collectives in different orders.
        let context = if is_persistent { duplicate(shared)? } else { shared.clone() };
        Ok(Operation::messages(comm, self.receives, self.sends).on(&context))
    }

    /// Its messages have no turns. As after a send that was refused, the neighbours go on waiting.
    fn refuse(_: &Comm, _: &str, _: bool) {}
}

/// The same block for every neighbour.
fn repeated(
    start: Address,
    count: c_int,
    datatype: Handle,
) -> impl FnOnce(usize) -> Result<Vec<Buffer>> {
    move |neighbours| (0..neighbours).map(|_| Buffer::new(start, count, datatype)).collect()
}

fn consecutive(
    start: Address,
    count: usize,
    datatype: Handle,
) -> impl FnOnce(usize) -> Result<Vec<Buffer>> {
    move |neighbours| {
        let all = Buffer::new(start, 0, datatype)?;
        (0..neighbours).map(|index| all.part((index * count) as isize, count)).collect()
    }
}

collectives!(
    #[forms(Neighbor_allgather, Ineighbor_allgather, Neighbor_allgather_init)]
    fn all_gather(
        comm: &Comm,
        input: Address,
        input_count: c_int,
        input_type: Handle,
        output: Address,
        output_count: usize,
        output_type: Handle,
    ) -> Result<Exchange> {
        Exchange::new(
            comm,
            repeated(input, input_count, input_type),
            consecutive(output, output_count, output_type),
        )
    }

    #[forms(Neighbor_allgatherv, Ineighbor_allgatherv, Neighbor_allgatherv_init)]
    fn all_gather_uneven(
        comm: &Comm,
        input: Address,
        input_count: c_int,
        input_type: Handle,
        output: Address,
        counts: Pointer<c_int>,
        firsts: Pointer<c_int>,
        output_type: Handle,
    ) -> Result<Exchange> {
        let received = |neighbours| uneven(output, counts, firsts, output_type, neighbours);
        Exchange::new(comm, repeated(input, input_count, input_type), received)
    }

    #[forms(Neighbor_alltoall, Ineighbor_alltoall, Neighbor_alltoall_init)]
    fn all_to_all(
        comm: &Comm,
        input: Address,
        input_count: usize,
        input_type: Handle,
        output: Address,
        output_count: usize,
        output_type: Handle,
    ) -> Result<Exchange> {
        Exchange::new(
            comm,
            consecutive(input, input_count, input_type),
            consecutive(output, output_count, output_type),
        )
    }

    #[forms(Neighbor_alltoallv, Ineighbor_alltoallv, Neighbor_alltoallv_init)]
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
    ) -> Result<Exchange> {
        Exchange::new(
            comm,
            |neighbours| uneven(input, input_counts, input_firsts, input_type, neighbours),
            |neighbours| uneven(output, output_counts, output_firsts, output_type, neighbours),
        )
    }

    #[forms(Neighbor_alltoallw, Ineighbor_alltoallw, Neighbor_alltoallw_init)]
    fn all_to_all_mixed(
        comm: &Comm,
        input: Address,
        input_counts: Pointer<c_int>,
        input_offsets: Pointer<isize>,
        input_types: Handles,
        output: Address,
        output_counts: Pointer<c_int>,
        output_offsets: Pointer<isize>,
        output_types: Handles,
    ) -> Result<Exchange> {
        Exchange::new(
            comm,
            |neighbours| {
                mixed(
                    input,
                    input_counts,
                    input_offsets.read(neighbours)?.iter().copied(),
                    input_types,
                )
            },
            |neighbours| {
                mixed(
                    output,
                    output_counts,
                    output_offsets.read(neighbours)?.iter().copied(),
                    output_types,
                )
            },
        )
    }
);
