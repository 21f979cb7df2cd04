//! Memory that processes of one host and one user share.

use std::io;
use std::ptr::NonNull;

use super::os::{Mapping, Opening};
use crate::wire;

/// How to find a segment. Each system uses the fields that it needs.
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

/// What another process needs to open a segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ticket {
    place: Place,
    nonce: u128,
}

wire!(struct Ticket { place, nonce });

/// Keeps a segment open to others. Drop it once they have answered.
#[derive(Debug)]
pub struct Invitation {
    ticket: Ticket,
    _opening: Opening,
}

impl Invitation {
    /// What to send them.
    pub fn ticket(&self) -> Ticket {
        self.ticket
    }
}

/// Shared memory that starts zeroed and page-aligned, and leaves no file behind.
///
/// A forked child must not touch it, but may drop it.
#[derive(Debug)]
pub struct Segment(Mapping);

// SAFETY: a mapping belongs to the process, and a segment only hands out its address.
unsafe impl Send for Segment {}
// SAFETY: as above.
unsafe impl Sync for Segment {}

impl Segment {
    /// Allocates `len` bytes.
    pub fn create(len: usize) -> io::Result<(Self, Invitation)> {
        let mut place =
            Place { name: super::random() as u64, pid: std::process::id(), descriptor: 0 };
        let (mapping, opening) = Mapping::create(&mut place, with_nonce(len)?)?;
        let nonce = super::random();
        // SAFETY: the nonce's bytes end the mapping, which nobody else has yet.
        unsafe { mapping.start().add(len).cast().write_unaligned(nonce.to_le_bytes()) };
        Ok((Self(mapping), Invitation { ticket: Ticket { place, nonce }, _opening: opening }))
    }

    /// Maps another process's segment of `len` bytes. Success proves that the two share a host.
    pub fn open(ticket: &Ticket, len: usize) -> io::Result<Self> {
        let mapping = Mapping::open(&ticket.place, with_nonce(len)?)?;
        // SAFETY: the nonce's bytes end the mapping, and were written before the ticket was.
        let nonce = unsafe { mapping.start().add(len).cast().read_unaligned() };
        if u128::from_le_bytes(nonce) != ticket.nonce {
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
    io::Error::new(io::ErrorKind::InvalidData, "what is there is not the segment that was offered")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_mappings_share_their_bytes() {
        let (first, invitation) = Segment::create(5000).unwrap();
        let second = Segment::open(&invitation.ticket(), 5000).unwrap();
        drop(invitation);
        // SAFETY: both hold 5,000 bytes.
        unsafe {
            assert_eq!(second.start().add(4999).read_volatile(), 0);
            first.start().add(4999).write_volatile(7);
            assert_eq!(second.start().add(4999).read_volatile(), 7);
        }
    }

    #[test]
    fn only_the_offered_segment_opens() {
        let spoilers: [fn(&mut Ticket, &mut usize); 3] = [
            |ticket, _| ticket.nonce ^= 1,
            |ticket, _| ticket.place.name ^= 1,
            |_, len| *len <<= 8,
        ];
        for spoil in spoilers {
            let (_segment, invitation) = Segment::create(4096).unwrap();
            let (mut ticket, mut len) = (invitation.ticket(), 4096);
            spoil(&mut ticket, &mut len);
            Segment::open(&ticket, len).unwrap_err();
        }
    }

    #[test]
    fn nothing_is_left_to_open() {
        let ticket = Segment::create(4096).unwrap().1.ticket();
        Segment::open(&ticket, 4096).unwrap_err();
    }
}
