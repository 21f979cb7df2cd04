//! The link over RDMA. Each end copies its bytes to a registered ring, and its device writes them to
//! the same place in a ring of the peer's, which reads them where they lie.

mod out_of_band;
mod ring;
mod setup;

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::time::{Duration, Instant};

use mio::event::Source;
use mio::{Interest, Registry, Token};

use self::out_of_band::{OutOfBand, Record};
pub use self::ring::{DEPTH, RING_LEN};
use self::ring::{Reader, Writer};
pub use self::setup::Setup;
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
    pub setup: Setup,
}

pub struct RdmaLink {
    /// Dropped first, so that nothing more arrives at a peer that has seen the TCP link end.
    end: RdmaEnd,
    out_of_band: OutOfBand,
    writer: Writer,
    reader: Reader,
    /// Writes that have no completion yet.
    unfinished: usize,
    /// The first health check since which some write has been unfinished, and none has finished.
    unanswered_since: Option<Instant>,
    /// Bytes were offered before the queue pairs were connected, and have yet to be written.
    has_refused: bool,
    /// A caller waits for the last write to finish.
    is_draining: bool,
    /// The first error. Every write reports it, and a read once all that arrived has been read.
    failure: Option<(ErrorKind, String)>,
}

impl RdmaLink {
    /// `out_of_band` is a link to the same peer, whose other end is wrapped too.
    pub fn new(end: RdmaEnd, out_of_band: Box<dyn Link>) -> Self {
        let address = end.queue_pair.address();
        let mut link = Self {
            end,
            out_of_band: OutOfBand::new(out_of_band),
            writer: Writer::new(),
            reader: Reader::new(),
            unfinished: 0,
            unanswered_since: None,
            has_refused: false,
            is_draining: false,
            failure: None,
        };
        if let Err(error) = link.out_of_band.send(&Record::Address { address }) {
            link.fail(&error);
        }
        link
    }

    #[cold]
    fn fail(&mut self, error: &io::Error) {
        self.failure.get_or_insert_with(|| (error.kind(), error.to_string()));
    }

    /// A peer's death can also break the queue pair, and is then the cause to report.
    #[cold]
    fn handle_device_error(&mut self, error: &io::Error) {
        self.poll_out_of_band();
        if self.failure.is_none() {
            let error = self.announce(error);
            self.fail(&error);
        }
    }

    /// Explains an error of the queue pair, to the peer too, which would otherwise report a death.
    #[cold]
    fn announce(&mut self, error: &io::Error) -> io::Error {
        let why = format!(
            "RDMA through {} failed: {error}. Check that the two ports reach each other, or choose \
             others with ALLFOLD_RDMA_DEVICE",
            self.end.route
        );
        let _ = self.out_of_band.send(&Record::Failed { why: why.clone() });
        io::Error::other(why)
    }

    #[inline]
    fn check(&self) -> io::Result<()> {
        self.failure.as_ref().map_or(Ok(()), |(kind, why)| Err(io::Error::new(*kind, why.clone())))
    }

    #[cold]
    fn poll_out_of_band(&mut self) {
        if self.failure.is_none()
            && let Err(error) = self.exchange_records()
        {
            self.fail(&error);
        }
    }

    fn exchange_records(&mut self) -> io::Result<()> {
        self.out_of_band.flush()?;
        while let Some(record) = self.out_of_band.receive()? {
            match record {
                Record::Address { address } => self.begin_to_connect(&address)?,
                Record::Ready => self.end.setup.handle_peer_ready(),
                Record::Failed { why } => {
                    return Err(io::Error::other(format!("at the other end, {why}")));
                }
            }
        }
        if self.end.setup.poll().map_err(|error| self.announce(&error))? {
            self.out_of_band.send(&Record::Ready)?;
        }
        Ok(())
    }

    fn begin_to_connect(&mut self, peer: &QueueAddress) -> io::Result<()> {
        let RdmaEnd { queue_pair, patience, setup, .. } = &mut self.end;
        if peer.fabric != queue_pair.address().fabric {
            let error = io::Error::other(format!("the other end is on {}", peer.fabric));
            return Err(self.announce(&error));
        }
        Ok(setup.begin(|| queue_pair.connector(peer, *patience))?)
    }

    /// Takes every completion. It reads the TCP link first, so that its end follows all arrivals.
    #[inline]
    fn poll(&mut self) {
        if !self.end.setup.is_done() {
            self.poll_out_of_band();
        }
        loop {
            match self.end.queue_pair.poll() {
                Ok(None) => return self.return_credit(),
                Ok(Some(Completion::Written)) => {
                    (self.unfinished, self.unanswered_since) = (self.unfinished - 1, None);
                }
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

    /// A socket would have taken the refused bytes, so closing waits for them too.
    fn is_idle(&self) -> bool {
        self.unfinished == 0 && !self.has_refused
    }

    #[inline]
    fn may_post(&self) -> bool {
        self.unfinished < DEPTH && self.end.setup.is_done() && self.failure.is_none()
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

    /// A device should give a write up before twice the patience. One that hangs does not, nor does
    /// Linux's software device.
    fn check_writes(&mut self) -> io::Result<()> {
        // Before the poll, so that the time for which this process is stopped does not count.
        let now = Instant::now();
        self.poll();
        let limit = self.end.patience.saturating_mul(2);
        if self.unfinished > 0 && now - *self.unanswered_since.get_or_insert(now) > limit {
            return Err(io::Error::other(format!("a write has had no answer for {limit:?}")));
        }
        Ok(())
    }

    fn each_source(
        &mut self,
        mut act: impl FnMut(&mut dyn Source) -> io::Result<()>,
    ) -> io::Result<()> {
        act(self.end.queue_pair.as_mut())?;
        self.out_of_band.link.source().map_or(Ok(()), act)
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
            self.has_refused |= !self.end.setup.is_done();
            return self.check().map(|()| 0);
        };
        self.has_refused = false;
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

    fn is_draining(&mut self) -> bool {
        self.poll();
        self.is_draining = !self.is_idle() && self.failure.is_none();
        self.is_draining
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
        self.out_of_band.link.handle_readable();
        self.poll_out_of_band();
    }

    fn arm(&mut self, writing: bool) -> bool {
        // While the send queue is full, only a finished write lets data or credit go.
        let is_full = self.unfinished == DEPTH;
        if let Err(error) = self.end.queue_pair.arm(is_full || self.is_draining) {
            self.handle_device_error(&error);
        }
        self.poll();
        if !self.out_of_band.arm() {
            self.poll_out_of_band();
            return false;
        }
        let has_news = self.reader.unread().is_some() || self.failure.is_some();
        let can_write = writing && self.room().is_some();
        let has_drained = self.is_idle() && std::mem::take(&mut self.is_draining);
        !has_news && !can_write && !has_drained && (is_full || self.unfinished < DEPTH)
    }

    fn check_host(&mut self) -> io::Result<()> {
        // In case the poller has lost the event of the peer's death.
        self.poll_out_of_band();
        if let Err(error) = self.end.queue_pair.check_device().and_then(|()| self.check_writes()) {
            self.handle_device_error(&error);
        }
        self.out_of_band.link.check_host()
    }

    fn round_trip(&self) -> Duration {
        self.out_of_band.link.round_trip()
    }

    fn report(&self) -> LinkReport {
        let copying = format!("copies through {} KiB of registered memory", (2 * RING_LEN) >> 10);
        LinkReport { rdma: Some(self.end.route.clone()), copying, ..self.out_of_band.link.report() }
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
