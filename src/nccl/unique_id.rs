//! What ranks must share to find each other through NCCL.

use std::fmt;

use sha2::{Digest, Sha256};

use super::Gpu;
use super::ffi::call;
use super::ffi::nccl::RawUniqueId;
use crate::{Operation, Result};

/// NCCL's `ncclUniqueId`: where the ranks of one new communicator meet.
///
/// One process makes it, and gives its bytes to the others. It serves one communicator.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct UniqueId([u8; Self::BYTES]);

impl UniqueId {
    /// Its length.
    pub const BYTES: usize = 128;

    /// A new id. This process must live until the communicator has been made.
    ///
    /// # Errors
    ///
    /// [`Error::Gpu`](crate::Error::Gpu) if NCCL finds no interface to listen on.
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let mut id = RawUniqueId([0; Self::BYTES]);
        // SAFETY: it only writes to `id`.
        unsafe { call!(gpu.nccl(), Operation::named("UniqueId::new"), ncclGetUniqueId(&mut id)) }?;
        Ok(Self(id.0))
    }

    /// The id that has these bytes, which may come from any user of NCCL.
    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        Self(bytes)
    }

    /// Its bytes.
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        self.0
    }

    /// A name that is safe to log: the bytes themselves let anyone join.
    pub(super) fn digest(&self) -> u64 {
        u64::from_le_bytes(Sha256::digest(self.0).as_chunks().0[0])
    }
}

impl fmt::Debug for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "UniqueId({:016x})", self.digest())
    }
}
