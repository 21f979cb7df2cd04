//! Where an array's elements lie, and copies between there and row-major order.

use pyo3::FromPyObject;

/// The side of the squares in which a transposed array is copied, so that both sides stay in the cache.
const TILE: usize = 32;

/// How an element's bytes differ from plain ones. Each pair is an offset in the element, and a length.
#[derive(Default, FromPyObject)]
pub struct Quirks {
    /// The numbers that have the other byte order.
    pub swaps: Vec<(usize, usize)>,
    /// Unless it is empty, only these bytes are the array's own, as in a view of some of a record's fields.
    pub fields: Vec<(usize, usize)>,
}

/// The layout of an array that is not just its elements in row-major order.
pub struct Layout {
    /// The bytes in one element.
    item: usize,
    /// The last axis is the one along which elements are packed next to each other. The one before it
    /// is the one along which they are nearest in the array. There are at least two.
    axes: Vec<Axis>,
    quirks: Quirks,
}

#[derive(Clone, Copy)]
struct Axis {
    extent: usize,
    /// The step in the array, in bytes.
    stride: isize,
    /// The step in row-major order, in bytes.
    packed: usize,
}

impl Layout {
    /// From each axis's extent and stride in bytes, whose elements must fit a `usize` of bytes. `None`
    /// if the elements are in row-major order already, and have no quirks.
    pub fn new(
        item: usize,
        axes: impl DoubleEndedIterator<Item = (usize, isize)>,
        quirks: Quirks,
    ) -> Option<Self> {
        let (mut merged, mut packed) = (Vec::<Axis>::new(), item);
        for (extent, stride) in axes.rev().filter(|&(extent, _)| extent != 1) {
            match merged.last_mut() {
                Some(inner) if inner.stride.checked_mul(inner.extent as isize) == Some(stride) => {
                    inner.extent = inner.extent.saturating_mul(extent);
                }
                _ => merged.push(Axis { extent, stride, packed }),
            }
            packed = packed.saturating_mul(extent);
        }
        let is_in_order = merged.iter().all(|axis| axis.stride == axis.packed as isize);
        if packed == 0 || is_in_order && quirks.swaps.is_empty() && quirks.fields.is_empty() {
            return None;
        }
        merged.resize(merged.len().max(2), Axis { extent: 1, stride: 0, packed: 0 });
        merged[1..].sort_by_key(|axis| axis.stride.unsigned_abs());
        merged.reverse();
        Some(Self { item, axes: merged, quirks })
    }

    /// Whether two indices may share memory, as they do in a broadcast or expanded array.
    pub fn may_repeat(&self) -> bool {
        let mut axes: Vec<_> = self.axes.iter().filter(|axis| axis.extent > 1).collect();
        axes.sort_by_key(|axis| axis.stride.unsigned_abs());
        let mut reach = self.item;
        axes.into_iter().any(|axis| {
            let step = axis.stride.unsigned_abs();
            let repeats = step < reach;
            reach += step * (axis.extent - 1);
            repeats
        })
    }

    /// Copies the elements of the array at `array` into `packed`.
    ///
    /// # Safety
    ///
    /// The array is readable and has this layout, and `packed` has the length of its elements.
    pub unsafe fn pack(&self, array: *mut u8, packed: &mut [u8]) {
        // SAFETY: the caller's promise.
        unsafe { copy::<true>(self.item, &self.axes, array, packed.as_mut_ptr()) };
        self.swap(packed);
    }

    /// The reverse of [`pack`](Self::pack). It leaves `packed` in the array's byte order.
    ///
    /// # Safety
    ///
    /// As for `pack`, and the array is writable.
    pub unsafe fn unpack(&self, packed: &mut [u8], array: *mut u8) {
        self.swap(packed);
        let (whole, fields) = ([(0, self.item)], &self.quirks.fields[..]);
        for &(start, len) in if fields.is_empty() { &whole } else { fields } {
            let packed = packed[start..].as_mut_ptr();
            // SAFETY: the caller's promise, since a field lies within its element.
            unsafe { copy::<false>(len, &self.axes, array.add(start), packed) };
        }
    }

    /// Changes the byte order of packed elements.
    pub fn swap(&self, packed: &mut [u8]) {
        fn each<const N: usize>(bytes: &mut [u8]) {
            bytes.as_chunks_mut::<N>().0.iter_mut().for_each(|number| number.reverse());
        }
        match (self.item, &self.quirks.swaps[..]) {
            (_, []) => {}
            (2, [(0, 2)]) => each::<2>(packed),
            (4, [(0, 4)]) => each::<4>(packed),
            (8, [(0, 8)]) => each::<8>(packed),
            (item, swaps) => packed.chunks_exact_mut(item).for_each(|element| {
                swaps.iter().for_each(|&(start, len)| element[start..][..len].reverse());
            }),
        }
    }
}

impl Axis {
    #[inline(always)]
    fn at(self, index: usize, (array, packed): (*mut u8, *mut u8)) -> (*mut u8, *mut u8) {
        (
            array.wrapping_offset(index as isize * self.stride),
            packed.wrapping_add(index * self.packed),
        )
    }
}

/// Copies `item` bytes at each index.
unsafe fn copy<const PACKS: bool>(item: usize, axes: &[Axis], array: *mut u8, packed: *mut u8) {
    // SAFETY: the caller's promise, for each index of the axes.
    unsafe {
        match (axes, item) {
            (&[rows, row], item) if row.stride == item as isize && row.packed == item => {
                let whole = Axis { extent: 1, ..row };
                plane::<PACKS>(item * row.extent, (rows, whole), array, packed);
            }
            // A constant size makes each copy one instruction.
            (&[rows, row], 1) => plane::<PACKS>(1, (rows, row), array, packed),
            (&[rows, row], 2) => plane::<PACKS>(2, (rows, row), array, packed),
            (&[rows, row], 4) => plane::<PACKS>(4, (rows, row), array, packed),
            (&[rows, row], 8) => plane::<PACKS>(8, (rows, row), array, packed),
            (&[rows, row], item) => plane::<PACKS>(item, (rows, row), array, packed),
            _ => (0..axes[0].extent).for_each(|index| {
                let (array, packed) = axes[0].at(index, (array, packed));
                copy::<PACKS>(item, &axes[1..], array, packed);
            }),
        }
    }
}

#[inline(always)]
unsafe fn plane<const PACKS: bool>(
    item: usize,
    (rows, row): (Axis, Axis),
    array: *mut u8,
    packed: *mut u8,
) {
    for top in (0..rows.extent).step_by(TILE) {
        for left in (0..row.extent).step_by(TILE) {
            for down in top..rows.extent.min(top + TILE) {
                for across in left..row.extent.min(left + TILE) {
                    let (array, packed) = row.at(across, rows.at(down, (array, packed)));
                    let (from, to) = if PACKS { (array, packed) } else { (packed, array) };
                    // SAFETY: both are the element at one index, as the caller has promised.
                    unsafe { from.copy_to_nonoverlapping(to, item) };
                }
            }
        }
    }
}
