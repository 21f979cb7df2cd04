//! A caller's typed memory as one run of bytes, which is what allfold moves.
//!
//! Memory that already is one run is used where it lies. Any other goes through a packed copy.
//!
//! The steps of a blocking send or receive are always inlined, here and in `message`, since passing
//! their results through memory shows in the time of a small message.

use std::alloc;
use std::ffi::c_int;

use allfold::{DType, Tensor, TensorMut};

use crate::abi::Address;
use crate::constants::Handle;
use crate::datatype::{Datatype, Layout};
use crate::error::{Result, fail};
use crate::handle::Ref;

/// `count` items of a datatype in the caller's memory, which MPI lets us use until the call ends.
#[derive(Clone)]
pub struct Buffer {
    pub start: Address,
    pub count: usize,
    pub datatype: Ref<Datatype>,
}

#[inline]
pub fn check_count(count: c_int) -> Result<usize> {
    let Ok(count) = usize::try_from(count) else {
        fail!(ERR_COUNT, "the count {count} is negative")
    };
    Ok(count)
}

impl Buffer {
    #[inline(always)]
    pub fn new(start: Address, count: c_int, datatype: Handle) -> Result<Self> {
        Self::of(start, check_count(count)?, Ref::find(datatype)?)
    }

    #[inline(always)]
    pub fn of(start: Address, count: usize, datatype: Ref<Datatype>) -> Result<Self> {
        let layout = &datatype.layout;
        match count.checked_mul(layout.size) {
            Some(0) => {}
            Some(len) if len <= isize::MAX as usize => {
                if start.is_in_place() {
                    fail!(ERR_BUFFER, "MPI_IN_PLACE is not allowed for this buffer");
                } else if start == Address::NULL && layout.true_bounds.start == 0 {
                    fail!(ERR_BUFFER, "the buffer for {count} items is null");
                }
            }
            _ => fail!(
                ERR_COUNT,
                "{count} items of {} bytes are more than memory can hold",
                layout.size
            ),
        }
        Ok(Self { start, count, datatype })
    }

    /// `count` items from item number `first`.
    pub fn part(&self, first: isize, count: usize) -> Result<Self> {
        let start = self.start.offset(first.wrapping_mul(self.datatype.layout.extent()));
        Self::of(start, count, self.datatype.clone())
    }

    /// The bytes of its data.
    #[inline]
    pub fn len(&self) -> usize {
        self.count * self.datatype.layout.size
    }

    /// Where its data starts, if that is one run of bytes.
    #[inline]
    fn run(&self) -> Option<Address> {
        let layout = &self.datatype.layout;
        layout.is_contiguous(self.count).then(|| self.start.offset(layout.true_bounds.start))
    }

    /// # Safety
    ///
    /// `packed` has room for all the data.
    pub unsafe fn pack(&self, packed: Address) {
        // SAFETY: the promises of the caller and of the program.
        unsafe { pack(&self.datatype.layout, self.start, self.count, packed) };
    }

    /// Fills as much as the `len` bytes at `packed` reach.
    ///
    /// # Safety
    ///
    /// Those bytes are readable.
    pub unsafe fn unpack(&self, packed: Address, len: usize) {
        // SAFETY: the promises of the caller and of the program.
        unsafe { unpack(&self.datatype.layout, self.start, packed, len.min(self.len())) };
    }
}

/// # Safety
///
/// `start` has `count` readable items, and `packed` has room for their data.
pub unsafe fn pack(layout: &Layout, start: Address, count: usize, mut packed: Address) {
    layout.for_each_run(start, count, &mut |run, len| {
        // SAFETY: the caller's promise.
        unsafe { packed.as_ptr().copy_from(run.as_ptr(), len) };
        packed = packed.offset(len as isize);
    });
}

/// # Safety
///
/// `packed` has `len` readable bytes, and `start` has writable items for them.
pub unsafe fn unpack(layout: &Layout, start: Address, mut packed: Address, mut len: usize) {
    layout.for_each_run(start, len.div_ceil(layout.size.max(1)), &mut |run, run_len| {
        let run_len = run_len.min(len);
        // SAFETY: the caller's promise.
        unsafe { run.as_ptr().copy_from(packed.as_ptr(), run_len) };
        (packed, len) = (packed.offset(run_len as isize), len - run_len);
    });
}

/// Zeroed memory that is aligned for any datatype, and is reached only through its address.
pub struct Scratch {
    pub start: Address,
    layout: alloc::Layout,
}

impl Scratch {
    pub const ALIGNMENT: usize = 16;

    pub fn new(len: usize) -> Result<Self> {
        if let Ok(layout) = alloc::Layout::from_size_align(len.max(1), Self::ALIGNMENT) {
            // SAFETY: the size is not 0.
            let start = Address::of(unsafe { alloc::alloc_zeroed(layout) });
            if start != Address::NULL {
                return Ok(Self { start, layout });
            }
        }
        fail!(ERR_NO_MEM, "there is no memory for a copy of {len} bytes")
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it so.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) };
    }
}

/// The data of some buffers, one after another, as one run of bytes.
pub struct Bytes {
    start: Address,
    len: usize,
    copy: Option<Box<PackedCopy>>,
}

struct PackedCopy {
    memory: Scratch,
    /// Empty if the bytes belong to no buffer of the caller's.
    buffers: Vec<Buffer>,
}

impl PackedCopy {
    /// Each buffer, with its place and its offset in the run.
    fn parts(&self) -> impl Iterator<Item = (&Buffer, Address, usize)> {
        self.buffers.iter().scan(0, |next, buffer| {
            let offset = std::mem::replace(next, *next + buffer.len());
            Some((buffer, self.memory.start.offset(offset as isize), offset))
        })
    }

    fn load(&self) {
        // SAFETY: the copy has room for all the buffers.
        self.parts().for_each(|(buffer, place, _)| unsafe { buffer.pack(place) });
    }

    fn store(&self, len: usize) {
        for (buffer, place, offset) in self.parts() {
            // SAFETY: the copy has all the buffers' bytes.
            unsafe { buffer.unpack(place, len.saturating_sub(offset)) };
        }
    }
}

impl Bytes {
    pub const NONE: Self = Self { start: Address::NULL, len: 0, copy: None };

    /// The run starts at a multiple of `dtype`'s size.
    #[inline(always)]
    pub fn new(buffers: &[Buffer], dtype: DType) -> Result<Self> {
        let mut run = Self::NONE;
        for buffer in buffers.iter().filter(|buffer| buffer.len() > 0) {
            match buffer.run() {
                Some(start) if run.len == 0 && start.0 & (dtype.size() - 1) == 0 => {
                    run.start = start
                }
                Some(start) if run.len > 0 && start == run.end() => {}
                _ => return Self::copy_of(buffers),
            }
            run.len += buffer.len();
        }
        Ok(run)
    }

    /// Like [`new`](Self::new), for an input that must not share memory with `output`.
    #[inline(always)]
    pub fn apart_from(output: &Self, buffers: &[Buffer], dtype: DType) -> Result<Self> {
        let input = Self::new(buffers, dtype)?;
        if input.overlaps(output) { Self::copy_of(buffers) } else { Ok(input) }
    }

    /// Never the caller's own memory.
    #[cold]
    pub fn copy_of(buffers: &[Buffer]) -> Result<Self> {
        let len = buffers.iter().fold(0, |len: usize, buffer| len.saturating_add(buffer.len()));
        Self::allocate(len, buffers.into())
    }

    /// Bytes that are loaded from nowhere, and stored nowhere.
    pub fn scratch(len: usize) -> Result<Self> {
        Self::allocate(len, Vec::new())
    }

    fn allocate(len: usize, buffers: Vec<Buffer>) -> Result<Self> {
        let memory = Scratch::new(len)?;
        Ok(Self { start: memory.start, len, copy: Some(Box::new(PackedCopy { memory, buffers })) })
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn start(&self) -> Address {
        self.start
    }

    #[inline]
    fn end(&self) -> Address {
        self.start.offset(self.len as isize)
    }

    #[inline]
    pub fn overlaps(&self, other: &Self) -> bool {
        self.start < other.end() && other.start < self.end()
    }

    pub fn is_copy(&self) -> bool {
        self.copy.is_some()
    }

    /// Brings a copy up to date with the caller's buffers.
    #[inline(always)]
    pub fn load(&self) {
        if let Some(copy) = &self.copy {
            copy.load();
        }
    }

    /// Brings the caller's buffers up to date with the first `len` bytes of a copy.
    #[inline(always)]
    pub fn store(&self, len: usize) {
        if let Some(copy) = &self.copy {
            copy.store(len);
        }
    }

    /// Copies as much of `other` as fits.
    pub fn fill_from(&self, other: &Self) {
        // SAFETY: both have that many bytes.
        unsafe { self.start.as_ptr().copy_from(other.start.as_ptr(), self.len.min(other.len)) };
    }

    /// # Safety
    ///
    /// `self` outlives the call that gets the tensor.
    #[inline]
    pub unsafe fn tensor<'a>(&self, dtype: DType) -> Tensor<'a> {
        // SAFETY: the promises of the caller, and of the program not to touch a buffer in use.
        unsafe { Tensor::from_raw_parts(self.start.as_ptr(), self.count(dtype), dtype) }
    }

    /// # Safety
    ///
    /// `self` outlives the call that gets the tensor, which gets no other tensor of these bytes.
    #[inline]
    pub unsafe fn tensor_mut<'a>(&self, dtype: DType) -> TensorMut<'a> {
        // SAFETY: the promises of the caller, and of the program not to touch a buffer in use.
        unsafe { TensorMut::from_raw_parts(self.start.as_ptr(), self.count(dtype), dtype) }
    }

    #[inline]
    fn count(&self, dtype: DType) -> usize {
        self.len >> dtype.size().trailing_zeros()
    }
}
