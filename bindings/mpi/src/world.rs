//! The start and the end of the job.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::{self, ThreadId};
use std::time::Duration;

use allfold::Context;

use crate::collective::Collective;
use crate::comm::{Comm, SELF, WORLD};
use crate::constants::*;
use crate::error::{Result, fail, lock};
use crate::handle::Ref;
use crate::request::{Request, detached};

/// The thread of each `MPI_Init` that awaits its `MPI_Finalize`. JAX makes both calls, whether or not
/// the program has.
static STARTS: Mutex<Vec<ThreadId>> = Mutex::new(Vec::new());
static IS_FINALIZED: AtomicBool = AtomicBool::new(false);

pub fn is_initialized() -> bool {
    WORLD.get().is_some()
}

pub fn is_finalized() -> bool {
    IS_FINALIZED.load(Acquire)
}

pub fn is_main_thread() -> bool {
    lock(&STARTS).first() == Some(&thread::current().id())
}

pub fn initialize() -> Result {
    let mut starts = lock(&STARTS);
    if is_finalized() {
        fail!(ERR_OTHER, "MPI cannot start again after MPI_Finalize");
    } else if !is_initialized() {
        let mut context = Context::from_env()?;
        // A call in MPI may wait for any time.
        if std::env::var("ALLFOLD_TIMEOUT").unwrap_or_default().trim().is_empty() {
            context = context.with_timeout(Duration::MAX);
        }
        let world = Comm::world(context)?;
        let alone = world.subset(&[world.rank()], 0)?;
        *lock(&world.name) = "MPI_COMM_WORLD".into();
        *lock(&alone.name) = "MPI_COMM_SELF".into();
        let _ = (SELF.set(alone), WORLD.set(world));
    }
    starts.push(thread::current().id());
    Ok(())
}

pub fn finalize() -> Result {
    let mut starts = lock(&STARTS);
    match starts.len() {
        0 => fail!(ERR_OTHER, "MPI has not started, or has ended already"),
        1 => drop(starts),
        _ => {
            starts.pop();
            return Ok(());
        }
    }
    let (world, alone) = (Ref::<Comm>::find(COMM_WORLD)?, Ref::<Comm>::find(COMM_SELF)?);
    // Libraries use these attributes' callbacks to finish their own communication.
    let deleted = alone.attributes.clear(COMM_SELF).and(world.attributes.clear(COMM_WORLD));
    // Until every rank is here, one may still probe for this one's messages, or receive a freed send.
    let met = Collective::last().and_then(|last| last.run(&world.context));
    detached::end_all();
    for comm in Ref::<Comm>::all().iter().chain([&alone]) {
        let _ = comm.close();
    }
    Ref::<Request>::all().iter().for_each(Ref::remove);
    let closed = world.close();
    lock(&STARTS).clear();
    IS_FINALIZED.store(true, Release);
    deleted.and(met).and(closed)
}
