//! `MPI_Status`, which is an array of `int`s in both ABIs.

use std::ffi::c_int;

use allfold::Received;

use super::{Abi, Address};
use crate::constants::*;
use crate::error::{Result, fail};

/// A status without its error, which most functions must leave as it is.
#[derive(Debug, Clone, Copy)]
pub struct Status {
    pub source: c_int,
    pub tag: c_int,
    pub bytes: usize,
    pub is_cancelled: bool,
}

impl Status {
    pub const EMPTY: Self =
        Self { source: ANY_SOURCE, tag: ANY_TAG, bytes: 0, is_cancelled: false };
    /// That of a receive from `MPI_PROC_NULL`.
    pub const NO_PROC: Self = Self { source: PROC_NULL, ..Self::EMPTY };
}

impl From<Received> for Status {
    fn from(Received { source, tag, bytes, .. }: Received) -> Self {
        Self { source: source as c_int, tag: tag as c_int, bytes, is_cancelled: false }
    }
}

/// One status, or an array of them, in the caller's memory. The caller may have asked for none.
#[derive(Clone, Copy)]
pub struct Statuses {
    start: Option<Address>,
    abi: Abi,
}

impl Statuses {
    /// The most `int`s that a status has.
    pub const MAX_LEN: usize = 10;

    pub fn new(start: Address, abi: Abi) -> Self {
        Self { start: (start.0 > STATUS_IGNORE).then_some(start), abi }
    }

    /// A status has `len` fields. The first two hold the count and whether it was cancelled, and
    /// the source, the tag and the error start at `public`.
    fn len_and_public(self) -> (usize, usize) {
        match self.abi {
            Abi::Mpich => (5, 2),
            Abi::Trampoline => (Self::MAX_LEN, 6),
        }
    }

    pub fn at(self, index: usize) -> Self {
        let offset = index * self.len_and_public().0 * size_of::<c_int>();
        Self { start: self.start.map(|start| start.offset(offset as isize)), ..self }
    }

    fn set_fields<const N: usize>(self, first: usize, values: [c_int; N]) {
        if let Some(start) = self.start {
            // SAFETY: the caller's promise.
            unsafe { start.as_ptr().cast::<c_int>().add(first).cast::<[c_int; N]>().write(values) };
        }
    }

    fn fields<const N: usize>(self, first: usize) -> Result<[c_int; N]> {
        let Some(start) = self.start else { fail!(ERR_ARG, "it needs a status") };
        // SAFETY: the caller's promise.
        Ok(unsafe { start.as_ptr().cast::<c_int>().add(first).cast::<[c_int; N]>().read() })
    }

    #[inline]
    pub fn set(self, Status { source, tag, bytes, is_cancelled }: Status) {
        let high = ((bytes as u64 >> 32) as c_int) << 1 | c_int::from(is_cancelled);
        self.set_fields(0, [bytes as c_int, high]);
        self.set_fields(self.len_and_public().1, [source, tag]);
    }

    pub fn set_error(self, code: c_int) {
        self.set_fields(self.len_and_public().1 + 2, [code]);
    }

    pub fn get(self) -> Result<Status> {
        let [low, high] = self.fields(0)?;
        let [source, tag] = self.fields(self.len_and_public().1)?;
        let bytes = u64::from(high.cast_unsigned() >> 1) << 32 | u64::from(low.cast_unsigned());
        Ok(Status { source, tag, bytes: bytes as usize, is_cancelled: high & 1 == 1 })
    }

    pub fn error(self) -> Result<c_int> {
        self.fields(self.len_and_public().1 + 2).map(|[code]| code)
    }
}
