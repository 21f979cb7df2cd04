//! The TCP link beside a queue pair. It connects the two queue pairs, and then only shows a death.
//!
//! Each end sends its [`QueueAddress`]. Once it has connected to the other's, it sends one more byte.
//! An end writes no data before it has that byte, since the peer's device would drop the packets.

use std::io;

use crate::link::Link;
use crate::sys::rdma::QueueAddress;
use crate::wire::{Malformed, Wire};

const READY: u8 = 1;

pub struct Witness {
    pub link: Box<dyn Link>,
    state: State,
    unsent: Vec<u8>,
    /// The part of the peer's next record that has come.
    partial: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    AwaitingAddress { len: usize },
    AwaitingReady,
    Ready,
}

impl Witness {
    pub fn new(link: Box<dyn Link>, own: &QueueAddress) -> Self {
        let unsent = own.encode();
        let state = State::AwaitingAddress { len: unsent.len() };
        Self { link, state, unsent, partial: Vec::new() }
    }

    /// Whether both queue pairs are connected, and the peer has been told so.
    #[inline]
    pub fn is_ready(&self) -> bool {
        self.state == State::Ready && self.unsent.is_empty()
    }

    /// Reads and writes what it can. Fails once the peer has hung up.
    pub fn poll(
        &mut self,
        connect: impl FnOnce(&QueueAddress) -> io::Result<()>,
    ) -> io::Result<()> {
        // Ours goes first, so that a peer on another fabric learns that too.
        self.send()?;
        if let State::AwaitingAddress { len } = self.state
            && self.link.gather(&mut self.partial, len)?
        {
            connect(&QueueAddress::decode(&std::mem::take(&mut self.partial))?)?;
            self.state = State::AwaitingReady;
            self.unsent.push(READY);
            self.send()?;
        }
        if self.state == State::AwaitingReady && self.link.gather(&mut self.partial, 1)? {
            self.state = State::Ready;
        }
        if self.state == State::Ready && (self.partial != [READY] || !self.link.peek(1)?.is_empty())
        {
            return Err(Malformed("it sent data over TCP in place of RDMA").into());
        }
        Ok(())
    }

    fn send(&mut self) -> io::Result<()> {
        while !self.unsent.is_empty() {
            match self.link.write(&self.unsent, &[])? {
                0 => break,
                len => drop(self.unsent.drain(..len)),
            }
        }
        Ok(())
    }

    /// False if `poll` has work.
    pub fn arm(&mut self) -> bool {
        self.link.arm(!self.unsent.is_empty())
    }
}
