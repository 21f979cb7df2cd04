//! Making datatypes.

use std::sync::Mutex;

use super::prelude::*;
use crate::datatype::array::{self, Dimension};
use crate::datatype::{Block, Contents, Layout, named};
use crate::topology::Grid;

fn give(blocks: Vec<Block>, contents: Contents, new: Handles) -> Result {
    new.give(Datatype::new(Layout::new(blocks)?, contents))
}

/// The bytes that `items` of `old` take up.
fn bytes(items: c_int, old: &Datatype) -> Result<isize> {
    let Some(bytes) = old.layout.extent().checked_mul(items as isize) else {
        fail!(ERR_COUNT, "{items} items are more than memory can hold");
    };
    Ok(bytes)
}

fn strided(repeats: usize, len: usize, stride: isize, old: &Datatype) -> Vec<Block> {
    vec![Block { repeats, stride, ..Block::once(0, len, &old.layout) }]
}

fn indexed(lens: &[c_int], offsets: &[isize], old: &Datatype) -> Result<Vec<Block>> {
    let block = |(&len, &offset)| Ok(Block::once(offset, check_count(len)?, &old.layout));
    lens.iter().cycle().zip(offsets).map(block).collect()
}

fn offsets_of(indices: &[c_int], old: &Datatype) -> Result<Vec<isize>> {
    indices.iter().map(|&index| bytes(index, old)).collect()
}

/// MPI-1's markers, which set a struct's bounds.
const LB: Handle = 0x4c00_0010;
const UB: Handle = 0x4c00_0011;

/// A struct of fields, each with its count and its offset.
fn structure(fields: Vec<(c_int, isize, Ref<Datatype>)>) -> Result<Datatype> {
    let blocks = fields
        .iter()
        .map(|(len, offset, field)| Ok(Block::once(*offset, check_count(*len)?, &field.layout)));
    let layout = Layout::new(blocks.collect::<Result<_>>()?)?.padded();
    let (lens, offsets, fields): (Vec<_>, Vec<_>, Vec<_>) = fields.into_iter().collect();
    let integers = [&[lens.len() as c_int], &lens[..]];
    Ok(Datatype::new(layout, Contents::new(COMBINER_STRUCT, &integers, &offsets, &fields)))
}

/// One of Fortran's kinds. It is made once, and is never freed.
fn give_kind(combiner: c_int, arguments: &[c_int], name: Option<&str>, new: Handles) -> Result {
    static KINDS: Mutex<Vec<Ref<Datatype>>> = Mutex::new(Vec::new());

    let Some(handle) = name.and_then(named) else {
        fail!(ERR_ARG, "no number has the precision and range {arguments:?}")
    };
    let mut kinds = lock(&KINDS);
    let is_same = |kind: &&Ref<Datatype>| {
        kind.contents.combiner == combiner && kind.contents.integers == arguments
    };
    if let Some(kind) = kinds.iter().find(is_same) {
        return new.set(kind.handle());
    }
    let layout = Ref::<Datatype>::find(handle)?.layout.clone();
    let kind = Ref::insert(Datatype::new(layout, Contents::new(combiner, &[arguments], &[], &[])))?;
    kinds.push(kind.clone());
    new.set(kind.handle())
}

/// The first of `names`, for floats of 4, 8 and 16 bytes, that has that many digits and that range.
fn float_kind(digits: c_int, range: c_int, names: [&str; 3]) -> Option<&str> {
    let limits = [(6, 37), (15, 307), (33, 4931)];
    limits.iter().position(|limit| digits <= limit.0 && range <= limit.1).map(|index| names[index])
}

export!(
    fn Type_dup(old: Ref<Datatype>, new: Handles) -> Result {
        let (layout, attributes) = (old.layout.clone(), old.attributes.duplicate(old.handle())?);
        new.give(Datatype {
            attributes,
            ..Datatype::new(layout, Contents::new(COMBINER_DUP, &[], &[], &[old]))
        })
    }

    fn Type_contiguous(count: usize, old: Ref<Datatype>, new: Handles) -> Result {
        let blocks = strided(1, count, 0, &old);
        give(blocks, Contents::new(COMBINER_CONTIGUOUS, &[&[count as c_int]], &[], &[old]), new)
    }

    fn Type_vector(
        count: usize,
        len: usize,
        stride: c_int,
        old: Ref<Datatype>,
        new: Handles,
    ) -> Result {
        let blocks = strided(count, len, bytes(stride, &old)?, &old);
        give(
            blocks,
            Contents::new(COMBINER_VECTOR, &[&[count as c_int, len as c_int, stride]], &[], &[old]),
            new,
        )
    }

    fn Type_create_hvector(
        count: usize,
        len: usize,
        stride: isize,
        old: Ref<Datatype>,
        new: Handles,
    ) -> Result {
        let blocks = strided(count, len, stride, &old);
        give(
            blocks,
            Contents::new(COMBINER_HVECTOR, &[&[count as c_int, len as c_int]], &[stride], &[old]),
            new,
        )
    }

    fn Type_indexed(
        count: usize,
        lens: Pointer<c_int>,
        indices: Pointer<c_int>,
        old: Ref<Datatype>,
        new: Handles,
    ) -> Result {
        let (lens, indices) = (lens.read(count)?, indices.read(count)?);
        let blocks = indexed(lens, &offsets_of(indices, &old)?, &old)?;
        give(
            blocks,
            Contents::new(COMBINER_INDEXED, &[&[count as c_int], lens, indices], &[], &[old]),
            new,
        )
    }

    fn Type_create_hindexed(
        count: usize,
        lens: Pointer<c_int>,
        offsets: Pointer<isize>,
        old: Ref<Datatype>,
        new: Handles,
    ) -> Result {
        let (lens, offsets) = (lens.read(count)?, offsets.read(count)?);
        let blocks = indexed(lens, offsets, &old)?;
        give(
            blocks,
            Contents::new(COMBINER_HINDEXED, &[&[count as c_int], lens], offsets, &[old]),
            new,
        )
    }

    fn Type_create_indexed_block(
        count: usize,
        len: c_int,
        indices: Pointer<c_int>,
        old: Ref<Datatype>,
        new: Handles,
    ) -> Result {
        let indices = indices.read(count)?;
        let blocks = indexed(&[len], &offsets_of(indices, &old)?, &old)?;
        give(
            blocks,
            Contents::new(COMBINER_INDEXED_BLOCK, &[&[count as c_int, len], indices], &[], &[old]),
            new,
        )
    }

    fn Type_create_hindexed_block(
        count: usize,
        len: c_int,
        offsets: Pointer<isize>,
        old: Ref<Datatype>,
        new: Handles,
    ) -> Result {
        let offsets = offsets.read(count)?;
        let blocks = indexed(&[len], offsets, &old)?;
        give(
            blocks,
            Contents::new(COMBINER_HINDEXED_BLOCK, &[&[count as c_int, len]], offsets, &[old]),
            new,
        )
    }

    fn Type_create_struct(
        count: usize,
        lens: Pointer<c_int>,
        offsets: Pointer<isize>,
        fields: Handles,
        new: Handles,
    ) -> Result {
        let (mut kept, mut lowers, mut uppers) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (&len, &offset)) in
            lens.read(count)?.iter().zip(offsets.read(count)?).enumerate()
        {
            match fields.get_at(index)? {
                LB => lowers.push(offset),
                UB => uppers.push(offset),
                field => kept.push((len, offset, Ref::find(field)?)),
            }
        }
        let datatype = structure(kept)?;
        if lowers.is_empty() && uppers.is_empty() {
            return new.give(datatype);
        }
        let lower = lowers.into_iter().min().unwrap_or(datatype.layout.bounds.start);
        let upper = uppers.into_iter().max().unwrap_or(datatype.layout.bounds.end);
        let unmarked = Ref::insert(datatype)?;
        unmarked.free()?;
        Type_create_resized(unmarked, lower, upper.wrapping_sub(lower), new)
    }

    fn Type_create_resized(
        old: Ref<Datatype>,
        lower: isize,
        extent: isize,
        new: Handles,
    ) -> Result {
        let layout = Layout::new(strided(1, 1, 0, &old))?.resized(lower, extent)?;
        new.give(Datatype::new(
            layout,
            Contents::new(COMBINER_RESIZED, &[], &[lower, extent], &[old]),
        ))
    }

    fn Type_create_subarray(
        count: usize,
        sizes: Pointer<c_int>,
        lens: Pointer<c_int>,
        starts: Pointer<c_int>,
        order: c_int,
        old: Ref<Datatype>,
        new: Handles,
    ) -> Result {
        let (sizes, lens, starts) = (sizes.read(count)?, lens.read(count)?, starts.read(count)?);
        let dimensions =
            (0..count).map(|index| Dimension::range(sizes[index], starts[index], lens[index]));
        let layout = array::layout(dimensions.collect::<Result<_>>()?, order, &old.layout)?;
        let integers = [&[count as c_int], sizes, lens, starts, &[order]];
        new.give(Datatype::new(layout, Contents::new(COMBINER_SUBARRAY, &integers, &[], &[old])))
    }

    fn Type_create_darray(
        ranks: usize,
        rank: usize,
        count: usize,
        sizes: Pointer<c_int>,
        distributions: Pointer<c_int>,
        blocks: Pointer<c_int>,
        processes: Pointer<c_int>,
        order: c_int,
        old: Ref<Datatype>,
        new: Handles,
    ) -> Result {
        let (sizes, distributions) = (sizes.read(count)?, distributions.read(count)?);
        let (blocks, processes) = (blocks.read(count)?, processes.read(count)?);
        let grid = Grid::new(processes, &vec![0; count], ranks)?;
        if grid.size() != ranks || rank >= ranks {
            fail!(ERR_ARG, "a grid of {processes:?} has no rank {rank} among {ranks}");
        }
        let dimensions =
            grid.coordinates(rank).into_iter().enumerate().map(|(index, coordinate)| {
                Dimension::distributed(
                    sizes[index],
                    distributions[index],
                    blocks[index],
                    coordinate as usize,
                    grid.axes[index].len,
                )
            });
        let layout = array::layout(dimensions.collect::<Result<_>>()?, order, &old.layout)?;
        let counts = [ranks, rank, count].map(|number| number as c_int);
        let integers = [&counts[..], sizes, distributions, blocks, processes, &[order]];
        new.give(Datatype::new(layout, Contents::new(COMBINER_DARRAY, &integers, &[], &[old])))
    }

    fn Type_create_f90_integer(digits: c_int, new: Handles) -> Result {
        let limits = [
            (2, "MPI_INTEGER1"),
            (4, "MPI_INTEGER2"),
            (9, "MPI_INTEGER4"),
            (18, "MPI_INTEGER8"),
            (38, "MPI_INTEGER16"),
        ];
        let name = limits.iter().find(|(limit, _)| digits <= *limit).map(|(_, name)| *name);
        give_kind(COMBINER_F90_INTEGER, &[digits], name, new)
    }

    fn Type_create_f90_real(digits: c_int, range: c_int, new: Handles) -> Result {
        let name = float_kind(digits, range, ["MPI_REAL4", "MPI_REAL8", "MPI_REAL16"]);
        give_kind(COMBINER_F90_REAL, &[digits, range], name, new)
    }

    fn Type_create_f90_complex(digits: c_int, range: c_int, new: Handles) -> Result {
        let name = float_kind(digits, range, ["MPI_COMPLEX8", "MPI_COMPLEX16", "MPI_COMPLEX32"]);
        give_kind(COMBINER_F90_COMPLEX, &[digits, range], name, new)
    }
);
