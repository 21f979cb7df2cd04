//! The link over RDMA. Each end copies its bytes to a registered ring, and its device writes them to
//! the same place in a ring of the peer's, which reads them where they lie.

mod ring;
mod witness;

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::time::Duration;

use mio::event::Source;
use mio::{Interest, Registry, Token};

pub use self::ring::{DEPTH, RING_LEN};
use self::ring::{Reader, Writer};
use self::witness::Witness;
use super::{Capabilities, Link, LinkKind, LinkReport};
use crate::RawBytes;
use crate::sys::rdma::{Completion, QueueAddress, QueuePair};

/// This end of a link that is not yet connected.
pub struct RdmaEnd {
    pub queue_pair: Box<dyn QueuePair>,
    /// Its device, port and GID, for people to read.
    pub route: String,
    /// How long a write may have no answer.
    pub patience: Duration,
}

impl RdmaEnd {
    fn connect(&mut self, peer: &QueueAddress) -> io::Result<()> {
        let connected = match peer.fabric == self.queue_pair.address().fabric {
            true => self.queue_pair.connect(peer, self.patience),
            false => Err(io::Error::other(format!("the other end is on {}", peer.fabric))),
        };
        connected.map_err(|error| self.explain(&error))
    }

    #[cold]
    fn explain(&self, error: &io::Error) -> io::Error {
        io::Error::other(format!(
            "RDMA through {} failed: {error}. Check that the two ports reach each other, or choose \
             others with ALLFOLD_RDMA_DEVICE",
            self.route
        ))
    }
}

pub struct RdmaLink {
    /// Dropped first, so that nothing more arrives at a peer that has seen the witness end.
    end: RdmaEnd,
    witness: Witness,
    writer: Writer,
    reader: Reader,
    /// Writes that have no completion yet.
    unfinished: usize,
    /// The first error. Every write reports it, and a read once all that arrived has been read.
    failure: Option<(ErrorKind, String)>,
}

impl RdmaLink {
    /// `witness` is a link to the same peer, whose other end is wrapped too.
    pub fn new(end: RdmaEnd, witness: Box<dyn Link>) -> Self {
        let witness = Witness::new(witness, &end.queue_pair.address());
        let (writer, reader) = (Writer::new(), Reader::new());
        let mut link = Self { end, witness, writer, reader, unfinished: 0, failure: None };
        link.poll_witness();
        link
    }

    #[cold]
    fn fail(&mut self, error: &io::Error) {
        self.failure.get_or_insert_with(|| (error.kind(), error.to_string()));
    }

    /// A peer's death can also break the queue pair, and is then the cause to report.
    #[cold]
    fn handle_device_error(&mut self, error: &io::Error) {
        self.poll_witness();
        self.fail(&self.end.explain(error));
    }

    #[inline]
    fn check(&self) -> io::Result<()> {
        self.failure.as_ref().map_or(Ok(()), |(kind, why)| Err(io::Error::new(*kind, why.clone())))
    }

    #[cold]
    fn poll_witness(&mut self) {
        if self.failure.is_none()
            && let Err(error) = self.witness.poll(|peer| self.end.connect(peer))
        {
            self.fail(&error);
        }
    }

    /// Takes every completion. It looks at the witness first, so that its end follows all arrivals.
    #[inline]
    fn poll(&mut self) {
        if !self.witness.is_ready() {
            self.poll_witness();
        }
        loop {
            match self.end.queue_pair.poll() {
                Ok(None) => return self.return_credit(),
                Ok(Some(Completion::Written)) => self.unfinished -= 1,
                Ok(Some(Completion::Arrived { len, immediate })) => {
                    let credited = self.writer.handle_credit(immediate);
                    if let Err(why) = credited.and_then(|()| self.reader.handle_arrival(len)) {
                        return self.fail(&why.into());
                    }
                }
                Err(error) => return self.handle_device_error(&error),
            }
        }
    }

    #[inline]
    fn may_post(&self) -> bool {
        self.unfinished < DEPTH && self.witness.is_ready() && self.failure.is_none()
    }

    #[inline]
    fn room(&self) -> Option<Range<usize>> {
        self.writer.room().filter(|_| self.may_post())
    }

    /// Every write also returns the credit that is owed.
    #[inline]
    fn post(&mut self, range: Range<usize>) {
        match self.end.queue_pair.write(range, self.reader.take_credit()) {
            Ok(()) => self.unfinished += 1,
            Err(error) => self.handle_device_error(&error),
        }
    }

    #[inline]
    fn return_credit(&mut self) {
        if self.reader.is_credit_due() && self.may_post() {
            self.post(0..0);
        }
    }

    fn each_source(
        &mut self,
        mut act: impl FnMut(&mut dyn Source) -> io::Result<()>,
    ) -> io::Result<()> {
        act(self.end.queue_pair.as_mut())?;
        self.witness.link.source().map_or(Ok(()), act)
    }
}

impl Link for RdmaLink {
    fn capabilities(&self) -> Capabilities {
        Capabilities { is_polled: true, stripes: false, ..Capabilities::socket(LinkKind::Rdma) }
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> io::Result<usize> {
        // SAFETY: the slice outlives the call, and is only read.
        self.write_raw(head, unsafe { RawBytes::new(body.as_ptr().cast_mut(), body.len()) })
    }

    fn write_raw(&mut self, head: &[u8], body: RawBytes) -> io::Result<usize> {
        if self.room().is_none() {
            self.poll();
        }
        let Some(room) = self.room().filter(|_| head.len() + body.len() > 0) else {
            return self.check().map(|()| 0);
        };
        let head = &head[..head.len().min(room.len())];
        let body = body.prefix(room.len() - head.len());
        let len = head.len() + body.len();
        let mut into = self.end.queue_pair.outgoing().part(room.start, len);
        into.split_off_front(head.len()).copy_from(head);
        // SAFETY: both are valid for the body's length, and the device has finished with the room.
        unsafe { crate::raw::copy(body.as_ptr(), into.as_ptr(), body.len()) };
        self.writer.advance(len);
        self.post(room.start..room.start + len);
        self.check().map(|()| len)
    }

    fn peek(&mut self, _wanted: usize) -> io::Result<&[u8]> {
        if self.reader.unread().is_none() {
            self.poll();
        }
        let Some(unread) = self.reader.unread() else { return self.check().map(|()| &[][..]) };
        let bytes = self.end.queue_pair.incoming().part(unread.start, unread.len());
        // SAFETY: the ring lives as long as `self`, and the peer has no credit to write there.
        Ok(unsafe { std::slice::from_raw_parts(bytes.as_ptr(), bytes.len()) })
    }

    fn consume(&mut self, len: usize) {
        self.reader.consume(len);
        self.return_credit();
    }

    fn source(&mut self) -> Option<&mut dyn Source> {
        Some(self)
    }

    fn handle_readable(&mut self) {
        self.end.queue_pair.handle_readable();
        self.witness.link.handle_readable();
        self.poll_witness();
    }

    fn arm(&mut self, writing: bool) -> bool {
        // While the send queue is full, only a finished write lets data or credit go.
        let is_full = self.unfinished == DEPTH;
        if let Err(error) = self.end.queue_pair.arm(is_full) {
            self.handle_device_error(&error);
        }
        self.poll();
        if !self.witness.arm() {
            self.poll_witness();
            return false;
        }
        let has_news = self.reader.unread().is_some() || self.failure.is_some();
        let can_write = writing && self.room().is_some();
        !has_news && !can_write && (is_full || self.unfinished < DEPTH)
    }

    fn check_host(&mut self) -> io::Result<()> {
        // A death must not hang on a single event.
        self.poll_witness();
        self.witness.link.check_host()
    }

    fn round_trip(&self) -> Duration {
        self.witness.link.round_trip()
    }

    fn report(&self) -> LinkReport {
        let copying = format!("copies through {} KiB of registered memory", (2 * RING_LEN) >> 10);
        LinkReport { rdma: Some(self.end.route.clone()), copying, ..self.witness.link.report() }
    }
}

impl Source for RdmaLink {
    fn register(&mut self, to: &Registry, token: Token, interest: Interest) -> io::Result<()> {
        self.each_source(|source| source.register(to, token, interest))
    }

    fn reregister(&mut self, to: &Registry, token: Token, interest: Interest) -> io::Result<()> {
        self.each_source(|source| source.reregister(to, token, interest))
    }

    fn deregister(&mut self, from: &Registry) -> io::Result<()> {
        self.each_source(|source| source.deregister(from))
    }
}
