//! Groups, which are only lists of processes.

use super::prelude::*;
use crate::comm::{WORLD, check_rank};
use crate::group::Group;

fn give(processes: impl Iterator<Item = usize>, new: Handles) -> Result {
    let group = Group(processes.collect());
    if group.0.is_empty() { new.set(GROUP_EMPTY) } else { new.give(group) }
}

/// Those of `group`'s processes that are in `other`, or else those that are not.
fn filter(group: &Group, other: &Group, are_in: bool) -> impl Iterator<Item = usize> {
    let both = group.0.iter().zip(other.ranks_of(group));
    both.filter(move |(_, rank)| rank.is_some() == are_in).map(|(&process, _)| process)
}

/// The processes at `ranks`, which must all differ.
fn pick(group: &Group, ranks: impl IntoIterator<Item = c_int>) -> Result<Group> {
    let mut is_picked = vec![false; group.0.len()];
    let process = |rank| {
        let rank = check_rank(rank, group.0.len())?;
        if std::mem::replace(&mut is_picked[rank], true) {
            fail!(ERR_RANK, "rank {rank} is listed twice");
        }
        Ok(group.0[rank])
    };
    ranks.into_iter().map(process).collect::<Result<_>>().map(Group)
}

/// The processes in `ranges`, each of which is a first rank, a last rank and a stride.
fn pick_ranges(group: &Group, ranges: &[[c_int; 3]]) -> Result<Group> {
    if ranges.iter().any(|&[_, _, stride]| stride == 0) {
        fail!(ERR_ARG, "a range has a stride of 0");
    }
    let ranks = ranges.iter().flat_map(|&[first, last, stride]| {
        let ranks = std::iter::successors(Some(first), move |rank| rank.checked_add(stride));
        ranks.take_while(move |&rank| if stride > 0 { rank <= last } else { rank >= last })
    });
    pick(group, ranks)
}

export!(
    fn Comm_group(comm: Ref<Comm>, new: Handles) -> Result {
        new.give(comm.group.clone())
    }

    fn Group_free(group: Handles) -> Result {
        // A constructor may have returned `MPI_GROUP_EMPTY`, so that can be freed too.
        group.find::<Group>()?.remove();
        group.set(GROUP_NULL)
    }

    fn Group_size(group: Ref<Group>, size: Pointer<c_int>) -> Result {
        size.set_number(group.0.len())
    }

    fn Group_rank(group: Ref<Group>, rank: Pointer<c_int>) -> Result {
        let own = WORLD.get().map(Comm::rank);
        rank.set(
            group
                .0
                .iter()
                .position(|&process| Some(process) == own)
                .map_or(UNDEFINED, |rank| rank as c_int),
        )
    }

    fn Group_compare(first: Ref<Group>, second: Ref<Group>, result: Pointer<c_int>) -> Result {
        result.set(first.compare(&second))
    }

    fn Group_translate_ranks(
        from: Ref<Group>,
        count: usize,
        ranks: Pointer<c_int>,
        to: Ref<Group>,
        translated: Pointer<c_int>,
    ) -> Result {
        let table = to.ranks_of(&from);
        (0..count).try_for_each(|index| {
            let rank = match ranks.get_at(index)? {
                PROC_NULL => PROC_NULL,
                rank => {
                    table[check_rank(rank, table.len())?].map_or(UNDEFINED, |rank| rank as c_int)
                }
            };
            translated.set_at(index, rank)
        })
    }

    fn Group_union(first: Ref<Group>, second: Ref<Group>, new: Handles) -> Result {
        give(first.0.iter().copied().chain(filter(&second, &first, false)), new)
    }

    fn Group_intersection(first: Ref<Group>, second: Ref<Group>, new: Handles) -> Result {
        give(filter(&first, &second, true), new)
    }

    fn Group_difference(first: Ref<Group>, second: Ref<Group>, new: Handles) -> Result {
        give(filter(&first, &second, false), new)
    }

    fn Group_incl(group: Ref<Group>, count: usize, ranks: Pointer<c_int>, new: Handles) -> Result {
        give(pick(&group, ranks.read(count)?.iter().copied())?.0.iter().copied(), new)
    }

    fn Group_excl(group: Ref<Group>, count: usize, ranks: Pointer<c_int>, new: Handles) -> Result {
        give(filter(&group, &pick(&group, ranks.read(count)?.iter().copied())?, false), new)
    }

    fn Group_range_incl(
        group: Ref<Group>,
        count: usize,
        ranges: Pointer<[c_int; 3]>,
        new: Handles,
    ) -> Result {
        give(pick_ranges(&group, ranges.read(count)?)?.0.iter().copied(), new)
    }

    fn Group_range_excl(
        group: Ref<Group>,
        count: usize,
        ranges: Pointer<[c_int; 3]>,
        new: Handles,
    ) -> Result {
        give(filter(&group, &pick_ranges(&group, ranges.read(count)?)?, false), new)
    }
);
