//! The link over shared memory. Its socket stays, to wake the peer and to show its death.

mod copy;
mod memory;
mod offer;
mod ring;
mod rings;
mod stores;
#[cfg(test)]
mod tests;

use std::io::{self, ErrorKind};
use std::time::Instant;

pub use self::copy::fetch;
use self::offer::{Answer, Open};
use self::ring::{Reader, Writer};
pub use self::rings::{Rings, RingsHandle};
pub use self::stores::Stores;
use super::copy_trial::CopyTrial;
use super::socket::Socket;
use super::{Capabilities, Link, LinkKind, LinkReport, ZeroCopy};
use crate::sys;

/// Below this size, one copy cannot pay for its system call and its round trip.
const SINGLE_COPY_FROM: usize = 32 << 10;

pub struct ShmLink {
    rings: Rings,
    writer: Writer,
    reader: Reader,
    socket: Socket,
    /// The socket has ended: the peer will neither write nor read again.
    hung_up: bool,
    /// `peek` has failed, so nobody waits for bytes any more.
    drained: bool,
    setting: ZeroCopy,
    trial: CopyTrial,
    body: BodyState,
    /// Why this end cannot read the peer's memory.
    refusal: Option<io::Error>,
}

/// How far `write_single_copy` is with a body.
#[derive(Clone, Copy, PartialEq, Eq)]
enum BodyState {
    None,
    Offered {
        len: usize,
    },
    /// The rest goes through the ring.
    Copying,
}

impl ShmLink {
    pub fn new(socket: Socket, rings: Rings, setting: ZeroCopy) -> Self {
        rings.outgoing().1.introduce_writer();
        rings.incoming().1.set_welcome(sys::READS_OTHER_PROCESSES && setting != ZeroCopy::Off);
        Self {
            rings,
            writer: Writer::default(),
            reader: Reader::default(),
            socket,
            hung_up: false,
            drained: false,
            setting,
            trial: CopyTrial::default(),
            body: BodyState::None,
            refusal: None,
        }
    }

    fn may_offer(&self) -> bool {
        self.setting != ZeroCopy::Off && self.rings.outgoing().1.is_welcome()
    }

    fn prefers_single_copy(&self) -> bool {
        self.setting == ZeroCopy::On || self.trial.prefers_zero_copy()
    }

    /// The peer's offer, if that is the next thing in the stream.
    #[inline]
    fn next_offer(&self) -> Option<Open> {
        let (ring, offer) = self.rings.incoming();
        offer.open().filter(|_| !self.reader.has_bytes(ring))
    }

    /// Copies an offered body to `into`, or with none declines it. Zero if it is not copied.
    #[cold]
    fn answer_offer(&mut self, open: Open, into: &mut [u8]) -> usize {
        let (ring, offer) = self.rings.incoming();
        let len = offer.take(open, into).unwrap_or_else(|error| {
            offer.set_welcome(false);
            self.refusal = Some(error);
            0
        });
        ring.notify_writer(|| ring_doorbell(&self.socket));
        len
    }
}

#[cold]
fn ring_doorbell(socket: &Socket) {
    // A full socket has rung already, and a broken one signals that by itself.
    let _ = socket.send(&[0]);
}

impl Link for ShmLink {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            single_copy_from: if self.may_offer() { SINGLE_COPY_FROM } else { usize::MAX },
            is_zero_copy_forced: self.setting == ZeroCopy::On,
            ..Capabilities::in_memory(LinkKind::SharedMemory)
        }
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> io::Result<usize> {
        if self.hung_up {
            return Err(ErrorKind::BrokenPipe.into());
        }
        Ok(self.writer.write(self.rings.outgoing().0, head, body, || ring_doorbell(&self.socket)))
    }

    fn write_single_copy(&mut self, head: &[u8], body: &[u8]) -> io::Result<usize> {
        if let BodyState::Offered { len } = self.body {
            match self.rings.outgoing().1.answer() {
                Some(Answer::Taken) => {
                    self.body = BodyState::None;
                    self.trial.count(len, Instant::now);
                    return Ok(len);
                }
                Some(Answer::Declined) => self.body = BodyState::Copying,
                None => return self.write(&[], &[]),
            }
        }
        if self.body == BodyState::Copying || !self.prefers_single_copy() {
            self.body = BodyState::Copying;
            let taken = self.write(head, body)?;
            self.trial.count(taken, Instant::now);
            if taken == head.len() + body.len() {
                self.body = BodyState::None;
            }
            return Ok(taken);
        }
        let taken = self.write(head, &[])?;
        if taken == head.len() {
            let (ring, offer) = self.rings.outgoing();
            offer.make(body);
            ring.notify_reader(|| ring_doorbell(&self.socket));
            self.body = BodyState::Offered { len: body.len() };
        }
        Ok(taken)
    }

    fn take_back(&mut self) -> usize {
        match std::mem::replace(&mut self.body, BodyState::None) {
            BodyState::Offered { len }
                if self.rings.outgoing().1.withdraw() == Some(Answer::Taken) =>
            {
                len
            }
            _ => 0,
        }
    }

    fn peek(&mut self, _wanted: usize) -> io::Result<&[u8]> {
        if let Some(open) = self.next_offer() {
            self.answer_offer(open, &mut []);
        }
        match self.reader.peek(self.rings.incoming().0) {
            Ok([]) if self.hung_up => Err(ErrorKind::UnexpectedEof.into()),
            result => result,
        }
        .inspect_err(|_| self.drained = true)
    }

    fn consume(&mut self, len: usize) {
        self.reader.consume(self.rings.incoming().0, len, || ring_doorbell(&self.socket));
    }

    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if let Some(open) = self.next_offer() {
            return Ok(self.answer_offer(open, into));
        } else if !self.hung_up && !self.reader.has_bytes(self.rings.incoming().0) {
            // `peek` would decline an offer that came just now.
            return Ok(0);
        }
        let bytes = self.peek(into.len())?;
        let len = bytes.len().min(into.len());
        copy::fetch(&mut into[..len], &bytes[..len]);
        self.consume(len);
        Ok(len)
    }

    fn source(&mut self) -> Option<&mut dyn mio::event::Source> {
        Some(&mut self.socket)
    }

    fn handle_readable(&mut self) {
        while !self.hung_up {
            match self.socket.receive(&mut [0; 64]) {
                Ok(0) => break,
                result => self.hung_up = result.is_err(),
            }
        }
    }

    /// Nothing else reads the socket unasked, and the poller may have lost the event of its end.
    fn check_host(&mut self) -> io::Result<()> {
        self.handle_readable();
        Ok(())
    }

    fn arm(&mut self, writing: bool) -> bool {
        let ((incoming, theirs), (outgoing, ours)) = (self.rings.incoming(), self.rings.outgoing());
        let no_bytes = self.drained
            || !self.hung_up
                && incoming
                    .arm_reader(|| self.reader.has_bytes(incoming) || theirs.open().is_some());
        let can_write = || match self.body {
            BodyState::Offered { .. } => ours.answer().is_some(),
            _ => self.writer.has_room(outgoing),
        };
        no_bytes
            && (!writing || !self.hung_up && outgoing.arm_writer(can_write))
            && self.socket.arm()
    }

    fn report(&self) -> LinkReport {
        let copying = match (&self.refusal, self.setting, self.trial.ratio()) {
            (_, ZeroCopy::Off, _) => "copies each message twice, as set".into(),
            (Some(error), ..) => {
                format!(
                    "copies each message twice, since reading the peer's memory failed: {error}"
                )
            }
            _ if !self.may_offer() => {
                "copies each message twice, since the peer does not read our memory".into()
            }
            (_, ZeroCopy::On, _) => "copies large messages once, as set".into(),
            (.., None) => {
                "copies each message twice, until it has timed one copy of large ones".into()
            }
            (.., Some(ratio)) => {
                let choice = if self.prefers_single_copy() { "once" } else { "twice" };
                format!(
                    "copies large messages {choice}, since one copy took {ratio:.2} of the time of two"
                )
            }
        };
        LinkReport { copying, ..LinkReport::default() }
    }
}

impl Drop for ShmLink {
    fn drop(&mut self) {
        self.take_back();
    }
}
