//! Memory and addresses.

use super::export::export_plain;
use super::prelude::*;

export!(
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
);

export_plain!(
    fn Aint_add(base: isize, offset: isize) -> isize {
        base.wrapping_add(offset)
    }

    fn Aint_diff(first: isize, second: isize) -> isize {
        first.wrapping_sub(second)
    }
);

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
