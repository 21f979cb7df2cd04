//! Makes an NCCL communicator within a time limit.
//!
//! The init runs on a thread of its own, the communicator's worker. `NCCL_COMM_BLOCKING=1` overrides
//! our configuration, and the caller can then only leave that thread behind.

use std::ffi::c_int;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::Duration;

use allfold_transport::log;

use super::ffi::nccl::{Config, Progress, RawUniqueId};
use super::ffi::{Handle, call};
use super::raw::{self, RawComm};
use super::worker::{Job, Worker};
use super::{Gpu, UniqueId, wait};
use crate::{Error, Operation, Result};

pub(super) const INIT: Operation = Operation::named("communicator init");

/// Joins the communicator `id` as a rank of so many, unless `limit` passes or `check` fails first.
pub(super) fn run(
    gpu: &Gpu,
    id: &UniqueId,
    place: (c_int, c_int),
    limit: Duration,
    check: impl Fn() -> Result<()>,
) -> Result<RawComm> {
    // With no room in the channel, exactly one of the two threads ends up with the communicator.
    let ((report, outcome), (worker, queue)) = (mpsc::sync_channel(0), Worker::new());
    let (on, id) = (gpu.clone(), *id);
    let thread = wait::spawn("allfold-nccl", move || {
        let mut handle = Handle::NULL;
        let joined =
            join(&on, &id, place, &mut handle, &queue).map(|is_blocking| (handle, is_blocking));
        if report.send(joined.clone()).is_ok() && joined.is_ok() {
            return queue.into_iter().for_each(|job| job());
        }
        // SAFETY: no other thread has the handle.
        if let Err(error) = unsafe { raw::abort(&on, INIT, handle) } {
            log!(WARN, "{error}");
        }
    })?;
    let mut facts = None;
    let waited = wait::poll(INIT, limit, || {
        facts = outcome.try_recv().ok().transpose()?;
        if facts.is_some() { Ok(true) } else { check().map(|()| false) }
    });
    let Some((handle, is_blocking)) = facts else {
        drop((outcome, worker));
        wait::clean_up([move || thread.join().or(Ok(()))]);
        return Err(waited.expect_err("only the thread's report ends the wait well"));
    };
    if is_blocking {
        log!(
            WARN,
            "NCCL_COMM_BLOCKING is set, so a call that must first connect to a peer has no time limit"
        );
    }
    // SAFETY: the worker made it, and has handed it over.
    Ok(unsafe { RawComm::new(gpu, handle, is_blocking, worker) })
}

/// Sets `handle`, and waits until it is ready or the caller has dropped the `queue`. True if it is blocking.
fn join(
    gpu: &Gpu,
    id: &UniqueId,
    (rank, size): (c_int, c_int),
    handle: &mut Handle,
    queue: &Receiver<Job<'static>>,
) -> Result<bool> {
    let (id, mut config) = (RawUniqueId(id.to_bytes()), Config::NON_BLOCKING);
    // SAFETY: it copies the configuration, and sets the handle before it returns.
    let started = gpu.enter(INIT, || unsafe {
        call!(gpu.nccl(), INIT, ncclCommInitRankConfig(handle, size, id, rank, &mut config))
    })?;
    wait::poll(INIT, Duration::MAX, || match queue.try_recv() {
        Err(TryRecvError::Disconnected) => Err(Error::Cancelled { operation: INIT }),
        // SAFETY: the communicator exists.
        _ => Ok(unsafe { raw::progress(gpu, INIT, *handle) }? == Progress::Done),
    })?;
    // The variable may also come from NCCL's own files, so only the result tells.
    Ok(started == Progress::Done)
}
