//! What the engine's components ask for. A component never calls another: it pushes to
//! [`Outputs`], and the engine routes what it finds there.

use std::collections::VecDeque;

use crate::frame::{Control, Failure, Frame};
use crate::payload::BodyOwner;

/// Names a group within one engine, until it is released.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupKey(pub(crate) usize);

impl GroupKey {
    /// A small number that no other open group has.
    #[inline]
    pub fn index(self) -> usize {
        self.0
    }
}

/// Whose transfer this is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Owner {
    /// Comes back in the transfer's event.
    pub token: u64,
    /// The group whose ranks the transfer names.
    pub group: GroupKey,
}

/// Something that the engine's caller must act on. A transfer's event gives its buffer back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant names its fields")]
pub enum Event {
    /// `len` bytes went to, or came from, `rank`.
    Finished { token: u64, rank: usize, len: usize },
    /// A receive or a probe has a tagged message of `len` bytes from `rank`.
    Received { token: u64, rank: usize, tag: u32, len: usize },
    /// The claimed message has been received already, or its send was cancelled.
    Gone { token: u64 },
    /// A tagged message or an access needed `rank`, which is lost.
    Lost { token: u64, rank: usize },
    /// The message from `rank` has `len` bytes, more than the receive holds. It stays queued,
    /// unless the receive truncates.
    TooLong { token: u64, rank: usize, tag: u32, len: usize },
    /// An access needed the part of a window that `rank` has freed.
    Freed { token: u64, rank: usize },
    /// The group has ended, and all its buffers are given back.
    GroupFailed(GroupKey),
    /// The agreement of a group that shrinks or grows has an outcome.
    Shrunk(GroupKey),
}

/// All that is needed to report the end of a send, a put or a get.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct SendCompletion {
    pub owner: Owner,
    pub rank: usize,
    pub len: usize,
}

impl SendCompletion {
    #[inline]
    pub fn finished(&self) -> Event {
        Event::Finished { token: self.owner.token, rank: self.rank, len: self.len }
    }
}

/// Something that one component needs of another. A `peer` is an index into the engine's peers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Action {
    /// Queue a frame that has no payload.
    Send { peer: usize, frame: Frame },
    /// Finish a half-written frame from a copy, since its body's owner needs the memory back.
    ReleaseBody { peer: usize, owner: BodyOwner },
    /// Look for a receive for this unexpected message.
    FindReceive { peer: usize, id: u64 },
    /// Send a control message to these ranks.
    Tell { group: GroupKey, ranks: Vec<usize>, control: Control },
    /// Send a control message to the neighbours, and to every rank that is connected.
    Announce { group: GroupKey, control: Control },
    /// End a group.
    Fail { group: GroupKey, failure: Failure },
    /// Dial a lost rank, to link with it again or to learn that it has exited.
    Redial { group: GroupKey, rank: usize },
    /// Credit has been freed or asked for, and some peer is waiting for it.
    ShareCredit,
    /// A wait for a signal, or for puts to land, may be over.
    ReviewWaits,
}

/// A `tracing` event, which reaches the user's subscriber once the lock is released.
pub type Log = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(crate) struct Outputs {
    /// For the engine's caller.
    pub events: VecDeque<Event>,
    /// For the engine, which routes all of them before it returns to its caller.
    pub actions: VecDeque<Action>,
    pub logs: VecDeque<Log>,
}

impl Outputs {
    #[inline]
    pub fn event(&mut self, event: Event) {
        self.events.push_back(event);
    }

    pub fn action(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    pub fn send(&mut self, peer: usize, frame: Frame) {
        self.action(Action::Send { peer, frame });
    }

    pub fn tell(&mut self, group: GroupKey, ranks: Vec<usize>, control: Control) {
        self.action(Action::Tell { group, ranks, control });
    }
}

/// Queues a log event. The values that it names are moved into it.
macro_rules! queue_log {
    ($outputs:expr, $level:ident, $($event:tt)*) => {
        if $crate::log::is_enabled($crate::log::Level::$level) {
            $outputs.logs.push_back(Box::new(move || $crate::log!($level, $($event)*)));
        }
    };
}
pub(crate) use queue_log;

#[cfg(test)]
impl Outputs {
    /// Takes the actions, and gives the frames among them.
    pub fn take_frames(&mut self) -> Vec<Frame> {
        let frame =
            |action| if let Action::Send { frame, .. } = action { Some(frame) } else { None };
        self.actions.drain(..).filter_map(frame).collect()
    }

    /// Takes the events, and gives the tokens of the transfers that finished.
    pub fn take_finished(&mut self) -> Vec<u64> {
        let token =
            |event| if let Event::Finished { token, .. } = event { Some(token) } else { None };
        self.events.drain(..).filter_map(token).collect()
    }
}
