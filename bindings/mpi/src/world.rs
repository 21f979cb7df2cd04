//! The start and the end of the job, and what becomes of an error.

use std::ffi::c_int;
use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::{self, ThreadId};
use std::time::Duration;

use allfold::Context;

use crate::collective::Collective;
use crate::comm::{Comm, ErrorHandler, SELF, WORLD};
use crate::constants::*;
use crate::error::{Error, Result, fail, lock, text_of};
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

/// Says `reason`, gives it to the other ranks, and exits. MPI requires this of us, though allfold
/// itself never prints or exits.
pub fn abort(reason: &str, status: c_int) -> ! {
    let rank = WORLD.get().map(|world| format!("rank {}: ", world.rank())).unwrap_or_default();
    let _ = std::io::stderr().write_all(format!("allfold: {rank}{reason}\n").as_bytes());
    if let Some(world) = WORLD.get() {
        for comm in Ref::<Comm>::all() {
            comm.context.abort(reason);
        }
        world.context.abort(reason);
        // A call that fails waits briefly until the other ranks have been told why.
        let _ = world.context.barrier();
    }
    std::process::exit(status)
}

/// Passes the error of `function` to the handler of its communicator, and returns its code.
#[cold]
pub fn raise(mut error: Error, function: &str, comm: Option<Handle>) -> c_int {
    let handles = [error.comm(), comm, Some(COMM_WORLD)];
    let Some(comm) =
        handles.into_iter().flatten().find_map(|handle| Ref::<Comm>::find(handle).ok())
    else {
        let is_start = function.starts_with("MPI_Init");
        error.add_note(if is_start {
            "MPI could not start"
        } else {
            "MPI_Init has not been called"
        });
        abort(&String::from_utf8_lossy(&text_of(error.code(function))), 1);
    };
    let renumbered = |&rank: &usize| {
        let in_world = comm.group.0.get(rank).filter(|&&in_world| in_world != rank)?;
        Some(format!("rank {rank} is rank {in_world}"))
    };
    let renumbered: Vec<_> = error.ranks().iter().filter_map(renumbered).collect();
    if !renumbered.is_empty() {
        error.add_note(format_args!("in MPI_COMM_WORLD, {}", renumbered.join(", ")));
    }
    if is_finalized() && function != "MPI_Finalize" {
        error.add_note("MPI_Finalize has been called");
    }
    let code = error.code(function);
    call_handler(&comm, code);
    code
}

pub fn call_handler(comm: &Ref<Comm>, mut code: c_int) {
    let handler = lock(&comm.handler).clone();
    match *handler {
        ErrorHandler::Return => {}
        ErrorHandler::Fatal => abort(&String::from_utf8_lossy(&text_of(code)), 1),
        // SAFETY: the program gave the function for this use.
        ErrorHandler::Custom(function) => unsafe {
            function(&mut (comm.handle() as usize), &mut code)
        },
    }
}
