//! Communication that has started.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use allfold::{Context, InFlight, Pending, Received};

use super::detached;
use crate::abi::Status;
use crate::collective::Collective;
use crate::comm::Comm;
use crate::error::{Error, Result, fail};
use crate::handle::Ref;
use crate::message::{Incoming, Mode, Outcome, Outgoing};

/// All that one request does.
pub struct Operation {
    comm: Ref<Comm>,
    context: Context,
    receives: Vec<Incoming>,
    sends: Vec<Outgoing>,
    collective: Option<Collective>,
}

impl Operation {
    pub fn messages(comm: Ref<Comm>, receives: Vec<Incoming>, sends: Vec<Outgoing>) -> Self {
        // The program usually waits soon, and waking a thread would cost more than a small message.
        let context = comm.context.__attended();
        Self { comm, context, receives, sends, collective: None }
    }

    pub fn collective(comm: Ref<Comm>, context: Context, collective: Collective) -> Self {
        Self {
            comm,
            context,
            receives: Vec::new(),
            sends: Vec::new(),
            collective: Some(collective),
        }
    }

    /// Moves its messages on `context`, and not on its communicator's.
    pub fn on(self, context: &Context) -> Self {
        Self { context: context.__attended(), ..self }
    }

    /// Starts it and waits for it.
    pub fn run(self) -> Result<Outcome> {
        let active = Active::start(Arc::new(self))?;
        active.wait_for(Duration::MAX);
        Ok(active.outcome())
    }
}

/// An operation that has started. MPI calls a request active from then until a wait reports it.
pub struct Active {
    /// One for each of the operation's receives. The calls are declared first, so that they end
    /// before the operation's buffers are freed.
    receives: Vec<Receive>,
    /// The sends, or the collective.
    others: Vec<Pending<()>>,
    /// The first error among `others`.
    failure: OnceLock<Error>,
    /// Set once the collective's result is in the caller's buffers.
    delivered: OnceLock<()>,
    /// Saves asking allfold again, which takes its lock.
    is_finished: AtomicBool,
    operation: Arc<Operation>,
}

struct Receive {
    call: Option<Pending<(), Received>>,
    outcome: OnceLock<Outcome>,
}

impl Active {
    fn new(operation: Arc<Operation>, others: Vec<Pending<()>>) -> Self {
        Self {
            receives: Vec::with_capacity(operation.receives.len()),
            others,
            failure: OnceLock::new(),
            delivered: OnceLock::new(),
            is_finished: AtomicBool::new(false),
            operation,
        }
    }

    /// Starts a send that is not buffered. None if it has succeeded already, as most small ones have.
    #[inline]
    pub fn send(comm: Ref<Comm>, outgoing: Outgoing) -> Option<Self> {
        outgoing.load();
        // SAFETY: the call is dropped before `outgoing`, whose data stays where it is when it moves.
        let call = unsafe { outgoing.start(&comm.context.__attended()) }?;
        if matches!(call.test(), Some(Ok(()))) {
            return None;
        }
        Some(Self::new(Arc::new(Operation::messages(comm, Vec::new(), vec![outgoing])), vec![call]))
    }

    pub fn start(operation: Arc<Operation>) -> Result<Self> {
        let mut active = Self::new(operation, Vec::new());
        let Operation { comm, context, receives, sends, collective } = &*active.operation;
        // First, since a receive may overwrite the same buffer as soon as it starts.
        sends.iter().for_each(Outgoing::load);
        for incoming in receives {
            // SAFETY: `active` drops its calls before its operation.
            let call = unsafe { incoming.start(context) };
            active.receives.push(Receive { call, outcome: OnceLock::new() });
        }
        for outgoing in sends {
            if outgoing.mode == Mode::Buffered {
                let copy =
                    Operation::messages(comm.clone(), Vec::new(), vec![outgoing.snapshot()?]);
                detached::add_buffered(Self::start(Arc::new(copy))?)?;
            } else {
                // SAFETY: as above.
                active.others.extend(unsafe { outgoing.start(context) });
            }
        }
        // SAFETY: as above.
        active
            .others
            .extend(collective.iter().map(|collective| unsafe { collective.start(context) }));
        Ok(active)
    }

    /// Whether it has finished, after waiting up to `patience` for each of its calls. If so, the
    /// caller's buffers have the results.
    pub fn wait_for(&self, patience: Duration) -> bool {
        if self.is_finished.load(Acquire) {
            return true;
        }
        let Operation { context, receives, collective, .. } = &*self.operation;
        for (Receive { call, outcome }, incoming) in self.receives.iter().zip(receives) {
            let received = match call.as_ref().map(|call| call.wait_for(patience)) {
                Some(None) => return false,
                received => received.flatten(),
            };
            outcome.get_or_init(|| incoming.finish(context, received));
        }
        for call in &self.others {
            match call.wait_for(patience) {
                None => return false,
                Some(Ok(())) => {
                    _ = self
                        .delivered
                        .get_or_init(|| collective.iter().for_each(Collective::finish))
                }
                Some(Err(error)) => _ = self.failure.set(error.into()),
            }
        }
        self.is_finished.store(true, Release);
        true
    }

    /// The outcome of one that has finished.
    pub fn outcome(&self) -> Outcome {
        let comm = &self.operation.comm;
        let received = || self.receives.iter().filter_map(|receive| receive.outcome.get());
        let status = received().next().map_or(Status::EMPTY, |outcome| outcome.0);
        let failure =
            received().find_map(|outcome| outcome.1.as_ref().err()).or(self.failure.get());
        (status, failure.map_or(Ok(()), |error| Err(comm.own(error.clone()))))
    }

    /// One of the calls that it still waits for.
    pub(super) fn unfinished_call(&self) -> Option<&dyn InFlight> {
        let receives = self.receives.iter().filter(|receive| receive.outcome.get().is_none());
        match receives.filter_map(|receive| receive.call.as_ref()).next() {
            Some(call) => Some(call),
            None => self.others.iter().find(|call| call.test().is_none()).map(|call| call as _),
        }
    }

    /// A send goes on, since allfold cannot say whether a cancelled one will arrive.
    pub fn cancel(&self) -> Result {
        if self.operation.collective.is_some() {
            fail!(ERR_REQUEST, "a collective cannot be cancelled");
        }
        self.receives.iter().flat_map(|receive| &receive.call).for_each(Pending::cancel);
        Ok(())
    }

    /// Whether the caller's buffer is filled only when someone sees it finish.
    pub(super) fn receives_into_copy(&self) -> bool {
        self.operation.receives.iter().any(Incoming::is_copy)
    }

    pub(super) fn close_comm(&self) {
        let _ = self.operation.comm.close();
    }
}
