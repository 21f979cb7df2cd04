//! The table of requests: every call, from its start until its caller has the outcome.

use std::task::Waker;
use std::time::Duration;

use allfold_transport::engine::GroupKey;

use super::Received;
use super::collective::Running;
use super::message::Waiting;
use super::timer::Timer;
use crate::{Error, Operation};

/// Names a request until it is forgotten. With a lane's number, it is a transfer's token.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct RequestId {
    index: u32,
    /// Tells the request from earlier ones in its place, whose events may still be queued.
    generation: u32,
}

impl RequestId {
    const GENERATIONS: u32 = 1 << 24;

    #[inline]
    pub(super) fn token(self, lane: usize) -> u64 {
        u64::from(self.index) << 32 | u64::from(self.generation) << 8 | lane as u64
    }

    #[inline]
    pub(super) fn from_token(token: u64) -> (Self, usize) {
        (
            Self { index: (token >> 32) as u32, generation: token as u32 >> 8 },
            usize::from(token as u8),
        )
    }
}

pub(super) struct Request {
    pub group: GroupKey,
    pub operation: Operation,
    pub timer: Timer,
    pub state: State,
    pub waker: Option<Waker>,
}

pub(super) enum State {
    Collective(Running),
    Message(Waiting),
    Finished(Result<Received, Box<Error>>),
}

#[derive(Default)]
pub(super) struct Requests {
    places: Vec<(u32, Option<Request>)>,
    free: Vec<u32>,
    pub unfinished: usize,
    /// A request has finished, and whoever waits for it has not been told.
    pub has_news: bool,
}

impl Requests {
    #[inline]
    pub fn insert(
        &mut self,
        group: GroupKey,
        operation: Operation,
        limit: Duration,
        state: State,
    ) -> RequestId {
        let id = self.next_id();
        if self.free.pop().is_none() {
            self.places.push((0, None));
        }
        let (generation, place) = &mut self.places[id.index as usize];
        *generation = id.generation;
        self.unfinished += usize::from(!matches!(state, State::Finished(_)));
        *place = Some(Request { group, operation, timer: Timer::new(limit), state, waker: None });
        id
    }

    /// The id that the next request will have.
    #[inline]
    pub fn next_id(&self) -> RequestId {
        let Some(&index) = self.free.last() else {
            return RequestId { index: self.places.len() as u32, generation: 0 };
        };
        RequestId {
            index,
            generation: (self.places[index as usize].0 + 1) % RequestId::GENERATIONS,
        }
    }

    #[inline]
    pub fn get(&mut self, id: RequestId) -> Option<&mut Request> {
        let (generation, place) = self.places.get_mut(id.index as usize)?;
        place.as_mut().filter(|_| *generation == id.generation)
    }

    /// Frees the place of a request that is there.
    #[inline]
    pub fn remove(&mut self, id: RequestId) {
        self.places[id.index as usize].1 = None;
        self.free.push(id.index);
    }

    /// The ids of the unfinished requests that are `wanted`.
    pub fn select(&self, wanted: impl Fn(&Request) -> bool) -> impl Iterator<Item = RequestId> {
        (0..).zip(&self.places).filter_map(move |(index, (generation, place))| {
            let request =
                place.as_ref().filter(|request| !matches!(request.state, State::Finished(_)))?;
            wanted(request).then_some(RequestId { index, generation: *generation })
        })
    }

    pub fn at(&self, index: usize) -> Option<RequestId> {
        self.places.get(index).map(|&(generation, _)| RequestId { index: index as u32, generation })
    }
}
