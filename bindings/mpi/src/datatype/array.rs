//! The layouts of parts of arrays with several dimensions.

use std::ffi::c_int;
use std::sync::Arc;

use super::{Block, Layout};
use crate::constants::*;
use crate::error::{Result, fail};

/// The part that is taken along one dimension of `size`: `len` items from `first`, and again every
/// `period`, up to the end.
pub struct Dimension {
    size: usize,
    first: usize,
    len: usize,
    period: usize,
}

impl Dimension {
    /// For `MPI_Type_create_subarray`.
    pub fn range(size: c_int, first: c_int, len: c_int) -> Result<Self> {
        if size < 1 || first < 0 || len < 0 || len > size - first {
            fail!(ERR_ARG, "{len} items from {first} do not lie in a dimension of {size}");
        }
        let size = size as usize;
        Ok(Self { size, first: first as usize, len: len as usize, period: size })
    }

    /// For `MPI_Type_create_darray`: the part of process `index` of `processes`.
    pub fn distributed(
        size: c_int,
        distribution: c_int,
        block: c_int,
        index: usize,
        processes: usize,
    ) -> Result<Self> {
        let Ok(size @ 1..) = usize::try_from(size) else {
            fail!(ERR_ARG, "a dimension has {size} items")
        };
        let len = match (distribution, block) {
            (DISTRIBUTE_NONE, _) => size,
            (DISTRIBUTE_BLOCK, DISTRIBUTE_DFLT_DARG) => size.div_ceil(processes),
            (DISTRIBUTE_CYCLIC, DISTRIBUTE_DFLT_DARG) => 1,
            (DISTRIBUTE_BLOCK, 1..) if block as usize * processes >= size => block as usize,
            (DISTRIBUTE_CYCLIC, 1..) => block as usize,
            _ => fail!(
                ERR_ARG,
                "the distribution {distribution} with blocks of {block} cannot cover {size} items"
            ),
        };
        Ok(Self { size, first: index * len, len, period: processes * len })
    }

    fn of(&self, item: &Arc<Layout>) -> Result<Layout> {
        let Self { size, first, len, period } = *self;
        let Some(extent) = item.extent().checked_mul(size as isize) else {
            fail!(ERR_COUNT, "the array would be larger than memory can hold");
        };
        let bytes = |items: usize| items.min(size) as isize * item.extent();
        let repeats = size.checked_sub(first + len).map_or(0, |room| room / period + 1);
        let whole =
            Block { repeats, stride: bytes(period), ..Block::once(bytes(first), len, item) };
        let last = first + repeats * period;
        let cut_short = Block::once(bytes(last), size.saturating_sub(last), item);
        Layout::new(vec![whole, cut_short])?.resized(0, extent)
    }
}

pub fn layout(
    mut dimensions: Vec<Dimension>,
    order: c_int,
    item: &Arc<Layout>,
) -> Result<Arc<Layout>> {
    match order {
        ORDER_C => dimensions.reverse(),
        ORDER_FORTRAN => {}
        _ => fail!(ERR_ARG, "the order {order} is neither MPI_ORDER_C nor MPI_ORDER_FORTRAN"),
    }
    dimensions.iter().try_fold(item.clone(), |item, dimension| dimension.of(&item).map(Arc::new))
}
