//! Starting and ending the job, and what a program can ask about the library and its host.

use std::sync::LazyLock;
use std::time::Instant;

use super::export::export_plain;
use super::prelude::*;
use crate::abi::Abi;
use crate::raise::abort;
use crate::world;

export!(
    fn Init(_count: Address, _arguments: Address) -> Result {
        world::initialize()
    }

    fn Init_thread(
        _count: Address,
        _arguments: Address,
        _required: c_int,
        provided: Pointer<c_int>,
    ) -> Result {
        world::initialize()?;
        provided.set(THREAD_MULTIPLE)
    }

    fn Finalize() -> Result {
        world::finalize()
    }

    fn Initialized(flag: Pointer<c_int>) -> Result {
        flag.set_flag(world::is_initialized())
    }

    fn Finalized(flag: Pointer<c_int>) -> Result {
        flag.set_flag(world::is_finalized())
    }

    fn Abort(_comm: Handle, code: c_int) -> Result {
        abort(&format!("MPI_Abort was called with the code {code}"), code)
    }

    fn Query_thread(provided: Pointer<c_int>) -> Result {
        provided.set(THREAD_MULTIPLE)
    }

    fn Is_thread_main(flag: WithAbi<Pointer<c_int>>) -> Result {
        // XLA makes communicators on its pool's threads, and refuses to unless it hears that.
        flag.0.set_flag(flag.1 == Abi::Trampoline || world::is_main_thread())
    }

    fn Get_version(version: Pointer<c_int>, subversion: Pointer<c_int>) -> Result {
        version.set(3)?;
        subversion.set(1)
    }

    fn Get_library_version(text: Pointer<c_char>, len: Pointer<c_int>) -> Result {
        let version = concat!("allfold ", env!("CARGO_PKG_VERSION"));
        len.set_number(text.set_text(version.as_bytes(), MAX_LIBRARY_VERSION_STRING)?)
    }

    fn Get_processor_name(text: Pointer<c_char>, len: Pointer<c_int>) -> Result {
        match std::fs::read("/proc/sys/kernel/hostname") {
            Ok(name) => len.set_number(text.set_text(name.trim_ascii(), MAX_PROCESSOR_NAME)?),
            Err(error) => fail!(ERR_OTHER, "could not read the host's name: {error}"),
        }
    }

    /// Only a profiler gives it a meaning.
    fn Pcontrol(_level: c_int) -> Result {
        Ok(())
    }
);

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

export_plain!(
    fn Wtime() -> f64 {
        EPOCH.elapsed().as_secs_f64()
    }

    fn Wtick() -> f64 {
        1e-9
    }
);
