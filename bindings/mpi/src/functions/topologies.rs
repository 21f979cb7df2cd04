//! Cartesian and graph topologies. Ranks are never reordered.

use super::comms::give;
use super::prelude::*;
use crate::comm::check_rank;
use crate::topology::{Edge, Grid, Topology, balanced_factors};

fn grid(comm: &Comm) -> Result<&Grid> {
    let Some(Topology::Cartesian(grid)) = comm.topology() else {
        fail!(ERR_TOPOLOGY, "the communicator has no Cartesian topology")
    };
    Ok(grid)
}

fn graph(comm: &Comm) -> Result<&[Vec<c_int>]> {
    let Some(Topology::Graph(nodes)) = comm.topology() else {
        fail!(ERR_TOPOLOGY, "the communicator has no graph topology")
    };
    Ok(nodes)
}

/// This rank's sources and destinations, and whether they have weights.
fn distributed(comm: &Comm) -> Result<(&[Edge], &[Edge], bool)> {
    let Some(Topology::Distributed { sources, destinations, is_weighted }) = comm.topology() else {
        fail!(ERR_TOPOLOGY, "the communicator has no distributed graph topology");
    };
    Ok((sources, destinations, *is_weighted))
}

/// `ends` says where each node's neighbours end in `edges`.
fn read_graph(comm: &Comm, ends: &[c_int], edges: Pointer<c_int>) -> Result<Vec<Vec<c_int>>> {
    if ends.len() > comm.size() || !ends.is_sorted() || ends.first().is_some_and(|&end| end < 0) {
        fail!(ERR_ARG, "the index {ends:?} describes no graph of at most {} ranks", comm.size());
    }
    let edges = edges.read(ends.last().map_or(0, |&end| end as usize))?;
    edges.iter().try_for_each(|&rank| check_rank(rank, ends.len()).map(drop))?;
    let starts = [0].iter().chain(ends);
    Ok(starts.zip(ends).map(|(&start, &end)| edges[start as usize..end as usize].into()).collect())
}

fn is_weighted(weights: Pointer<c_int>) -> bool {
    weights.address().0 != UNWEIGHTED
}

fn read_edges(comm: &Comm, ranks: &[c_int], weights: Pointer<c_int>) -> Result<Vec<Edge>> {
    let edge = |(index, &rank)| {
        check_rank(rank, comm.size())?;
        if weights.address().0 == WEIGHTS_EMPTY {
            fail!(ERR_ARG, "MPI_WEIGHTS_EMPTY was given for {} edges", ranks.len());
        }
        Ok(Edge { rank, weight: if is_weighted(weights) { weights.get_at(index)? } else { 1 } })
    };
    ranks.iter().enumerate().map(edge).collect()
}

fn write_coordinates(grid: &Grid, rank: usize, room: usize, out: Pointer<c_int>) -> Result {
    out.write(grid.coordinates(rank).into_iter().take(room).map(|coordinate| coordinate as c_int))
}

fn write_mapped_rank(comm: &Comm, size: usize, rank: Pointer<c_int>) -> Result {
    rank.set(if comm.rank() < size { comm.rank() as c_int } else { UNDEFINED })
}

export!(
    fn Topo_test(comm: Ref<Comm>, kind: Pointer<c_int>) -> Result {
        kind.set(match comm.topology() {
            Some(Topology::Cartesian(_)) => CART,
            Some(Topology::Graph(_)) => GRAPH,
            Some(Topology::Distributed { .. }) => DIST_GRAPH,
            None => UNDEFINED,
        })
    }

    fn Dims_create(ranks: usize, count: usize, dims: Pointer<c_int>) -> Result {
        let given = dims.read(count)?.to_vec();
        let free: Vec<_> = (0..count).filter(|&index| given[index] == 0).collect();
        let rest = given.iter().filter(|&&len| len != 0).try_fold(ranks, |rest, &len| {
            usize::try_from(len).ok().filter(|&len| rest.is_multiple_of(len)).map(|len| rest / len)
        });
        let Some(factors) =
            rest.filter(|&rest| rest > 0).and_then(|rest| balanced_factors(rest, free.len(), rest))
        else {
            fail!(ERR_DIMS, "no grid of {given:?} has {ranks} ranks");
        };
        free.into_iter().zip(factors).try_for_each(|(index, len)| dims.set_at(index, len as c_int))
    }

    fn Cart_create(
        comm: Ref<Comm>,
        count: usize,
        dims: Pointer<c_int>,
        periods: Pointer<c_int>,
        _reorder: bool,
        new: Handles,
    ) -> Result {
        let grid = Grid::new(dims.read(count)?, periods.read(count)?, comm.size())?;
        give(comm.first(grid.size(), Some(Topology::Cartesian(grid)))?, new)
    }

    fn Cart_map(
        comm: Ref<Comm>,
        count: usize,
        dims: Pointer<c_int>,
        periods: Pointer<c_int>,
        rank: Pointer<c_int>,
    ) -> Result {
        write_mapped_rank(
            &comm,
            Grid::new(dims.read(count)?, periods.read(count)?, comm.size())?.size(),
            rank,
        )
    }

    fn Cart_sub(comm: Ref<Comm>, remain: Pointer<c_int>, new: Handles) -> Result {
        let grid = grid(&comm)?;
        let (remain, own) = (remain.read(grid.axes.len())?, grid.coordinates(comm.rank()));
        let is_member = |&rank: &usize| {
            let coordinates = grid.coordinates(rank);
            (0..remain.len()).all(|axis| remain[axis] != 0 || coordinates[axis] == own[axis])
        };
        let ranks: Vec<_> = (0..comm.size()).filter(is_member).collect();
        let axes = grid
            .axes
            .iter()
            .zip(remain)
            .filter(|(_, remains)| **remains != 0)
            .map(|(axis, _)| *axis)
            .collect();
        new.give(comm.subset(&ranks, 0)?.with_topology(Some(Topology::Cartesian(Grid { axes })))?)
    }

    fn Cartdim_get(comm: Ref<Comm>, count: Pointer<c_int>) -> Result {
        count.set_number(grid(&comm)?.axes.len())
    }

    fn Cart_get(
        comm: Ref<Comm>,
        room: usize,
        dims: Pointer<c_int>,
        periods: Pointer<c_int>,
        coordinates: Pointer<c_int>,
    ) -> Result {
        let grid = grid(&comm)?;
        dims.write(grid.axes.iter().take(room).map(|axis| axis.len as c_int))?;
        periods.write(grid.axes.iter().take(room).map(|axis| axis.is_periodic.into()))?;
        write_coordinates(grid, comm.rank(), room, coordinates)
    }

    fn Cart_coords(
        comm: Ref<Comm>,
        rank: c_int,
        room: usize,
        coordinates: Pointer<c_int>,
    ) -> Result {
        write_coordinates(grid(&comm)?, check_rank(rank, comm.size())?, room, coordinates)
    }

    fn Cart_rank(comm: Ref<Comm>, coordinates: Pointer<c_int>, rank: Pointer<c_int>) -> Result {
        let grid = grid(&comm)?;
        let coordinates: Vec<_> =
            coordinates.read(grid.axes.len())?.iter().map(|&value| value.into()).collect();
        let Some(found) = grid.rank(&coordinates) else {
            fail!(ERR_ARG, "{coordinates:?} is outside the grid")
        };
        rank.set_number(found)
    }

    fn Cart_shift(
        comm: Ref<Comm>,
        axis: usize,
        steps: c_int,
        source: Pointer<c_int>,
        destination: Pointer<c_int>,
    ) -> Result {
        let grid = grid(&comm)?;
        if axis >= grid.axes.len() {
            fail!(ERR_DIMS, "there is no dimension {axis} among {}", grid.axes.len());
        }
        source.set(grid.shift(comm.rank(), axis, -i64::from(steps)))?;
        destination.set(grid.shift(comm.rank(), axis, steps.into()))
    }

    fn Graph_create(
        comm: Ref<Comm>,
        count: usize,
        ends: Pointer<c_int>,
        edges: Pointer<c_int>,
        _reorder: bool,
        new: Handles,
    ) -> Result {
        let nodes = read_graph(&comm, ends.read(count)?, edges)?;
        give(comm.first(count, Some(Topology::Graph(nodes)))?, new)
    }

    fn Graph_map(
        comm: Ref<Comm>,
        count: usize,
        ends: Pointer<c_int>,
        edges: Pointer<c_int>,
        rank: Pointer<c_int>,
    ) -> Result {
        write_mapped_rank(&comm, read_graph(&comm, ends.read(count)?, edges)?.len(), rank)
    }

    fn Graphdims_get(comm: Ref<Comm>, nodes: Pointer<c_int>, edges: Pointer<c_int>) -> Result {
        nodes.set_number(graph(&comm)?.len())?;
        edges.set_number(graph(&comm)?.iter().map(Vec::len).sum())
    }

    fn Graph_get(
        comm: Ref<Comm>,
        node_room: usize,
        edge_room: usize,
        ends: Pointer<c_int>,
        edges: Pointer<c_int>,
    ) -> Result {
        let nodes = graph(&comm)?;
        ends.write(nodes.iter().take(node_room).scan(0, |end, neighbours| {
            *end += neighbours.len() as c_int;
            Some(*end)
        }))?;
        edges.write(nodes.iter().flatten().copied().take(edge_room))
    }

    fn Graph_neighbors_count(comm: Ref<Comm>, rank: c_int, count: Pointer<c_int>) -> Result {
        count.set_number(graph(&comm)?[check_rank(rank, comm.size())?].len())
    }

    fn Graph_neighbors(
        comm: Ref<Comm>,
        rank: c_int,
        room: usize,
        neighbours: Pointer<c_int>,
    ) -> Result {
        neighbours.write(graph(&comm)?[check_rank(rank, comm.size())?].iter().copied().take(room))
    }

    fn Dist_graph_create_adjacent(
        comm: Ref<Comm>,
        source_count: usize,
        sources: Pointer<c_int>,
        source_weights: Pointer<c_int>,
        destination_count: usize,
        destinations: Pointer<c_int>,
        destination_weights: Pointer<c_int>,
        _info: Handle,
        _reorder: bool,
        new: Handles,
    ) -> Result {
        let topology = Topology::Distributed {
            sources: read_edges(&comm, sources.read(source_count)?, source_weights)?,
            destinations: read_edges(
                &comm,
                destinations.read(destination_count)?,
                destination_weights,
            )?,
            is_weighted: is_weighted(source_weights),
        };
        give(comm.first(comm.size(), Some(topology))?, new)
    }

    /// Any rank may give any edge, so every rank reads them all.
    fn Dist_graph_create(
        comm: Ref<Comm>,
        count: usize,
        origins: Pointer<c_int>,
        degrees: Pointer<c_int>,
        targets: Pointer<c_int>,
        weights: Pointer<c_int>,
        _info: Handle,
        _reorder: bool,
        new: Handles,
    ) -> Result {
        let mut from = Vec::new();
        for (&origin, &degree) in origins.read(count)?.iter().zip(degrees.read(count)?) {
            check_rank(origin, comm.size())?;
            from.resize(from.len() + check_count(degree)?, origin);
        }
        let edges = read_edges(&comm, targets.read(from.len())?, weights)?;
        let given = from.into_iter().zip(edges).flat_map(|(from, to)| [from, to.rank, to.weight]);
        let mut all = Vec::new();
        comm.context
            .all_gather_bytes(&given.flat_map(c_int::to_le_bytes).collect::<Vec<_>>(), &mut all)?;
        let all: Vec<_> =
            all.concat().as_chunks().0.iter().map(|&bytes| c_int::from_le_bytes(bytes)).collect();
        let (own, mut sources, mut destinations) = (comm.rank() as c_int, Vec::new(), Vec::new());
        for &[from, to, weight] in all.as_chunks().0 {
            sources.extend((to == own).then_some(Edge { rank: from, weight }));
            destinations.extend((from == own).then_some(Edge { rank: to, weight }));
        }
        let topology =
            Topology::Distributed { sources, destinations, is_weighted: is_weighted(weights) };
        give(comm.first(comm.size(), Some(topology))?, new)
    }

    fn Dist_graph_neighbors_count(
        comm: Ref<Comm>,
        source_count: Pointer<c_int>,
        destination_count: Pointer<c_int>,
        weighted: Pointer<c_int>,
    ) -> Result {
        let (sources, destinations, is_weighted) = distributed(&comm)?;
        source_count.set_number(sources.len())?;
        destination_count.set_number(destinations.len())?;
        weighted.set_flag(is_weighted)
    }

    fn Dist_graph_neighbors(
        comm: Ref<Comm>,
        source_room: usize,
        sources: Pointer<c_int>,
        source_weights: Pointer<c_int>,
        destination_room: usize,
        destinations: Pointer<c_int>,
        destination_weights: Pointer<c_int>,
    ) -> Result {
        let (incoming, outgoing, has_weights) = distributed(&comm)?;
        let write = |edges: &[Edge], room, ranks: Pointer<c_int>, weights: Pointer<c_int>| {
            if has_weights && ![UNWEIGHTED, WEIGHTS_EMPTY].contains(&weights.address().0) {
                weights.write(edges.iter().take(room).map(|edge| edge.weight))?;
            }
            ranks.write(edges.iter().take(room).map(|edge| edge.rank))
        };
        write(incoming, source_room, sources, source_weights)?;
        write(outgoing, destination_room, destinations, destination_weights)
    }
);
