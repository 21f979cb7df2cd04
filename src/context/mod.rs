//! What users call.

mod any;
pub(crate) mod describe;
mod detached;
mod device;
mod diagnostics;
mod endpoint;
mod error_file;
mod groups;
mod handle;
pub(crate) mod local;
mod member;
mod operations;
mod pending;
mod probe;
mod python;
pub(crate) mod recovery;
mod request;
mod scope;
mod setup;
mod status;
mod window;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "nccl")]
pub(crate) use self::any::thread_waker;
pub use self::any::{InFlight, wait_any};
pub use self::device::TcpDevice;
pub use self::diagnostics::{CallRecord, LinkKind, Traffic};
use self::member::Member;
pub use self::pending::Pending;
pub use self::probe::Message;
pub use self::recovery::Shrunk;
pub use self::request::{Outcome, Request};
pub use self::scope::Scope;
pub use self::window::Window;
use crate::execute::{Call, CallOptions};
use crate::{Operation, Precision, Received, Result};

/// One rank's handle on a group of processes.
///
/// It is cheap to clone, and may be used from any thread. Clones share the group, which closes when
/// the last is dropped.
///
/// # Errors
///
/// Every call that communicates can fail in these ways:
///
/// - [`Refused`](crate::Error::Refused), if its arguments make no sense. Nothing was sent.
/// - [`PeerLost`](crate::Error::PeerLost) or [`Unreachable`](crate::Error::Unreachable), if it needs
///   a rank that is gone.
/// - [`TimedOut`](crate::Error::TimedOut), after the [time limit](Self::with_timeout).
/// - [`Mismatch`](crate::Error::Mismatch), if the ranks made different collective calls.
/// - [`Aborted`](crate::Error::Aborted), [`Closed`](crate::Error::Closed) or
///   [`Forked`](crate::Error::Forked).
///
/// A collective that fails after it has started ends the group on every rank: all later calls get
/// the same cause, and [`shrink`](Self::shrink) makes the next group. Its inputs are unchanged. Its
/// output, or an in-place tensor, holds valid elements of no meaning.
#[derive(Clone)]
pub struct Context {
    member: Arc<Member>,
    tag: u32,
    timeout: Duration,
    precision: Precision,
    is_attended: bool,
}

impl Context {
    /// This process's number in the group, from 0.
    pub fn rank(&self) -> usize {
        self.member.group.rank
    }

    /// How many ranks the group has.
    pub fn size(&self) -> usize {
        self.member.group.size()
    }

    /// This process's number among the group's ranks on its host.
    pub fn local_rank(&self) -> usize {
        self.local_ranks().partition_point(|&rank| rank < self.rank())
    }

    /// How many of the group's ranks are on this host.
    pub fn local_size(&self) -> usize {
        self.local_ranks().len()
    }

    /// For each rank, the number of its host. Hosts are numbered from 0, in the order of their
    /// lowest ranks.
    pub fn hosts(&self) -> &[usize] {
        &self.member.group.hosts.host_of
    }

    fn local_ranks(&self) -> &[usize] {
        let hosts = &self.member.group.hosts;
        &hosts.members[hosts.host_of[self.rank()]]
    }

    /// How long a call through this handle may take.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// A handle on the same group whose calls may take `timeout`. [`Duration::MAX`] is no limit.
    /// Groups that are made through it start with that limit.
    ///
    /// A collective takes up to 0.6 s longer to fail if some ranks do not say where they are.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// How reductions through this handle round.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// A handle on the same group whose reductions round as `precision` says. All ranks must make
    /// a call with the same precision. Groups that are made through a handle start with its own.
    ///
    /// ```
    /// use allfold::{Context, Precision, ReduceOp};
    ///
    /// let context = Context::from_env()?;
    /// let mut loss = [0.25f32];
    /// context.with_precision(Precision::Reproducible).all_reduce(&mut loss, ReduceOp::Sum)?;
    /// # Ok::<(), allfold::Error>(())
    /// ```
    #[must_use]
    pub fn with_precision(&self, precision: Precision) -> Self {
        Self { precision, ..self.clone() }
    }

    /// A handle on the same group whose collectives are ordered only among those under `tag`, so
    /// that threads with different tags can use the group at once. The default is 0. These tags have
    /// nothing to do with those of messages.
    ///
    /// A group must remember how many calls it has made under each tag. That takes about 35 bytes
    /// for each run of consecutive tags with equal counts. So tags that count up by one take a fixed
    /// amount of memory, while scattered ones, such as hashes, take 35 bytes each.
    #[must_use]
    pub fn with_tag(&self, tag: u32) -> Self {
        Self { tag, ..self.clone() }
    }

    /// For bindings that wait for a request soon after starting it, as `MPI_Sendrecv` does. Requests
    /// through this handle wake no thread, which would cost more than a small call does. One that is
    /// not waited for at once advances only some milliseconds later.
    #[doc(hidden)]
    #[must_use]
    pub fn __attended(&self) -> Self {
        Self { is_attended: true, ..self.clone() }
    }

    /// Closes the group for this handle and all its clones. Unfinished requests fail. No other rank
    /// need close at the same time.
    ///
    /// # Errors
    ///
    /// What dropping cannot report: a failure of the group that no call here has returned, or
    /// [`TimedOut`](crate::Error::TimedOut) if peers did not confirm, within the peer timeout, that
    /// they have what was sent. That wait falls to the last group or handle that uses the device.
    pub fn close(self) -> Result<()> {
        self.member.close()
    }

    /// The first handle on a group that was made through this one.
    fn child(&self, member: Arc<Member>) -> Self {
        Self {
            member,
            tag: 0,
            timeout: self.timeout,
            precision: self.precision,
            is_attended: false,
        }
    }

    #[inline]
    fn options(&self) -> CallOptions {
        CallOptions { key: self.member.key, tag: self.tag, limit: self.timeout, polls: 0 }
    }

    /// Makes a blocking call.
    #[inline(never)]
    fn run(&self, call: Call<'_>) -> Result<Received> {
        // Declared before the lock, so that it is dropped after it.
        let _function = call.function();
        let mut locked = self.member.lock(Operation::named(call.name()))?;
        // SAFETY: `wait_to_the_end` forgets the request before it returns.
        match unsafe { locked.begin_blocking(self.options(), call) } {
            Some(id) => self.member.wait_to_the_end(locked, id),
            None => Ok(Received::NOTHING),
        }
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}
