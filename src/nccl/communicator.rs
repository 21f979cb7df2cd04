//! What users call.

use std::ffi::{c_int, c_void};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use allfold_transport::log;

use super::init::INIT;
use super::member::{self, Member};
use super::refusal::refused;
use super::watch::Watch;
use super::{Gpu, Stream, UniqueId, wait};
use crate::error::out_of_range;
use crate::{Context, Error, Operation, Result};

/// One rank's handle on a group of GPUs, with the stream that its calls go on.
///
/// It is cheap to clone, and may be used from any thread. Clones share the communicator. When the
/// last is dropped, enqueued work gets 3 s to finish and is then aborted. A process that exits
/// without dropping or closing it has died, as far as the other ranks can tell.
///
/// `NCCL_COMM_BLOCKING=1` makes calls several times cheaper to enqueue. In return, a call that must
/// first connect to a peer has no time limit. Init and [`synchronize`] keep theirs.
///
/// # Errors
///
/// A call is [`Refused`](Error::Refused) if its arguments make no sense, or NCCL cannot do it.
/// Nothing was enqueued, and the communicator can still be used. Any other error ends it on every
/// rank, leaves the outputs of unsynchronised calls undefined, and is what all later calls get:
///
/// - [`PeerLost`](Error::PeerLost), if a rank has died, or has left before a collective.
/// - [`TimedOut`](Error::TimedOut), after the [time limit](Self::with_timeout). It lists no ranks.
/// - [`Aborted`](Error::Aborted), if a rank aborted it or met an error of its own.
/// - [`Gpu`](Error::Gpu), for an error of NCCL's or the driver's.
/// - [`Closed`](Error::Closed), or the failure of the context that it was made from.
#[derive(Clone)]
pub struct Communicator {
    pub(super) member: Arc<Member>,
    pub(super) stream: Stream,
    pub(super) timeout: Duration,
}

impl Communicator {
    /// A communicator of `context`'s ranks, which must all call it, each with a GPU of its own. It
    /// has the context's time limit, and the default stream.
    ///
    /// # Errors
    ///
    /// Those of [a collective on the context](Context#errors) and of [any call](Self#errors).
    pub fn new(context: &Context, gpu: &Gpu) -> Result<Self> {
        let place = place(context.rank(), context.size())?;
        let made = (context.rank() == 0).then(|| UniqueId::new(gpu)).transpose();
        let mut bytes = made.iter().flatten().flat_map(UniqueId::to_bytes).collect();
        context.broadcast_bytes(&mut bytes, 0)?;
        made?;
        let id = bytes.try_into().map(UniqueId::from_bytes).map_err(|_| {
            let reason = "it could not make an NCCL unique id".into();
            Error::Aborted { operation: INIT, rank: 0, reason }
        })?;
        Self::join(gpu, &id, place, Some(Watch::start(context)?), context.timeout())
    }

    /// A communicator of the `size` ranks that call this with the same `id`, within `timeout`.
    ///
    /// With no context to tell it of a dead rank, it has only NCCL's errors and its time limit.
    ///
    /// # Errors
    ///
    /// Those of [any call](Self#errors).
    pub fn from_unique_id(
        id: &UniqueId,
        gpu: &Gpu,
        rank: usize,
        size: usize,
        timeout: Duration,
    ) -> Result<Self> {
        Self::join(gpu, id, place(rank, size)?, None, timeout)
    }

    fn join(
        gpu: &Gpu,
        id: &UniqueId,
        place: (c_int, c_int),
        watch: Option<Watch>,
        timeout: Duration,
    ) -> Result<Self> {
        let member = Arc::new(Member::join(gpu, id, place, watch, timeout)?);
        let communicator = Self { member, stream: Stream::default(), timeout };
        log!(INFO, "{communicator}");
        Ok(communicator)
    }

    /// A number that all its ranks share, and that tells it from other communicators.
    pub fn group_id(&self) -> u64 {
        self.member.group_id
    }

    /// This process's number in the group, from 0.
    pub fn rank(&self) -> usize {
        self.member.rank
    }

    /// How many ranks the group has.
    pub fn size(&self) -> usize {
        self.member.size
    }

    /// This rank's GPU, which also gives NCCL's version.
    pub fn gpu(&self) -> &Gpu {
        &self.member.gpu
    }

    /// The stream that calls through this handle go on.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// A handle on the same communicator whose calls go on `stream`. Keep it to bind the stream, or
    /// make one for a single call.
    #[must_use]
    pub fn with_stream(&self, stream: &Stream) -> Self {
        Self { member: self.member.clone(), stream: stream.clone(), timeout: self.timeout }
    }

    /// How long a synchronise may take, or a call that must first connect to a peer.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// A handle on the same communicator with this time limit. [`Duration::MAX`] is no limit.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Its `ncclComm_t`, which is valid until it fails or closes. Unless `NCCL_COMM_BLOCKING=1` is
    /// set it is non-blocking, so a call on it may return `ncclInProgress`. Do not destroy it, or
    /// use it during a call made here.
    ///
    /// # Errors
    ///
    /// Why the communicator has ended, if it has.
    pub fn as_raw(&self) -> Result<*mut c_void> {
        Ok(self.member.lock(Operation::named("as_raw"))?.handle().0)
    }

    /// Waits for all the work on this handle's stream, within its time limit. See [`synchronize`].
    ///
    /// # Errors
    ///
    /// Those of [any call](Self#errors).
    pub fn synchronize(&self) -> Result<()> {
        synchronize(&[self], self.timeout)
    }

    /// Ends the communicator, from any thread, and stops its kernels. Its calls, here and on the
    /// other ranks, fail with [`Error::Aborted`] and this `reason`. The context is not affected.
    pub fn abort(&self, reason: &str) {
        self.member.abort(reason);
    }

    /// Synchronises, and frees the communicator for this handle and all its clones. No other rank
    /// need close at the same time.
    ///
    /// # Errors
    ///
    /// Those of [any call](Self#errors). It is freed all the same.
    pub fn close(self) -> Result<()> {
        match self.synchronize().and_then(|()| self.member.close()) {
            Err(Error::Closed { .. }) => Ok(()),
            outcome => outcome,
        }
    }
}

/// Waits until the stream of each of `communicators` has finished its work, for at most `timeout`.
///
/// It watches NCCL's errors and the contexts' failure notices meanwhile. On a fault it aborts all of
/// `communicators`, since a kernel that waits for ever in one would hold up the others. So give it
/// every one that has work in flight.
///
/// # Errors
///
/// Those of [any call](Communicator#errors). A rank in one has its number in the communicator that
/// met the fault.
pub fn synchronize(communicators: &[&Communicator], timeout: Duration) -> Result<()> {
    let operation = Operation::named("synchronize");
    let members = || communicators.iter().map(|communicator| &*communicator.member);
    let is_done = || {
        let mut is_idle = true;
        for Communicator { member, stream, .. } in communicators {
            is_idle = is_idle && stream.is_idle(&member.gpu, operation)?;
        }
        // Only now, since an abort also empties a stream.
        members().try_for_each(|member| member.check_notices(operation))?;
        members().try_for_each(|member| member.check_nccl(operation))?;
        Ok(is_idle)
    };
    wait::poll(operation, timeout, is_done)
        .map_err(|error| member::fail(&members().collect::<Vec<_>>(), error))?;
    members().for_each(|member| member.synchronized.store(true, Relaxed));
    Ok(())
}

fn place(rank: usize, size: usize) -> Result<(c_int, c_int)> {
    let reason = match c_int::try_from(size) {
        Ok(count) if rank < size => return Ok((rank as c_int, count)),
        Ok(_) => out_of_range("rank", rank, size),
        Err(_) => format!("NCCL cannot number {size} ranks"),
    };
    Err(refused(INIT.name)(reason))
}

impl fmt::Display for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Member { group_id, rank, size, gpu, .. } = &*self.member;
        write!(f, "group {group_id:016x}, rank {rank} of {size}, {gpu}")
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Communicator({self})")
    }
}
