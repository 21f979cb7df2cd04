//! Our puts and gets to one peer, from their posting to their end.

use std::collections::{BTreeMap, VecDeque};

use super::MAX_PENDING_GETS;
use super::window::Place;
use crate::frame::{Frame, SignalAdd};
use crate::message::zero_copy::ZeroCopy;
use crate::outputs::{Action, Event, Outputs, Owner, SendCompletion};
use crate::payload::{BodyOwner, Destination, MAX_CHUNK, Outbound, SinkCursor};
use crate::wire::Malformed;
use crate::{Sink, UnboundBuffer};

pub(super) struct Origin {
    peer: usize,
    /// The accesses that are not yet written, by serial number.
    queue: BTreeMap<u64, Access>,
    /// The serial number of each window's probe, while it is in the queue.
    probes: BTreeMap<u64, u64>,
    /// The `Get` frames that are written, in the order of their replies and serial numbers.
    pending: VecDeque<(u64, PendingGet)>,
}

enum Access {
    Put(Put),
    Get(PendingGet),
}

struct Put {
    completion: SendCompletion,
    window: u64,
    add: SignalAdd,
    /// What has yet to go into frames, and where it belongs.
    rest: UnboundBuffer,
    offset: usize,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Writing,
    /// Some of it was zero-copy. It keeps its buffer, and does not signal, until it has been read.
    ZeroCopy,
    AwaitingRead,
    /// Its last frame is with the connection.
    Written,
}

/// A `Get` frame. Its reply also shows that the peer has served every frame before it.
struct PendingGet {
    window: u64,
    offset: usize,
    /// How much of the reply is still to come.
    left: usize,
    purpose: Purpose,
}

enum Purpose {
    Get(SendCompletion, SinkCursor),
    /// A get whose reply is thrown away.
    Cancelled,
    /// Confirms that all earlier puts have landed.
    Probe,
    /// Confirms that the put with the same serial number has been read.
    ZeroCopyRead,
}

impl PendingGet {
    fn empty(window: u64, purpose: Purpose) -> Self {
        Self { window, offset: 0, left: 0, purpose }
    }

    fn completion(&self) -> Option<SendCompletion> {
        if let Purpose::Get(completion, _) = self.purpose { Some(completion) } else { None }
    }
}

impl Access {
    fn window(&self) -> u64 {
        let (Self::Put(Put { window, .. }) | Self::Get(PendingGet { window, .. })) = self;
        *window
    }

    fn completion(&self) -> Option<SendCompletion> {
        match self {
            Self::Put(put) => Some(put.completion),
            Self::Get(get) => get.completion(),
        }
    }
}

impl Put {
    fn encode(&mut self, serial: u64, zero_copy: ZeroCopy) -> Outbound {
        let (window, offset, len) = (self.window, self.offset, self.rest.len().min(MAX_CHUNK));
        let (body, zero_copy) = zero_copy.offer(self.rest.part(0, len));
        (self.rest, self.offset) = (self.rest.part(len, self.rest.len() - len), offset + len);
        if zero_copy {
            self.stage = Stage::ZeroCopy;
        } else if self.stage == Stage::Writing && self.rest.len() == 0 {
            self.stage = Stage::Written;
        }
        let owner = BodyOwner::Put(serial);
        let (serial, add) =
            if self.stage == Stage::Written { (serial, self.add) } else { (0, SignalAdd::NONE) };
        Outbound { frame: Frame::Put { window, offset, len, serial, add }, body, owner }
    }
}

impl Origin {
    pub fn new(peer: usize) -> Self {
        Self { peer, queue: BTreeMap::new(), probes: BTreeMap::new(), pending: VecDeque::new() }
    }

    /// Whether a new access would be the next to be written.
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn is_waiting(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn put(
        &mut self,
        serial: u64,
        completion: SendCompletion,
        place: Place,
        rest: UnboundBuffer,
        add: SignalAdd,
    ) {
        let (Place { window, offset, .. }, stage) = (place, Stage::Writing);
        self.queue
            .insert(serial, Access::Put(Put { completion, window, add, rest, offset, stage }));
    }

    pub fn get(&mut self, serial: u64, completion: SendCompletion, place: Place, sink: Sink) {
        let (Place { window, offset, .. }, left) = (place, completion.len);
        let purpose = Purpose::Get(completion, SinkCursor::new(sink));
        self.queue.insert(serial, Access::Get(PendingGet { window, offset, left, purpose }));
    }

    pub fn probe(&mut self, serial: u64, window: u64) {
        // Flushes that time out on a stalled peer must not pile up.
        if let Some(earlier) = self.probes.insert(window, serial) {
            self.queue.remove(&earlier);
        }
        self.queue.insert(serial, Access::Get(PendingGet::empty(window, Purpose::Probe)));
    }

    pub fn has_output(&self) -> bool {
        let may_get = self.pending.len() < MAX_PENDING_GETS;
        self.queue.first_key_value().is_some_and(|(_, access)| match access {
            Access::Put(Put { stage: Stage::AwaitingRead, .. }) => false,
            Access::Put(Put { stage: Stage::ZeroCopy, rest, .. }) => rest.len() > 0 || may_get,
            Access::Put(_) => true,
            Access::Get(_) => may_get,
        })
    }

    /// The connection holds no body, so a put whose last frame it has taken is over.
    pub fn poll_frame(&mut self, zero_copy: ZeroCopy, out: &mut Outputs) -> Option<Outbound> {
        while self.has_output() {
            let mut oldest = self.queue.first_entry()?;
            let serial = *oldest.key();
            let get = match oldest.get_mut() {
                Access::Put(put) if put.stage == Stage::ZeroCopy && put.rest.len() == 0 => {
                    put.stage = Stage::AwaitingRead;
                    PendingGet::empty(put.window, Purpose::ZeroCopyRead)
                }
                Access::Put(put) if put.stage != Stage::Written => {
                    return Some(put.encode(serial, zero_copy));
                }
                _ => match oldest.remove() {
                    Access::Get(get) => get,
                    Access::Put(put) => {
                        out.event(put.completion.finished());
                        continue;
                    }
                },
            };
            if matches!(get.purpose, Purpose::Probe) {
                self.probes.remove(&get.window);
            }
            let frame = Frame::Get { window: get.window, offset: get.offset, len: get.left };
            self.pending.push_back((serial, get));
            return Some(frame.into());
        }
        None
    }

    pub fn handle_reply(&self, window: u64, len: usize) -> Result<(), Malformed> {
        let fits =
            self.pending.front().is_some_and(|(_, get)| get.window == window && len <= get.left);
        if fits { Ok(()) } else { Err(Malformed("a reply does not fit its get")) }
    }

    pub fn destination(&mut self) -> Destination<'_> {
        match self.pending.front_mut() {
            Some((_, PendingGet { purpose: Purpose::Get(_, cursor), .. })) => {
                Destination::Sink(cursor)
            }
            _ => Destination::Discard,
        }
    }

    /// `len` bytes of a reply have come. If that confirms puts, gives their window and last serial.
    pub fn handle_payload(
        &mut self,
        len: usize,
        is_last: bool,
        out: &mut Outputs,
    ) -> Option<(u64, u64)> {
        let (_, get) = self.pending.front_mut()?;
        get.left -= len;
        if !is_last || get.left > 0 {
            return None;
        }
        let (serial, PendingGet { window, purpose, .. }) = self.pending.pop_front()?;
        match (purpose, self.queue.get_mut(&serial)) {
            (Purpose::Probe, _) => return Some((window, serial)),
            (Purpose::Get(completion, _), _) => out.event(completion.finished()),
            // An empty frame follows, with the signal.
            (Purpose::ZeroCopyRead, Some(Access::Put(put))) if put.add.amount != 0 => {
                put.stage = Stage::Writing
            }
            (Purpose::ZeroCopyRead, Some(_)) => {
                let put = self.unqueue(serial, out)?;
                out.event(put.finished());
                return Some((window, serial));
            }
            (Purpose::ZeroCopyRead | Purpose::Cancelled, _) => {}
        }
        None
    }

    /// Takes back a put or a get, at whatever stage it is.
    pub fn cancel(&mut self, serial: u64, out: &mut Outputs) -> Option<SendCompletion> {
        self.unqueue(serial, out).or_else(|| {
            let index = self.pending.binary_search_by_key(&serial, |&(serial, _)| serial).ok()?;
            let get = &mut self.pending[index].1;
            get.completion().inspect(|_| get.purpose = Purpose::Cancelled)
        })
    }

    pub fn retract_where(
        &mut self,
        unwanted: impl Fn(&Owner) -> bool,
        out: &mut Outputs,
    ) -> Vec<SendCompletion> {
        let pending = self.pending.iter().map(|(serial, get)| (*serial, get.completion()));
        let queued = self.queue.iter().map(|(serial, access)| (*serial, access.completion()));
        let all = pending.chain(queued).filter(|(_, it)| it.is_some_and(|it| unwanted(&it.owner)));
        let serials: Vec<_> = all.map(|(serial, _)| serial).collect();
        serials.into_iter().filter_map(|serial| self.cancel(serial, out)).collect()
    }

    /// Ends the accesses to a region that has been freed. The puts up to `landed` got there first.
    pub fn handle_freed(&mut self, window: u64, landed: u64, out: &mut Outputs) {
        let freed = |it: SendCompletion| Event::Freed { token: it.owner.token, rank: it.rank };
        self.pending.retain(|(_, get)| {
            out.events.extend(get.completion().filter(|_| get.window == window).map(freed));
            get.window != window
        });
        self.probes.remove(&window);
        let queued = self.queue.iter().filter(|(_, access)| access.window() == window);
        let queued: Vec<_> =
            queued.map(|(&serial, it)| (serial, matches!(it, Access::Put(_)))).collect();
        for (serial, is_put) in queued {
            if let Some(completion) = self.unqueue(serial, out) {
                out.event(if is_put && serial <= landed {
                    completion.finished()
                } else {
                    freed(completion)
                });
            }
        }
    }

    fn unqueue(&mut self, serial: u64, out: &mut Outputs) -> Option<SendCompletion> {
        let access = self.queue.remove(&serial)?;
        out.action(Action::ReleaseBody { peer: self.peer, owner: BodyOwner::Put(serial) });
        access.completion()
    }
}
