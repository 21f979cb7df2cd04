//! Where a datatype's bytes lie. A layout is a tree, so its size does not grow with its counts.

use std::ops::Range;
use std::sync::Arc;

use super::{Element, Scalar};
use crate::abi::Address;
use crate::error::{Result, fail};

/// The layout of one item of a datatype. Offsets are in bytes from the item's address.
#[derive(Clone)]
pub struct Layout {
    /// The bytes of data.
    pub size: usize,
    /// MPI's lower and upper bound. The next item lies their difference further on.
    pub bounds: Range<isize>,
    /// From the first byte of data to the last.
    pub true_bounds: Range<isize>,
    /// What all the data is, unless it is mixed.
    pub element: Option<Element>,
    /// How many basic datatypes it has.
    pub basic_count: usize,
    /// Its size in the format `external32`.
    pub external_size: usize,
    pub alignment: usize,
    /// The data fills `true_bounds`, in order.
    is_dense: bool,
    /// The program has set the bounds, so they count even if there is no data.
    is_resized: bool,
    /// Empty for a basic datatype.
    blocks: Vec<Block>,
}

/// `repeats` runs, `stride` bytes apart, each of `len` consecutive items.
#[derive(Clone)]
pub struct Block {
    pub offset: isize,
    pub len: usize,
    pub repeats: usize,
    pub stride: isize,
    pub item: Arc<Layout>,
}

impl Block {
    pub fn once(offset: isize, len: usize, item: &Arc<Layout>) -> Self {
        Self { offset, len, repeats: 1, stride: 0, item: item.clone() }
    }

    /// Where `range` of all its items lies.
    fn span(&self, range: &Range<isize>) -> Option<Range<isize>> {
        let run = widen(range, self.len, self.item.extent())?;
        let all = widen(&run, self.repeats, self.stride)?;
        Some(all.start.checked_add(self.offset)?..all.end.checked_add(self.offset)?)
    }

    fn is_dense(&self) -> bool {
        self.item.is_contiguous(self.len)
            && (self.repeats == 1 || self.stride == (self.len * self.item.size) as isize)
    }
}

/// What `count` copies of `range` cover, if they are `stride` apart.
fn widen(range: &Range<isize>, count: usize, stride: isize) -> Option<Range<isize>> {
    let last = stride.checked_mul(isize::try_from(count.saturating_sub(1)).ok()?)?;
    Some(range.start.checked_add(last.min(0))?..range.end.checked_add(last.max(0))?)
}

fn cover(first: Option<Range<isize>>, second: Range<isize>) -> Option<Range<isize>> {
    let first = first.unwrap_or(second.clone());
    let both = first.start.min(second.start)..first.end.max(second.end);
    both.end.checked_sub(both.start).map(|_| both)
}

impl Layout {
    const EMPTY: Self = Self {
        size: 0,
        bounds: 0..0,
        true_bounds: 0..0,
        element: None,
        basic_count: 0,
        external_size: 0,
        alignment: 1,
        is_dense: true,
        is_resized: false,
        blocks: Vec::new(),
    };

    pub(super) fn basic(element: Element, external_size: Option<usize>) -> Self {
        let (scalar, count) = scalars(element);
        let size = scalar.size() * count;
        Self {
            size,
            bounds: 0..size as isize,
            true_bounds: 0..size as isize,
            element: Some(element),
            basic_count: 1,
            external_size: external_size.unwrap_or(size),
            alignment: scalar.size(),
            ..Self::EMPTY
        }
    }

    /// C's struct of a value and an index.
    pub(super) fn pair(element: Element, value: Arc<Self>, index: Arc<Self>) -> Self {
        let offset = value.size.next_multiple_of(index.alignment) as isize;
        let fields = Self::new(vec![Block::once(0, 1, &value), Block::once(offset, 1, &index)]);
        Self { element: Some(element), ..fields.expect("a pair is small").padded() }
    }

    pub fn new(mut blocks: Vec<Block>) -> Result<Self> {
        blocks.retain(|block| block.len > 0 && block.repeats > 0);
        let Some(mut layout) = Self::measure(&blocks) else {
            fail!(ERR_COUNT, "the datatype would be larger than memory can hold");
        };
        blocks.retain(|block| block.item.size > 0);
        layout.blocks = blocks;
        Ok(layout)
    }

    fn measure(blocks: &[Block]) -> Option<Self> {
        let mut all = Self::EMPTY;
        let (mut bounds, mut data) = (None, None::<Range<isize>>);
        for block in blocks {
            let item = &*block.item;
            all.is_resized |= item.is_resized;
            if item.size > 0 || item.is_resized {
                bounds = Some(cover(bounds, block.span(&item.bounds)?)?);
            }
            if item.size == 0 {
                continue;
            }
            let items = block.len.checked_mul(block.repeats)?;
            all.size = items.checked_mul(item.size)?.checked_add(all.size)?;
            isize::try_from(all.size).ok()?;
            all.basic_count += items * item.basic_count;
            all.external_size += items * item.external_size;
            all.alignment = all.alignment.max(item.alignment);
            all.element = item.element.filter(|_| data.is_none() || all.element == item.element);
            let span = block.span(&item.true_bounds)?;
            all.is_dense &=
                block.is_dense() && data.as_ref().is_none_or(|data| data.end == span.start);
            data = Some(cover(data, span)?);
        }
        Some(Self { bounds: bounds.unwrap_or(0..0), true_bounds: data.unwrap_or(0..0), ..all })
    }

    /// Rounds the extent up to the alignment, as C does for a struct. MPICH does so even if a field
    /// has been resized.
    pub fn padded(mut self) -> Self {
        let padding = self.extent().wrapping_neg().rem_euclid(self.alignment as isize);
        self.bounds.end = self.bounds.end.saturating_add(padding);
        self
    }

    pub fn resized(self, lower: isize, extent: isize) -> Result<Self> {
        let Some(upper) = lower.checked_add(extent) else {
            fail!(ERR_ARG, "an extent of {extent} from {lower} ends beyond any address");
        };
        Ok(Self { bounds: lower..upper, is_resized: true, ..self })
    }

    #[inline]
    pub fn extent(&self) -> isize {
        self.bounds.end - self.bounds.start
    }

    /// Whether the data of `count` items is one run of bytes.
    #[inline]
    pub fn is_contiguous(&self, count: usize) -> bool {
        self.is_dense && (count <= 1 || self.extent() == self.size as isize)
    }

    /// What `count` items cover, with their gaps.
    pub fn span(&self, count: usize) -> Option<Range<isize>> {
        widen(&cover(Some(self.bounds.clone()), self.true_bounds.clone())?, count, self.extent())
    }

    /// Calls `visit` with the address and the length of each run of bytes of `count` items, in order.
    pub fn for_each_run(
        &self,
        start: Address,
        count: usize,
        visit: &mut impl FnMut(Address, usize),
    ) {
        if self.is_contiguous(count) {
            return visit(start.offset(self.true_bounds.start), count * self.size);
        }
        for start in self.items(start, count) {
            if self.is_dense {
                visit(start.offset(self.true_bounds.start), self.size);
            } else {
                self.runs(start)
                    .for_each(|(start, block)| block.item.for_each_run(start, block.len, visit));
            }
        }
    }

    /// Calls `visit` with the address and the layout of each basic datatype of `count` items.
    pub fn for_each_basic(
        &self,
        start: Address,
        count: usize,
        visit: &mut impl FnMut(Address, &Self),
    ) {
        for start in self.items(start, if self.size == 0 { 0 } else { count }) {
            if self.blocks.is_empty() {
                visit(start, self);
            }
            self.runs(start)
                .for_each(|(start, block)| block.item.for_each_basic(start, block.len, visit));
        }
    }

    fn items(&self, start: Address, count: usize) -> impl Iterator<Item = Address> {
        (0..count as isize).map(move |index| start.offset(index.wrapping_mul(self.extent())))
    }

    fn runs(&self, start: Address) -> impl Iterator<Item = (Address, &Block)> {
        self.blocks.iter().flat_map(move |block| {
            let offsets =
                (0..block.repeats as isize).map(|index| block.offset + index * block.stride);
            offsets.map(move |offset| (start.offset(offset), block))
        })
    }

    /// How many basic datatypes the first `bytes` of data hold, unless they end within one.
    pub fn basics_in(&self, bytes: usize) -> Option<usize> {
        self.convert(bytes, |layout| (layout.size, layout.basic_count))
    }

    /// The bytes of the first `count` basic datatypes.
    pub fn bytes_of(&self, count: usize) -> Option<usize> {
        self.convert(count, |layout| (layout.basic_count, layout.size))
    }

    /// Converts an amount of data between two units. `units` gives an item's amount in each.
    fn convert(&self, amount: usize, units: fn(&Self) -> (usize, usize)) -> Option<usize> {
        if amount == 0 {
            return Some(0);
        }
        let (from, to) = units(self);
        let mut converted = amount.checked_div(from)?.checked_mul(to)?;
        let mut rest = amount % from;
        for block in &self.blocks {
            let taken = rest.min(block.repeats * block.len * units(&block.item).0);
            converted += block.item.convert(taken, units)?;
            rest -= taken;
        }
        (rest == 0).then_some(converted)
    }
}

/// The format of a basic datatype's numbers, and how many it has.
pub(super) fn scalars(element: Element) -> (Scalar, usize) {
    match element {
        Element::Number(scalar) | Element::Logical(scalar) => (scalar, 1),
        Element::Complex(scalar) => (scalar, 2),
        Element::Pair(..) => unreachable!("a pair is made of two basic datatypes"),
    }
}
