//! The connection to one peer: whether there is a link, and the frames that are part of the way
//! through it. It reports a broken link, and leaves it to the engine to declare the peer lost.

mod reader;
mod state;
#[cfg(test)]
mod tests;
mod writer;

use std::time::{Duration, Instant};

use self::reader::FrameReader;
pub(crate) use self::reader::{AT_ONCE, Express, Incoming, PayloadKind};
pub use self::state::Admission;
pub(crate) use self::state::Contact;
use self::state::DialState;
use self::writer::FrameWriter;
pub(crate) use self::writer::Written;
use crate::frame::{Envelope, Frame};
use crate::link::{Capabilities, Link, LinkKind, LinkReport, Striped};
use crate::payload::{Body, BodyOwner, Destination, Outbound};
use crate::wire::Malformed;
use crate::{Loss, Sink, UnboundBuffer};

/// A peer that provokes this many bytes of answers, and reads none of them, is broken. Answering a
/// million transfers takes 48 MiB.
const MAX_QUEUED: usize = 256 << 20;

#[derive(Default)]
pub(crate) struct Connection {
    state: DialState,
    link: Option<Box<dyn Link>>,
    kind: Option<LinkKind>,
    /// The report of a link that has been dropped.
    last_report: LinkReport,
    reader: FrameReader,
    writer: FrameWriter,
    /// What the link has taken has arrived.
    is_in_memory: bool,
    /// The link is always worth reading.
    is_polled: bool,
    /// A read may find something.
    readable: bool,
    /// The link has failed. That is reported once all that the peer sent has been read.
    broken: Option<Loss>,
    /// A frame that [must arrive](Frame::must_arrive) may still be on its way.
    owes_delivery: bool,
    said_goodbye: bool,
    /// Bytes of messages, puts and replies.
    sent: u64,
}

/// Dialling and answering.
impl Connection {
    pub fn state(&self) -> &DialState {
        &self.state
    }

    pub fn state_mut(&mut self) -> &mut DialState {
        &mut self.state
    }

    #[inline]
    pub fn loss(&self) -> Option<&Loss> {
        self.state.loss()
    }

    /// A dial gave up. If that leaves the connection idle, its queued frames are dropped.
    pub fn handle_dial_failure(&mut self, loss: Loss) {
        self.state.handle_dial_failure(loss);
        if self.state.is_idle() {
            self.writer = FrameWriter::default();
        }
    }

    /// Takes a link. False if there is one already, or the peer is lost and was not dialled again.
    pub fn attach(&mut self, link: Box<dyn Link>) -> bool {
        if !self.state.handle_linked() {
            return false;
        }
        let capabilities = link.capabilities();
        (self.kind, self.is_in_memory) = (Some(capabilities.kind), capabilities.is_in_memory);
        self.is_polled = capabilities.is_polled;
        self.link = Some(if capabilities.stripes { Box::new(Striped::new(link)) } else { link });
        self.readable = true;
        true
    }

    /// Takes one more stream.
    pub fn attach_stream(&mut self, stream: Box<dyn Link>) {
        if let Some(link) = &mut self.link {
            link.add_stream(stream);
        }
    }

    /// Drops the link, and every frame that is not yet written.
    pub fn close(&mut self, loss: Loss) {
        self.state.handle_lost(loss);
        self.last_report = self.report();
        (self.link, self.reader, self.writer) = Default::default();
        (self.broken, self.owes_delivery) = (None, false);
    }

    pub fn kind(&self) -> Option<LinkKind> {
        self.kind
    }

    pub fn report(&self) -> LinkReport {
        self.link.as_ref().map_or_else(|| self.last_report.clone(), |link| link.report())
    }

    pub fn round_trip(&self) -> Duration {
        self.link.as_ref().map_or(Duration::ZERO, |link| link.round_trip())
    }

    /// Says why a failed dial is final, or else when it will be.
    pub fn handle_time(&mut self, now: Instant) -> Result<Option<Instant>, Loss> {
        if self.writer.queued() > MAX_QUEUED {
            return Err(Malformed("it does not read our answers").into());
        }
        self.state.handle_time(now)
    }

    /// Finds out whether the peer's host has vanished.
    pub fn check_health(&mut self) {
        if let Some(Err(error)) = self.link.as_mut().map(|link| link.check_host()) {
            self.handle_error(error.into());
        }
    }

    fn handle_error(&mut self, loss: Loss) {
        self.broken.get_or_insert(loss);
        self.readable = true;
    }

    pub fn handle_readable(&mut self) {
        if let Some(link) = &mut self.link {
            self.readable = true;
            link.handle_readable();
        }
    }

    /// Has the link wake the poller when it has news. False if it has some already.
    pub fn arm(&mut self) -> bool {
        let is_armed = self.link.as_mut().is_none_or(|link| link.arm(self.writer.is_busy()));
        self.readable |= !is_armed;
        is_armed
    }
}

/// Reading.
impl Connection {
    pub fn may_be_readable(&self) -> bool {
        self.readable || self.is_polled
    }

    /// The next thing that the peer has sent.
    #[inline]
    pub fn read(&mut self) -> Result<Incoming, Loss> {
        let Some(link) = &mut self.link else { return Ok(Incoming::Nothing) };
        self.readable = true;
        self.reader.read(link.as_mut())
    }

    /// Leaves an eager message, whose header has been read, in the link. `read` gives it again.
    pub fn defer(&mut self, envelope: Envelope, len: usize, zero_copy: bool) {
        self.reader.defer(envelope, len, zero_copy);
    }

    pub fn expect_payload(&mut self, kind: PayloadKind, len: usize) {
        self.reader.expect_payload(kind, len);
    }

    /// Reads some of the expected payload. Says how much, and whether that was the last of it.
    pub fn read_payload(&mut self, into: Destination<'_>) -> Result<(usize, bool), Loss> {
        let Some(link) = &mut self.link else { return Ok((0, false)) };
        Ok(self.reader.read_payload(link.as_mut(), into)?)
    }

    /// Reads a payload of `len` bytes, if it is short and all there.
    #[inline]
    pub fn read_at_once(&mut self, sink: Sink, len: usize) -> Result<bool, Loss> {
        let Some(link) = &mut self.link else { return Ok(false) };
        Ok(reader::read_at_once(link.as_mut(), &sink, len)?)
    }

    /// Looks up to `polls` times for an eager message that fills `sink`, as the very next frame.
    #[inline(always)]
    pub fn read_express(&mut self, envelope: &Envelope, sink: &Sink, polls: u32) -> Express {
        let Some(link) = self.link.as_mut().filter(|_| self.writer.queued() == 0) else {
            return Express::NotFound;
        };
        self.readable = true;
        self.reader.read_express(link.as_mut(), envelope, sink, polls, &mut self.broken)
    }

    /// A read has found nothing. Fails if the link is broken, since nothing more will come.
    #[inline]
    pub fn handle_drained(&mut self) -> Result<(), Loss> {
        self.readable = false;
        if self.broken.is_some() { Err(Loss::Closed) } else { Ok(()) }
    }

    /// The cause of a failed read. A failed write takes the socket's error, and leaves the read a
    /// plain end of file.
    pub fn cause_of(&mut self, loss: Loss) -> Loss {
        self.broken.take().filter(|_| loss == Loss::Closed).unwrap_or(loss)
    }
}

/// Writing.
impl Connection {
    /// Whether frames can still be sent.
    pub fn is_open(&self) -> bool {
        self.loss().is_none() && !self.said_goodbye
    }

    /// Queues a frame and a copy of its body, to go out ahead of the next message.
    pub fn queue(&mut self, frame: Frame, credit: u16, body: Body) {
        if self.is_open() {
            self.count(frame, body.len());
            self.said_goodbye = frame == Frame::Goodbye;
            self.writer.queue(frame, credit, body);
        }
    }

    /// Whether a small put or reply may be queued, which costs less than loading it.
    pub fn has_room_in_queue(&self) -> bool {
        self.writer.has_room_in_queue()
    }

    /// Whether a queued frame must be written before the lock is released.
    #[inline]
    pub fn has_urgent_frames(&self) -> bool {
        self.writer.has_urgent_frames()
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        self.writer.is_busy() || self.writer.queued() > 0
    }

    /// What the link can do, if there is one.
    #[inline]
    pub fn capabilities(&self) -> Option<Capabilities> {
        self.link.as_ref().map(|link| link.capabilities())
    }

    /// Whether the link has taken the whole batch, and has yet to say that it has left.
    pub fn is_flushing(&self) -> bool {
        self.writer.is_flushing()
    }

    /// Starts the next batch of frames with the queued ones. False if the last batch is unwritten.
    pub fn begin_batch(&mut self) -> bool {
        self.link.is_some() && self.writer.begin_batch()
    }

    pub fn has_room_in_batch(&self) -> bool {
        self.writer.has_room_in_batch()
    }

    pub fn load(&mut self, outbound: Outbound, credit: u16) {
        self.count(outbound.frame, outbound.body.len());
        self.writer.load(outbound, credit);
    }

    /// Writes as much of the batch as the link takes.
    pub fn write(&mut self) -> Written {
        let Some(link) = self.link.as_mut().filter(|_| self.broken.is_none()) else {
            return Written::Nothing;
        };
        self.writer.write(link.as_mut()).unwrap_or_else(|error| {
            self.handle_error(error.into());
            Written::Part
        })
    }

    /// Writes one frame, with no output ahead of it. If the link does not take it all, the rest
    /// becomes the batch. True if it is written.
    #[inline(always)]
    pub fn write_now(
        &mut self,
        frame: Frame,
        credit: u16,
        body: UnboundBuffer,
        owner: BodyOwner,
    ) -> bool {
        self.count(frame, body.len());
        let Some(link) = &mut self.link else { return false };
        self.writer.write_now(link.as_mut(), &frame.encode(credit), body, owner)
    }

    /// Ends the peer's access to the batch's body. True if it has read the whole batch.
    pub fn take_back(&mut self) -> bool {
        self.link.as_mut().is_some_and(|link| self.writer.take_back(link.as_mut()))
    }

    /// Finishes a half-written frame from a copy, if its body is `owner`'s.
    pub fn release_body(&mut self, owner: BodyOwner) {
        if let Some(link) = &mut self.link {
            self.writer.release_body(link.as_mut(), owner);
        }
    }

    #[inline(always)]
    fn count(&mut self, frame: Frame, len: usize) {
        self.owes_delivery |= frame.must_arrive();
        self.sent += if matches!(frame, Frame::Control { .. }) { 0 } else { len as u64 };
    }

    pub fn sent(&self) -> u64 {
        self.sent
    }

    /// Whether closing the socket now could destroy a frame that must arrive.
    pub fn owes_delivery(&self) -> bool {
        self.owes_delivery && self.link.is_some() && !self.is_in_memory
    }

    /// Whether dropping the link, or exiting, would destroy frames that have been written.
    pub fn is_draining(&mut self) -> bool {
        self.link.as_mut().is_some_and(|link| link.is_draining())
    }

    /// Closing need not wait for the peer to have what was sent so far.
    pub fn waive_delivery(&mut self) {
        self.owes_delivery = false;
    }
}
