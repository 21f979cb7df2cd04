//! The out-of-band TCP link beside a queue pair. It carries a few records, and its end shows the
//! peer's death.

use std::io;

use crate::link::Link;
use crate::sys::rdma::QueueAddress;
use crate::wire;
use crate::wire::Wire;

/// Each record follows its length, as a little-endian `u16`.
const PREFIX: usize = 2;

#[derive(Debug, PartialEq, Eq)]
pub enum Record {
    /// Each end's first.
    Address { address: QueueAddress },
    /// The sender has connected its queue pair, so its device no longer drops packets.
    Ready,
    /// The sender's queue pair has failed.
    Failed { why: String },
}

wire!(enum Record { 0 => Address { address }, 1 => Ready {}, 2 => Failed { why } });

pub struct OutOfBand {
    pub link: Box<dyn Link>,
    unsent: Vec<u8>,
    /// The part of the peer's next record that has come.
    partial: Vec<u8>,
}

impl OutOfBand {
    pub fn new(link: Box<dyn Link>) -> Self {
        Self { link, unsent: Vec::new(), partial: Vec::new() }
    }

    pub fn send(&mut self, record: &Record) -> io::Result<()> {
        let bytes = record.encode();
        self.unsent.extend(u16::try_from(bytes.len()).map_err(io::Error::other)?.to_le_bytes());
        self.unsent.extend(bytes);
        self.flush()
    }

    pub fn flush(&mut self) -> io::Result<()> {
        while !self.unsent.is_empty() {
            match self.link.write(&self.unsent, &[])? {
                0 => break,
                len => drop(self.unsent.drain(..len)),
            }
        }
        Ok(())
    }

    /// The peer's next record, if all of it has come. Fails once the peer has hung up.
    pub fn receive(&mut self) -> io::Result<Option<Record>> {
        if !self.link.gather(&mut self.partial, PREFIX)? {
            return Ok(None);
        }
        let len = usize::from(u16::from_le_bytes([self.partial[0], self.partial[1]]));
        if !self.link.gather(&mut self.partial, PREFIX + len)? {
            return Ok(None);
        }
        Ok(Some(Record::decode(&std::mem::take(&mut self.partial)[PREFIX..])?))
    }

    /// False if `flush` or `receive` has work.
    pub fn arm(&mut self) -> bool {
        self.link.arm(!self.unsent.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::assert_golden;

    #[test]
    fn the_records_have_their_golden_bytes() {
        assert_golden::<Record>(
            "00 02 03000000000000000000000000000000 0400 05 01 06000000 07000000 0800000000000000 09000000",
            "Address { address: QueueAddress { fabric: RoceV2Ipv4, gid: 3, lid: 4, mtu: 5, \
             is_global: 1, number: 6, first_packet: 7, ring: 8, key: 9 } }",
        );
        assert_golden::<Record>("01", "Ready");
        assert_golden::<Record>("02 02000000 6e6f", r#"Failed { why: "no" }"#);
    }
}
