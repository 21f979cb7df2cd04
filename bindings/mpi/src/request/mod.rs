//! Requests: calls that have started, or that can be started many times.

mod active;
pub mod detached;
mod generalized;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use allfold::InFlight;

pub use self::active::{Active, Operation};
pub use self::generalized::{CancelFunction, FreeFunction, Generalized, QueryFunction};
use crate::abi::Status;
use crate::constants::{ERR_REQUEST, Handle, REQUEST_NULL};
use crate::error::{Result, fail, lock};
use crate::handle::object;
use crate::message::Outcome;

pub enum Request {
    /// Stands for every send that has succeeded as it started.
    Sent,
    Once(Arc<Active>),
    Persistent {
        operation: Arc<Operation>,
        active: Mutex<Option<Arc<Active>>>,
    },
    Generalized(Generalized),
}

/// The handle of [`Request::Sent`]. MPICH has such a one too.
pub const SENT: Handle = 0x6c00_0001;

static SENT_REQUEST: Request = Request::Sent;

object!(Request, "request", REQUEST_NULL, ERR_REQUEST, |handle| (handle == SENT)
    .then_some(&SENT_REQUEST));

impl Request {
    pub fn once(operation: Operation) -> Result<Self> {
        Ok(Self::Once(Arc::new(Active::start(Arc::new(operation))?)))
    }

    pub fn persistent(operation: Operation) -> Self {
        Self::Persistent { operation: Arc::new(operation), active: Mutex::default() }
    }

    pub fn start(&self) -> Result {
        let Self::Persistent { operation, active } = self else {
            fail!(ERR_REQUEST, "the request is not persistent")
        };
        if self.is_active() {
            fail!(ERR_REQUEST, "the request has started already");
        }
        let started = Active::start(operation.clone())?;
        *lock(active) = Some(Arc::new(started));
        Ok(())
    }

    /// A clone, so that one thread can cancel what another waits for.
    fn active(&self) -> Option<Arc<Active>> {
        match self {
            Self::Once(active) => Some(active.clone()),
            Self::Persistent { active, .. } => lock(active).clone(),
            Self::Sent | Self::Generalized(_) => None,
        }
    }

    pub fn is_active(&self) -> bool {
        !matches!(self, Self::Persistent { active, .. } if lock(active).is_none())
    }

    /// Whether it finishes within `patience`.
    pub fn wait_for(&self, patience: Duration) -> bool {
        match self {
            Self::Generalized(request) => request.wait_for(patience),
            Self::Once(active) => active.wait_for(patience),
            _ => self.active().is_none_or(|active| active.wait_for(patience)),
        }
    }

    pub fn has_failed(&self) -> bool {
        self.active()
            .is_some_and(|active| active.wait_for(Duration::ZERO) && active.outcome().1.is_err())
    }

    /// The outcome of one that has finished.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Generalized(request) => request.query(),
            Self::Once(active) => active.outcome(),
            _ => self.active().map_or((Status::EMPTY, Ok(())), |active| active.outcome()),
        }
    }

    pub fn cancel(&self) -> Result {
        match self {
            Self::Generalized(request) => request.cancel(),
            _ => self.active().map_or(Ok(()), |active| active.cancel()),
        }
    }

    /// Ends one that has finished. Returns whether its handle ends too.
    pub fn deactivate(&self) -> (bool, Result) {
        match self {
            Self::Sent | Self::Once(_) => (true, Ok(())),
            Self::Persistent { active, .. } => {
                let _finished = lock(active).take();
                (false, Ok(()))
            }
            Self::Generalized(request) => (true, request.free()),
        }
    }
}

/// Blocks until one of `requests` may have finished.
pub fn wait_for_any<'a>(requests: impl Iterator<Item = &'a Request>) {
    /// Any thread may complete a generalized request, and allfold does not hear of that.
    const GENERALIZED_POLL: Duration = Duration::from_millis(1);

    let actives: Vec<_> = requests.map(Request::active).collect();
    let mut calls: Vec<&dyn InFlight> = Vec::new();
    for active in actives.iter().flatten() {
        let Some(call) = active.unfinished_call() else { return };
        calls.push(call);
    }
    if calls.is_empty() {
        std::thread::sleep(GENERALIZED_POLL);
    } else {
        allfold::wait_any(
            &calls,
            if calls.len() < actives.len() { GENERALIZED_POLL } else { Duration::MAX },
        );
    }
}
