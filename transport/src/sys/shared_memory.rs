//! Memory that processes of one host and one user share.

use std::io;
use std::ops::Range;
use std::ptr::NonNull;

use super::os::{Mapping, Opening};
use crate::wire;

/// The bytes that this process allocates, if the creator does not allocate them all.
pub type Part = Option<Range<usize>>;

/// How to find a memory. Each system uses the fields that it needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub name: u64,
    pub pid: u32,
    pub descriptor: u32,
}

wire!(struct Place { name, pid, descriptor });

impl Place {
    /// At most 24 bytes: macOS takes 31.
    pub fn label(&self) -> String {
        format!("allfold-{:016x}", self.name)
    }
}

/// What another process needs to open a memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ShmHandle {
    place: Place,
    nonce: u128,
}

wire!(struct ShmHandle { place, nonce });

/// Keeps a memory open to others. Drop it once they have answered.
#[derive(Debug)]
pub struct Invitation {
    handle: ShmHandle,
    _opening: Opening,
}

impl Invitation {
    /// What to send them.
    pub fn handle(&self) -> ShmHandle {
        self.handle
    }
}

/// Shared memory that starts zeroed and page-aligned, and leaves no file behind.
///
/// A forked child must not touch it, but may drop it.
#[derive(Debug)]
pub struct SharedMemory(Mapping);

// SAFETY: a mapping belongs to the process, and a memory only hands out its address.
unsafe impl Send for SharedMemory {}
// SAFETY: as above.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    /// Allocates `len` bytes.
    pub fn create(len: usize) -> io::Result<(Self, Invitation)> {
        Self::create_with(len, None)
    }

    /// Makes a memory of `len` bytes, and allocates only `own`. No other byte may be touched
    /// until some process has allocated it with [`open_part`](Self::open_part).
    pub(crate) fn create_part(len: usize, own: Range<usize>) -> io::Result<(Self, Invitation)> {
        Self::create_with(len, Some(own))
    }

    fn create_with(len: usize, part: Part) -> io::Result<(Self, Invitation)> {
        let mut place =
            Place { name: super::random() as u64, pid: std::process::id(), descriptor: 0 };
        let (mapping, opening) = Mapping::create(&mut place, with_nonce(len)?, part)?;
        let nonce = super::random();
        // SAFETY: the nonce's bytes end the mapping, which nobody else has yet.
        unsafe { mapping.start().add(len).cast().write_unaligned(nonce.to_le_bytes()) };
        Ok((Self(mapping), Invitation { handle: ShmHandle { place, nonce }, _opening: opening }))
    }

    /// Maps another process's memory of `len` bytes. Success proves that the two share a host.
    pub fn open(handle: &ShmHandle, len: usize) -> io::Result<Self> {
        Self::open_with(handle, len, None)
    }

    /// Like [`open`](Self::open), and allocates `own` in this process's NUMA node.
    pub(crate) fn open_part(handle: &ShmHandle, len: usize, own: Range<usize>) -> io::Result<Self> {
        Self::open_with(handle, len, Some(own))
    }

    fn open_with(handle: &ShmHandle, len: usize, part: Part) -> io::Result<Self> {
        let mapping = Mapping::open(&handle.place, with_nonce(len)?, part)?;
        // SAFETY: the nonce's bytes end the mapping, and were written before the handle was.
        let nonce = unsafe { mapping.start().add(len).cast().read_unaligned() };
        if u128::from_le_bytes(nonce) != handle.nonce {
            return Err(not_offered());
        }
        Ok(Self(mapping))
    }

    /// The first byte.
    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.0.start()
    }
}

fn with_nonce(len: usize) -> io::Result<usize> {
    len.checked_add(size_of::<u128>()).ok_or_else(|| io::ErrorKind::OutOfMemory.into())
}

pub(super) fn not_offered() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "what is there is not the memory that was offered")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_mappings_share_their_bytes() {
        let (first, invitation) = SharedMemory::create(5000).unwrap();
        let second = SharedMemory::open(&invitation.handle(), 5000).unwrap();
        drop(invitation);
        // SAFETY: both hold 5,000 bytes.
        unsafe {
            assert_eq!(second.start().add(4999).read_volatile(), 0);
            first.start().add(4999).write_volatile(7);
            assert_eq!(second.start().add(4999).read_volatile(), 7);
        }
    }

    #[test]
    fn only_the_offered_memory_opens() {
        let spoilers: [fn(&mut ShmHandle, &mut usize); 3] = [
            |handle, _| handle.nonce ^= 1,
            |handle, _| handle.place.name ^= 1,
            |_, len| *len <<= 8,
        ];
        for spoil in spoilers {
            let (_memory, invitation) = SharedMemory::create(4096).unwrap();
            let (mut handle, mut len) = (invitation.handle(), 4096);
            spoil(&mut handle, &mut len);
            SharedMemory::open(&handle, len).unwrap_err();
        }
    }

    #[test]
    fn nothing_is_left_to_open() {
        let handle = SharedMemory::create(4096).unwrap().1.handle();
        SharedMemory::open(&handle, 4096).unwrap_err();
    }
}
