//! What becomes of an error: the program's handler gets it, or it ends the job.

use std::ffi::c_int;
use std::io::Write;

use crate::comm::{Comm, WORLD};
use crate::constants::{COMM_WORLD, Handle};
use crate::error::{Error, lock, text_of};
use crate::handle::Ref;
use crate::handler::ErrorHandler;
use crate::world::is_finalized;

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
    // SAFETY: both take these arguments. `exit` would run the program's handlers, which may call MPI.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        libc::_exit(status)
    }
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
