//! Starting and ending, threads, time, memory, and Fortran's handles.

use std::sync::LazyLock;
use std::time::Instant;

use super::export::export_values;
use super::prelude::*;
use crate::abi::Abi;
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
        world::abort(&format!("MPI_Abort was called with the code {code}"), code)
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

    fn Alloc_mem(size: isize, _info: Handle, memory: Pointer<Address>) -> Result {
        let Ok(size) = usize::try_from(size) else { fail!(ERR_ARG, "the size {size} is negative") };
        // SAFETY: it takes any size.
        match Address::of(unsafe { libc::malloc(size.max(1)) }) {
            Address::NULL => fail!(ERR_NO_MEM, "there is no memory for {size} bytes"),
            start => memory.set(start),
        }
    }

    fn Free_mem(memory: Address) -> Result {
        // SAFETY: the program had it from `Alloc_mem`.
        unsafe { libc::free(memory.as_ptr().cast()) };
        Ok(())
    }

    fn Get_address(location: Address, address: Pointer<Address>) -> Result {
        address.set(location)
    }

    /// Fortran's status has C's layout.
    fn Status_c2f(from: Statuses, to: Statuses) -> Result {
        to.set(from.get()?);
        to.set_error(from.error()?);
        Ok(())
    }

    fn Status_f2c(from: Statuses, to: Statuses) -> Result {
        Status_c2f(from, to)
    }
);

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

export_values!(
    fn Wtime() -> f64 {
        EPOCH.elapsed().as_secs_f64()
    }

    fn Wtick() -> f64 {
        1e-9
    }

    fn Aint_add(base: isize, offset: isize) -> isize {
        base.wrapping_add(offset)
    }

    fn Aint_diff(first: isize, second: isize) -> isize {
        first.wrapping_sub(second)
    }
);

/// Fortran's handles are C's.
macro_rules! conversions {
    ($($name:ident)*) => {
        export_values! { $(fn $name(handle: Handle) -> usize { handle as usize })* }
    };
}

conversions! {
    Comm_c2f Comm_f2c Errhandler_c2f Errhandler_f2c File_c2f File_f2c Group_c2f Group_f2c Info_c2f
    Info_f2c Message_c2f Message_f2c Op_c2f Op_f2c Request_c2f Request_f2c Type_c2f Type_f2c Win_c2f
    Win_f2c
}

/// MPItrampoline calls it once it has loaded us.
#[unsafe(no_mangle)]
extern "C" fn mpiwrapper_export_fortran_constants_() {}

/// Whether a buffer may be in the memory of that kind of GPU.
macro_rules! no_gpus {
    ($($name:literal)*) => {$(
        const _: () = {
            #[unsafe(export_name = $name)]
            extern "C" fn is_supported() -> c_int {
                0
            }
        };
    )*};
}

no_gpus! {
    "MPIX_Query_cuda_support" "MPIX_Query_hip_support" "MPIX_Query_ze_support"
    "MPIXABI_Query_cuda_support" "MPIXABI_Query_hip_support" "MPIXABI_Query_ze_support"
}
