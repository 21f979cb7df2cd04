//! Bytes to and from one peer.

use std::mem;

use super::{Communicator, DeviceTensor, Group};
use crate::Result;

/// A two-way byte channel to one rank. See [`Communicator::channel`].
///
/// Transfers start together at [`block`](Self::block), so both ends may send before they receive.
/// Each receive takes one send, of as many bytes, whatever the dtypes.
#[derive(Debug)]
#[must_use = "nothing is transferred until it blocks"]
pub struct Channel<'a> {
    communicator: Communicator,
    peer: usize,
    transfers: Group<'a>,
}

impl Communicator {
    /// A byte channel to rank `peer`, on this handle's stream and with its time limit.
    pub fn channel<'a>(&self, peer: usize) -> Channel<'a> {
        Channel { communicator: self.clone(), peer, transfers: Group::new() }
    }
}

impl<'a> Channel<'a> {
    /// Queues all of `data`'s bytes to be sent.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`](crate::Error::Refused) for a bad tensor, or a peer out of range.
    pub fn send_all(&mut self, data: impl Into<DeviceTensor<'a>>) -> Result<()> {
        self.transfers.send(&self.communicator, data, self.peer)
    }

    /// Queues all of `data`'s bytes to be received.
    ///
    /// # Errors
    ///
    /// As [`send_all`](Self::send_all).
    pub fn recv_all(&mut self, data: impl Into<DeviceTensor<'a>>) -> Result<()> {
        self.transfers.recv(&self.communicator, data, self.peer)
    }

    /// Makes the queued transfers, and waits until they have finished.
    ///
    /// # Errors
    ///
    /// Those of [any call](Communicator#errors).
    pub fn block(&mut self) -> Result<()> {
        mem::take(&mut self.transfers).enqueue()?;
        self.communicator.synchronize()
    }
}
