//! The virtual clock, its agenda, and the bytes that are on their way.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use allfold_transport::link::LinkKind;

use super::cut::Cut;
use super::dial::Handshake;
use super::random::Random;
use super::reset::Resumption;

/// How long a host may be silent.
pub const PEER_TIMEOUT: Duration = Duration::from_secs(5);
pub const NEVER: Duration = Duration::MAX;

/// How the links of one run behave.
#[derive(Debug, Clone, Copy)]
pub struct LinkModel {
    /// The most bytes that a pipe holds.
    pub capacity: usize,
    /// The longest delay, in microseconds.
    pub latency: usize,
    /// One read or write in this many is cut short, and one flush is held back.
    pub stutter: usize,
    /// The shortest body that a TCP link sends without a copy.
    pub zero_copy_from: usize,
    pub streams: usize,
    /// TCP links outlive a reset.
    pub is_resumable: bool,
    /// The bytes of unexpected messages that a rank holds.
    pub budget: usize,
}

#[derive(Debug)]
pub enum Event {
    /// Bytes, or the end of the stream, reach this pipe's reader.
    Arrival(usize),
    /// A link of this rank has room again.
    Room(usize),
    Handshake(Handshake),
    Resumption(Resumption),
}

pub enum Piece {
    Copied(Vec<u8>),
    /// Addresses in a caller's buffer, read only when the peer gets to them.
    ZeroCopy(Range<usize>),
}

impl Piece {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Copied(bytes) => bytes,
            // SAFETY: the place is in `Network::caller_buffers`, which live until the run is over.
            Self::ZeroCopy(place) => unsafe {
                std::slice::from_raw_parts(place.start as *const u8, place.len())
            },
        }
    }
}

/// One direction of a stream. Pipe `n ^ 1` is the other.
pub struct Pipe {
    pub kind: LinkKind,
    pub writer: usize,
    pub reader: usize,
    /// Taken by the link, but still in the writer's process.
    pub held: Vec<Piece>,
    /// With the time at which each arrives.
    pub sent: VecDeque<(Duration, Piece)>,
    /// How much of the first has been read.
    pub offset: usize,
    pub unread: usize,
    /// When the end of the stream arrives.
    pub ends: Duration,
    /// Nothing more arrives, whether or not the reader has been told.
    pub is_reset: bool,
    /// Signals are edges: each side gets one only if it has asked since the last.
    pub reader_waits: bool,
    pub writer_waits: bool,
}

pub struct Network {
    pub now: Duration,
    pub random: Random,
    pub link_model: LinkModel,
    pub pipes: Vec<Pipe>,
    /// The callers' buffers. The executor's own may be freed, so links copy those.
    pub caller_buffers: Vec<Range<usize>>,
    /// Once it has begun.
    pub cut: Option<Cut>,
    agenda: BTreeMap<(Duration, u64), Event>,
    scheduled: u64,
}

#[derive(Clone)]
pub struct Shared(Arc<Mutex<Network>>);

impl Shared {
    pub fn new(random: Random, link_model: LinkModel) -> Self {
        Self(Arc::new(Mutex::new(Network {
            now: Duration::ZERO,
            random,
            link_model,
            pipes: Vec::new(),
            caller_buffers: Vec::new(),
            cut: None,
            agenda: BTreeMap::new(),
            scheduled: 0,
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Network> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Network {
    pub fn schedule(&mut self, at: Duration, event: Event) {
        if at != NEVER {
            self.scheduled += 1;
            self.agenda.insert((at, self.scheduled), event);
        }
    }

    /// When something that leaves now would arrive.
    pub fn soon(&mut self) -> Duration {
        self.now + self.random.micros(self.link_model.latency)
    }

    pub fn schedule_soon(&mut self, event: Event) {
        let at = self.soon();
        self.schedule(at, event);
    }

    /// Moves the clock to the next event, or to `limit` if that is sooner.
    pub fn advance(&mut self, limit: Duration) -> Option<Event> {
        let next = self.agenda.first_entry().filter(|entry| entry.key().0 <= limit);
        self.now = self.now.max(next.as_ref().map_or(limit, |entry| entry.key().0));
        next.map(|entry| entry.remove())
    }

    /// Since when a link between these two ranks has had no acknowledgement, if it still has none.
    pub fn cut_since(&self, one: usize, other: usize) -> Option<Duration> {
        let cut = self.cut.as_ref()?;
        (cut.drops_bytes(self.now, one, other) || cut.drops_bytes(self.now, other, one))
            .then_some(cut.since)
    }

    /// Whether any connection of `rank` has been reset.
    pub fn has_reset(&self, rank: usize) -> bool {
        self.pipes.iter().any(|pipe| pipe.is_reset && pipe.writer == rank)
    }

    /// Makes a stream, and returns the pipe that `caller` reads.
    pub fn connect(&mut self, caller: usize, callee: usize, kind: LinkKind) -> usize {
        self.pipes.extend([(callee, caller), (caller, callee)].map(|(writer, reader)| Pipe {
            kind,
            writer,
            reader,
            held: Vec::new(),
            sent: VecDeque::new(),
            offset: 0,
            unread: 0,
            ends: NEVER,
            is_reset: false,
            reader_waits: false,
            writer_waits: false,
        }));
        self.pipes.len() - 2
    }

    /// Announces the arrival of the next thing that goes into `pipe`, and says when that is.
    pub fn dispatch(&mut self, pipe: usize) -> Duration {
        let Pipe { writer, reader, .. } = self.pipes[pipe];
        let at =
            self.soon().max(self.pipes[pipe].sent.back().map_or(Duration::ZERO, |last| last.0));
        let cut = self.cut.as_ref().filter(|cut| cut.drops_bytes(self.now, writer, reader));
        let at = cut.map_or(at, |cut| at.max(cut.until()));
        let at = if self.pipes[pipe].is_reset { NEVER } else { at };
        self.schedule(at, Event::Arrival(pipe));
        at
    }

    /// A reset destroys what `rank` has written to its sockets and has yet to arrive.
    pub fn reset_sockets(&mut self, rank: usize) {
        for pipe in
            self.pipes.iter_mut().filter(|pipe| pipe.writer == rank && pipe.kind == LinkKind::Tcp)
        {
            pipe.sent.retain(|&(at, _)| at <= self.now);
        }
    }
}
