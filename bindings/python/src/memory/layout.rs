//! Where an array's elements lie, and copies between there and row-major order.

/// The side of the squares in which a transposed array is copied, so that both sides stay in the cache.
const TILE: usize = 32;

/// The layout of an array that is not just its elements in row-major order.
pub struct Layout {
    /// The bytes in one element.
    item: usize,
    /// The last axis is the one along which elements are packed next to each other. The one before it
    /// is the one along which they are nearest in the array. There are at least two.
    axes: Vec<Axis>,
    /// The offset and length of each of an element's numbers that has the other byte order.
    swaps: Vec<(usize, usize)>,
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
    /// if the elements are in row-major order and this machine's byte order already.
    pub fn new(
        item: usize,
        axes: impl DoubleEndedIterator<Item = (usize, isize)>,
        swaps: Vec<(usize, usize)>,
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
        if packed == 0 || is_in_order && swaps.is_empty() {
            return None;
        }
        merged.resize(merged.len().max(2), Axis { extent: 1, stride: 0, packed: 0 });
        merged[1..].sort_by_key(|axis| axis.stride.unsigned_abs());
        merged.reverse();
        Some(Self { item, axes: merged, swaps })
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
        unsafe { self.copy::<true>(&self.axes, array, packed.as_mut_ptr()) };
        self.swap(packed);
    }

    /// The reverse of [`pack`](Self::pack). It leaves `packed` in the array's byte order.
    ///
    /// # Safety
    ///
    /// As for `pack`, and the array is writable.
    pub unsafe fn unpack(&self, packed: &mut [u8], array: *mut u8) {
        self.swap(packed);
        // SAFETY: the caller's promise.
        unsafe { self.copy::<false>(&self.axes, array, packed.as_mut_ptr()) };
    }

    /// Changes the byte order of packed elements.
    pub fn swap(&self, packed: &mut [u8]) {
        fn each<const N: usize>(bytes: &mut [u8]) {
            bytes.as_chunks_mut::<N>().0.iter_mut().for_each(|number| number.reverse());
        }
        match (self.item, &self.swaps[..]) {
            (_, []) => {}
            (2, [(0, 2)]) => each::<2>(packed),
            (4, [(0, 4)]) => each::<4>(packed),
            (8, [(0, 8)]) => each::<8>(packed),
            (item, swaps) => packed.chunks_exact_mut(item).for_each(|element| {
                swaps.iter().for_each(|&(start, len)| element[start..][..len].reverse());
            }),
        }
    }

    unsafe fn copy<const PACKS: bool>(&self, axes: &[Axis], array: *mut u8, packed: *mut u8) {
        // SAFETY: the caller's promise, for each index of the axes.
        unsafe {
            match (axes, self.item) {
                (&[rows, row], item) if row.stride == item as isize => {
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
                    self.copy::<PACKS>(&axes[1..], array, packed);
                }),
            }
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
