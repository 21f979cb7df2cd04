//! The table of requests: every call, from its start until its caller has the outcome.

use std::task::Waker;

use allfold_transport::engine::{GroupKey, Transfer};

use super::id::RequestId;
use super::running::Running;
use super::timer::Timer;
use crate::{DType, Error, Operation};

/// What a receive got, or what a probe found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Received {
    /// The rank that sent the message.
    pub source: usize,
    /// The message's tag.
    pub tag: u32,
    /// How many whole elements of the buffer it filled. For a probe, the same as `bytes`.
    pub len: usize,
    /// Its length in bytes.
    pub bytes: usize,
}

impl Received {
    /// The outcome of a request that is not a receive.
    pub(crate) const NOTHING: Self = Self { source: 0, tag: 0, len: 0, bytes: 0 };
}

/// The error is boxed to keep the usual outcome small.
pub(super) type Outcome = Result<Received, Box<Error>>;

pub(super) struct Request {
    pub group: GroupKey,
    pub operation: Operation,
    pub timer: Timer,
    pub state: State,
    pub waker: Option<Waker>,
    /// Its caller has asked for its outcome, and so did not just post it in advance.
    pub is_awaited: bool,
    /// Its group has been left. It is unfinished only while its reduction function runs.
    pub is_closed: bool,
}

pub(super) enum State {
    Collective(Running),
    Transfer(Waiting),
    Finished(Outcome),
}

/// A message, or an access to a window, that has not finished.
pub(super) struct Waiting {
    pub kind: Kind,
    pub peers: Peers,
    /// A message's tag, unless any will do.
    pub tag: Option<u32>,
    pub transfer: Transfer,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Send,
    Receive { dtype: DType, capacity: usize },
    Access,
}

/// The ranks that a transfer waits for. One rank needs no allocation.
#[derive(Debug, Clone)]
pub(super) enum Peers {
    One([usize; 1]),
    Any(Vec<usize>),
}

impl Peers {
    pub fn ranks(&self) -> &[usize] {
        match self {
            Self::One(rank) => rank,
            Self::Any(ranks) => ranks,
        }
    }
}

#[derive(Default)]
pub(super) struct Requests {
    entries: Vec<(RequestId, Option<Request>)>,
    /// The ids for the next requests, one for each vacant entry.
    vacant: Vec<RequestId>,
}

impl Requests {
    /// The id that the next request will have.
    #[inline]
    pub fn next_id(&self) -> RequestId {
        self.vacant.last().copied().unwrap_or(RequestId::first(self.entries.len()))
    }

    #[inline]
    pub fn insert(&mut self, request: Request) -> RequestId {
        let id = self.next_id();
        match self.vacant.pop() {
            Some(_) => self.entries[id.index()] = (id, Some(request)),
            None => self.entries.push((id, Some(request))),
        }
        id
    }

    #[inline]
    pub fn get(&mut self, id: RequestId) -> Option<&mut Request> {
        let (current, request) = self.entries.get_mut(id.index())?;
        request.as_mut().filter(|_| *current == id)
    }

    /// How the request ended, if it has, for a caller that is waiting for it.
    #[inline]
    pub fn outcome(&mut self, id: RequestId) -> Option<&Outcome> {
        let request = self.get(id)?;
        if let State::Finished(outcome) = &request.state {
            return Some(outcome);
        }
        request.is_awaited = true;
        None
    }

    /// Removes a request that is in the table.
    #[inline]
    pub fn remove(&mut self, id: RequestId) {
        self.entries[id.index()].1 = None;
        self.vacant.push(id.successor());
    }

    /// The unfinished requests of open groups.
    pub fn unfinished(&mut self) -> impl Iterator<Item = (RequestId, &mut Request)> {
        let requests =
            self.entries.iter_mut().filter_map(|(id, entry)| Some((*id, entry.as_mut()?)));
        requests.filter(|(_, it)| !it.is_closed && !matches!(it.state, State::Finished(_)))
    }

    pub fn unfinished_in(&mut self, group: GroupKey) -> Vec<(RequestId, Operation)> {
        self.unfinished()
            .filter(|(_, request)| request.group == group)
            .map(|(id, request)| (id, request.operation))
            .collect()
    }
}
