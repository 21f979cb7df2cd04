//! An array while a call has it. The package and the PyTorch backend both stage arrays here.
//!
//! The library works on a plain array's own memory. Any other array is *staged*: the library gets a
//! packed copy, which is written back once the call has succeeded.

use allfold::{Tensor, TensorMut};
use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;

use super::Element;
use super::region::Region;

/// What a call does with an array.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Read,
    /// It writes every element, and reads none.
    Write,
    Update,
}

/// The result cannot be stored, because it differs at indices that share memory in the array.
#[derive(Clone, Copy)]
pub struct Unstorable;

pub struct Lent {
    region: Region,
    /// The packed copy, in words so that it is aligned for any dtype.
    stage: Option<Vec<u64>>,
    is_written: bool,
}

impl Lent {
    /// Stands for the side of a call that this rank does not have.
    pub fn nothing(element: Element) -> Self {
        Self { region: Region::empty(element), stage: None, is_written: false }
    }

    #[inline]
    pub(super) fn new(py: Python<'_>, region: Region, usage: Use) -> PyResult<Self> {
        if usage != Use::Read {
            region.access.check_writable()?;
        }
        let mut lent = Self { region, stage: None, is_written: usage != Use::Read };
        if !lent.region.is_plain() {
            lent.stage(py, usage != Use::Write)?;
        }
        Ok(lent)
    }

    pub fn element(&self) -> Element {
        self.region.element
    }

    /// This input, or a copy of it if writing `output` would change it.
    pub fn apart_from(mut self, py: Python<'_>, output: &Self) -> PyResult<Self> {
        if self.region.overlaps(&output.region) {
            self.stage(py, true)?;
        }
        Ok(self)
    }

    /// Whether it is exactly the `index`th of `count` equal blocks of `output`.
    pub fn is_block_of(&self, output: &Self, index: usize, count: usize) -> bool {
        let (block, whole) = (&self.region, &output.region);
        block.overlaps(whole)
            && block.element == whole.element
            && block.bytes.checked_mul(count) == Some(whole.bytes)
            && block.address == whole.address + index * block.bytes
    }

    /// The packed elements.
    pub fn bytes(&self) -> &[u8] {
        match self.region.bytes {
            0 => &[],
            // SAFETY: this holds the stage, or the owner of the plain memory.
            len => unsafe { std::slice::from_raw_parts(self.start(), len) },
        }
    }

    #[cold]
    fn stage(&mut self, py: Python<'_>, is_read: bool) -> PyResult<()> {
        let region = &self.region;
        let stage = py.detach(|| if is_read { packed(region) } else { zeros(region.bytes) });
        let short = || PyMemoryError::new_err(format!("no room to copy {} bytes", region.bytes));
        self.stage = Some(stage.ok_or_else(short)?);
        Ok(())
    }

    #[inline]
    fn start(&self) -> *const u8 {
        self.stage.as_ref().map_or(self.region.start(), |stage| stage.as_ptr().cast())
    }

    /// How many of the library's elements it holds.
    #[inline]
    fn parts(&self) -> usize {
        self.region.bytes >> self.region.element.dtype.size().trailing_zeros()
    }

    #[cold]
    fn unpack(&self, mut stage: Vec<u64>) -> Result<(), Unstorable> {
        let region = &self.region;
        let result = as_bytes(&mut stage, region.bytes);
        let Some(layout) = &region.layout else {
            // SAFETY: the region is writable and in one piece, and this holds its owner.
            unsafe { result.as_ptr().copy_to_nonoverlapping(region.start(), region.bytes) };
            return Ok(());
        };
        // SAFETY: the same, with the region's layout.
        unsafe { layout.unpack(result, region.start()) };
        if layout.may_repeat() {
            layout.swap(result);
            let mut stored = packed(region).ok_or(Unstorable)?;
            return if as_bytes(&mut stored, region.bytes) == result {
                Ok(())
            } else {
                Err(Unstorable)
            };
        }
        Ok(())
    }
}

fn zeros(bytes: usize) -> Option<Vec<u64>> {
    let words = bytes.div_ceil(size_of::<u64>());
    Vec::<u64>::new().try_reserve_exact(words).ok().map(|()| vec![0; words])
}

fn as_bytes(words: &mut [u64], len: usize) -> &mut [u8] {
    // SAFETY: any bytes are valid in words, and any words are valid bytes.
    &mut unsafe { words.align_to_mut::<u8>() }.1[..len]
}

fn packed(region: &Region) -> Option<Vec<u64>> {
    let mut words = zeros(region.bytes)?;
    let bytes = as_bytes(&mut words, region.bytes);
    // SAFETY: the region is readable while its owner is held, and the copy has its length.
    unsafe {
        match &region.layout {
            Some(layout) => layout.pack(region.start(), bytes),
            None => region.start().copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()),
        }
    }
    Some(words)
}

impl<'a> From<&'a Lent> for Tensor<'a> {
    #[inline]
    fn from(lent: &'a Lent) -> Self {
        // SAFETY: it holds the memory's owner or the stage, and the call's output is elsewhere.
        unsafe { Self::from_raw_parts(lent.start(), lent.parts(), lent.element().dtype) }
    }
}

impl<'a> From<&'a mut Lent> for TensorMut<'a> {
    #[inline]
    fn from(lent: &'a mut Lent) -> Self {
        let start = lent.stage.as_mut().map_or(lent.region.start(), |it| it.as_mut_ptr().cast());
        // SAFETY: it holds the memory's owner or the stage, which no other buffer of its call overlaps.
        // The memory is writable, unless the call only reads it on this rank, as a broadcast's root does.
        unsafe { Self::from_raw_parts(start, lent.parts(), lent.element().dtype) }
    }
}

/// All that a call has been lent.
pub trait Buffers: Send + 'static {
    /// Whether `write_back` has anything to do.
    fn is_staged(&self) -> bool {
        false
    }

    /// Writes the results that were staged to their arrays. It needs no GIL.
    fn write_back(&mut self) -> Result<(), Unstorable> {
        Ok(())
    }
}

impl Buffers for Lent {
    fn is_staged(&self) -> bool {
        self.is_written && self.stage.is_some()
    }

    #[inline]
    fn write_back(&mut self) -> Result<(), Unstorable> {
        self.stage.take_if(|_| self.is_written).map_or(Ok(()), |stage| self.unpack(stage))
    }
}

impl Buffers for () {}
impl Buffers for Vec<u8> {}

impl<A: Buffers, B: Buffers> Buffers for (A, B) {
    fn is_staged(&self) -> bool {
        self.0.is_staged() || self.1.is_staged()
    }

    fn write_back(&mut self) -> Result<(), Unstorable> {
        self.0.write_back().and(self.1.write_back())
    }
}

impl<B: Buffers> Buffers for Vec<B> {
    fn is_staged(&self) -> bool {
        self.iter().any(B::is_staged)
    }

    fn write_back(&mut self) -> Result<(), Unstorable> {
        self.iter_mut().try_for_each(B::write_back)
    }
}

pub fn check_disjoint(outputs: &[Lent]) -> PyResult<()> {
    let regions = outputs.iter().map(|output| &output.region).enumerate();
    let mut sorted: Vec<_> = regions.filter(|(_, it)| it.bytes > 0 && it.is_plain()).collect();
    sorted.sort_by_key(|(_, region)| region.address);
    match sorted.windows(2).find(|pair| pair[0].1.overlaps(pair[1].1)) {
        Some([(one, _), (other, _)]) => {
            Err(PyValueError::new_err(format!("arrays {one} and {other} share memory")))
        }
        _ => Ok(()),
    }
}
