//! Users' code that is due to run: wakers and reduction functions. It runs without the lock, so it
//! may block, panic or call the library.

use std::collections::VecDeque;
use std::task::Waker;

use allfold_transport::foreign::contain;

use crate::execute::id::RequestId;
use crate::execute::request::{Outcome, Requests, State};
use crate::reduce::{Invocation, Panicked};

pub(crate) enum Callback {
    Wake(Waker),
    Reduce { id: RequestId, slot: usize, invocation: Invocation },
}

/// How the reduction function of one pipeline slot ended.
pub(crate) struct Returned {
    pub id: RequestId,
    pub slot: usize,
    pub result: Result<(), Panicked>,
}

impl Callback {
    pub fn run(self) -> Option<Returned> {
        match self {
            Self::Wake(waker) => contain(|| waker.wake()).and(None),
            Self::Reduce { id, slot, invocation } => {
                // SAFETY: `postpone` keeps the request, and so its buffers, until this is reported.
                Some(Returned { id, slot, result: unsafe { invocation.run() } })
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Callbacks {
    wakers: VecDeque<Waker>,
    /// The collectives that may be waiting for their function.
    reducing: VecDeque<RequestId>,
    /// The request whose function is running, and its outcome if it has ended meanwhile. Only one
    /// runs at a time, so a function in C need not be thread-safe.
    running: Option<(RequestId, Option<Outcome>)>,
}

impl Callbacks {
    pub fn wake(&mut self, waker: Waker) {
        self.wakers.push_back(waker);
    }

    pub fn reduce(&mut self, id: RequestId) {
        self.reducing.push_back(id);
    }

    #[inline]
    pub fn are_due(&self) -> bool {
        !self.wakers.is_empty() || !self.reducing.is_empty() && self.running.is_none()
    }

    pub fn poll(&mut self, requests: &mut Requests) -> Option<Callback> {
        if let Some(waker) = self.wakers.pop_front() {
            return Some(Callback::Wake(waker));
        }
        while let Some(&id) = self.reducing.front().filter(|_| self.running.is_none()) {
            if let Some(State::Collective(running)) = requests.get(id).map(|it| &mut it.state)
                && let Some((slot, invocation)) = running.poll_invocation()
            {
                self.running = Some((id, None));
                return Some(Callback::Reduce { id, slot, invocation });
            }
            self.reducing.pop_front();
        }
        None
    }

    /// Keeps the first outcome of a request whose function is using its buffers. Gives back that of
    /// any other request.
    #[inline]
    pub fn postpone(&mut self, id: RequestId, outcome: Outcome) -> Option<Outcome> {
        match &mut self.running {
            Some((running, postponed)) if *running == id => {
                postponed.get_or_insert(outcome);
                None
            }
            _ => Some(outcome),
        }
    }

    /// Whether the request has ended, but for its running function.
    pub fn is_postponed(&self, id: RequestId) -> bool {
        matches!(self.running, Some((running, Some(_))) if running == id)
    }

    /// The function has returned. Gives its request's outcome, if that was postponed.
    pub fn handle_returned(&mut self) -> Option<Outcome> {
        self.running.take()?.1
    }
}
