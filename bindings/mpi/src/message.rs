//! One send or receive, described once for its blocking and other forms.

use std::ffi::c_int;
use std::slice;

use allfold::{Context, DType, Filter, Message, Pending, Received};

use crate::abi::Status;
use crate::buffer::{Buffer, Bytes};
use crate::comm::{Comm, check_rank};
use crate::constants::*;
use crate::error::{Error, Result, fail};
use crate::handle::{Ref, object};

/// A message that a matched probe has claimed.
pub struct Claim {
    pub comm: Ref<Comm>,
    pub message: Message,
}

object!(Claim, "message", MESSAGE_NULL, ERR_REQUEST, |_| None);

/// A status, even of a receive that has failed.
pub type Outcome = (Status, Result);

#[inline]
pub fn check_tag(tag: c_int) -> Result<u32> {
    let Ok(tag) = u32::try_from(tag) else { fail!(ERR_TAG, "the tag {tag} is negative") };
    Ok(tag)
}

/// A ready send is a standard one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Standard,
    Synchronous,
    Buffered,
}

pub struct Outgoing {
    data: Bytes,
    /// None for `MPI_PROC_NULL`.
    to: Option<usize>,
    tag: u32,
    pub mode: Mode,
}

impl Outgoing {
    #[inline(always)]
    pub fn new(comm: &Comm, buffer: &Buffer, to: c_int, tag: c_int, mode: Mode) -> Result<Self> {
        Self::of(comm, Bytes::new(slice::from_ref(buffer), DType::U8)?, to, tag, mode)
    }

    /// A standard send whose buffer may be the one that `incoming` fills.
    #[inline(always)]
    pub fn beside(
        incoming: &Incoming,
        comm: &Comm,
        buffer: &Buffer,
        to: c_int,
        tag: c_int,
    ) -> Result<Self> {
        let data = Bytes::apart_from(&incoming.data, slice::from_ref(buffer), DType::U8)?;
        Self::of(comm, data, to, tag, Mode::Standard)
    }

    #[inline(always)]
    fn of(comm: &Comm, data: Bytes, to: c_int, tag: c_int, mode: Mode) -> Result<Self> {
        let tag = check_tag(tag)?;
        if to == PROC_NULL {
            // At the edge of a grid, the buffer may not exist.
            return Ok(Self { data: Bytes::NONE, to: None, tag, mode });
        }
        Ok(Self { data, to: Some(check_rank(to, comm.size())?), tag, mode })
    }

    /// Reads the caller's buffer, for [`snapshot`](Self::snapshot) or [`start`](Self::start).
    pub fn load(&self) {
        self.data.load();
    }

    /// A standard send of a copy of the data.
    pub fn snapshot(&self) -> Result<Self> {
        let data = Bytes::scratch(self.data.len())?;
        data.fill_from(&self.data);
        Ok(Self { data, to: self.to, tag: self.tag, mode: Mode::Standard })
    }

    #[inline(always)]
    pub fn run(&self, context: &Context) -> Result {
        let Some(to) = self.to else { return Ok(()) };
        self.data.load();
        // SAFETY: the call ends before this returns.
        let data = unsafe { self.data.tensor(DType::U8) };
        match self.mode {
            Mode::Synchronous => Ok(context.send_synchronous(data, to, self.tag)?),
            _ => Ok(context.send(data, to, self.tag)?),
        }
    }

    /// Runs it together with `incoming`. A small send ends as it starts, so nothing is allocated.
    #[inline(always)]
    pub fn run_beside(&self, incoming: &Incoming, context: &Context) -> Outcome {
        self.load();
        // SAFETY: the call ends before this returns.
        let send = unsafe { self.start(&context.__attended()) };
        let (status, received) = incoming.run(context);
        let sent = send.map_or(Ok(()), |send| send.wait());
        (status, received.and(sent.map_err(Error::from)))
    }

    /// # Safety
    ///
    /// `self` outlives the result.
    pub unsafe fn start(&self, context: &Context) -> Option<Pending<()>> {
        let to = self.to?;
        // SAFETY: the caller's promise.
        let data = unsafe { self.data.tensor(DType::U8) };
        Some(context.start((), |scope, ()| match self.mode {
            Mode::Synchronous => scope.send_synchronous(data, to, self.tag),
            _ => scope.send(data, to, self.tag),
        }))
    }
}

/// Which messages a receive or a probe takes. None stands for any.
#[derive(Clone, Copy)]
pub struct Pattern {
    source: Option<usize>,
    tag: Option<u32>,
}

impl Pattern {
    /// None for `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn new(comm: &Comm, source: c_int, tag: c_int) -> Result<Option<Self>> {
        let tag = if tag == ANY_TAG { None } else { Some(check_tag(tag)?) };
        let source = match source {
            PROC_NULL => return Ok(None),
            ANY_SOURCE => None,
            _ => Some(check_rank(source, comm.size())?),
        };
        Ok(Some(Self { source, tag }))
    }

    #[inline(always)]
    pub fn filter(self) -> Filter {
        let any = Filter::any();
        // The rank that has died may be the one that would have sent.
        let filter =
            if let Some(source) = self.source { any.source(source) } else { any.fail_on_loss() };
        if let Some(tag) = self.tag { filter.tag(tag) } else { filter }
    }
}

pub struct Incoming {
    data: Bytes,
    from: Origin,
}

enum Origin {
    Nobody,
    Matching(Pattern),
    Claimed(Ref<Claim>),
}

/// Makes the receive on a context, where it blocks, or on a scope, where it starts.
macro_rules! receive {
    ($on:expr, $data:expr, $from:expr) => {
        match $from {
            Origin::Matching(pattern) => $on.recv_matching($data, pattern.filter().truncate()),
            Origin::Claimed(claim) => $on.recv_claimed($data, &claim.message),
            Origin::Nobody => unreachable!("it has nothing to receive"),
        }
    };
}

impl Incoming {
    #[inline(always)]
    pub fn new(comm: &Comm, buffer: &Buffer, source: c_int, tag: c_int) -> Result<Self> {
        let from = Pattern::new(comm, source, tag)?.map_or(Origin::Nobody, Origin::Matching);
        Ok(Self { data: Bytes::new(slice::from_ref(buffer), DType::U8)?, from })
    }

    /// With no claim, it is a receive from `MPI_PROC_NULL`.
    pub fn claimed(buffer: &Buffer, claim: Option<Ref<Claim>>) -> Result<Self> {
        let from = claim.map_or(Origin::Nobody, Origin::Claimed);
        Ok(Self { data: Bytes::new(slice::from_ref(buffer), DType::U8)?, from })
    }

    /// Whether [`finish`](Self::finish) needs the outcome of a call.
    #[inline]
    fn needs_call(&self) -> bool {
        match &self.from {
            Origin::Nobody => false,
            Origin::Matching(_) => true,
            Origin::Claimed(claim) => claim.message.envelope().bytes <= self.data.len(),
        }
    }

    /// Whether the caller's buffer is filled only by [`finish`](Self::finish).
    pub fn is_copy(&self) -> bool {
        self.data.is_copy()
    }

    #[inline(always)]
    pub fn run(&self, context: &Context) -> Outcome {
        // SAFETY: the call ends before this returns.
        let data = unsafe { self.data.tensor_mut(DType::U8) };
        self.finish(context, self.needs_call().then(|| receive!(context, data, &self.from)))
    }

    /// # Safety
    ///
    /// `self` outlives the result.
    pub unsafe fn start(&self, context: &Context) -> Option<Pending<(), Received>> {
        // SAFETY: the caller's promise.
        let data = unsafe { self.data.tensor_mut(DType::U8) };
        self.needs_call().then(|| context.start((), |scope, ()| receive!(scope, data, &self.from)))
    }

    /// Delivers what the call received, if there was one.
    #[inline(always)]
    pub fn finish(&self, context: &Context, outcome: Option<allfold::Result<Received>>) -> Outcome {
        match (outcome, &self.from) {
            (Some(Ok(received)), _) => {
                self.data.store(received.bytes);
                (received.into(), Ok(()))
            }
            (Some(Err(error)), _) => self.fail(error),
            (None, Origin::Claimed(claim)) => self.truncate_claimed(context, &claim.message),
            (None, _) => (Status::NO_PROC, Ok(())),
        }
    }

    #[cold]
    fn fail(&self, error: allfold::Error) -> Outcome {
        match error {
            allfold::Error::Cancelled { .. } => {
                (Status { is_cancelled: true, ..Status::EMPTY }, Ok(()))
            }
            allfold::Error::TooLong { rank, tag, length, .. } => self.truncated(rank, tag, length),
            _ => (Status::EMPTY, Err(error.into())),
        }
    }

    /// allfold would keep a claimed message that is too long, so this receives it whole.
    #[cold]
    fn truncate_claimed(&self, context: &Context, message: &Message) -> Outcome {
        let receive = || -> Result<Received> {
            let whole = Bytes::scratch(message.envelope().bytes)?;
            // SAFETY: the call ends before `whole` is dropped.
            let received = context.recv_claimed(unsafe { whole.tensor_mut(DType::U8) }, message)?;
            self.data.fill_from(&whole);
            Ok(received)
        };
        match receive() {
            Ok(Received { source, tag, bytes, .. }) => self.truncated(source, tag, bytes),
            Err(error) => (Status::EMPTY, Err(error)),
        }
    }

    /// Delivers the front of a message of `len` bytes.
    fn truncated(&self, source: usize, tag: u32, len: usize) -> Outcome {
        let bytes = self.data.len();
        self.data.store(bytes);
        let status = Status { source: source as c_int, tag: tag as c_int, bytes, ..Status::EMPTY };
        let text =
            format!("the message from rank {source} has {len} bytes, but the buffer holds {bytes}");
        (status, Err(Error::new(ERR_TRUNCATE, text)))
    }
}
