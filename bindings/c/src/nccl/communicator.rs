//! GPUs and communicators.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

#[cfg(feature = "nccl")]
use allfold::nccl::{self, Stream, UniqueId};

use crate::arguments::{Checked, Out, abort_reason, array, borrow, duration, natural, to_int};
use crate::call::Call;
use crate::context::Context;
use crate::handle::{create, free};
use crate::options::Options;
use crate::status::{Status, guard, guard_or};

/// The bytes in an ncclUniqueId.
pub const ALLFOLD_NCCL_ID_BYTES: usize = 128;

/// A GPU, with NCCL and the CUDA driver loaded.
pub struct Gpu(#[cfg(feature = "nccl")] pub(super) nccl::Gpu);

/// One rank's handle on a group of GPUs.
pub struct Communicator(#[cfg(feature = "nccl")] nccl::Communicator);

#[cfg(feature = "nccl")]
impl Communicator {
    pub(super) unsafe fn on(nccl: *const Self, stream: *mut c_void) -> Checked<nccl::Communicator> {
        // SAFETY: the header's rules.
        unsafe { Ok(borrow(nccl, "nccl")?.0.with_stream(&Stream::from_raw(stream))) }
    }
}

/// Opens the GPU that CUDA numbers `ordinal`, with the NCCL at ALLFOLD_NCCL_PATH or else the
/// system's. In a build without the feature `nccl`, this and every allfold_nccl_ call is
/// ALLFOLD_UNSUPPORTED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_gpu_open(
    options: *const Options,
    ordinal: c_int,
    out: *mut *mut Gpu,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            built_in! {
                Ok(Gpu(nccl::Gpu::open(&Options::read(options)?, natural(ordinal, "ordinal")?)?))
            }
        })
    })
}

/// Frees the handle. Null is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_gpu_free(gpu: *mut Gpu) {
    // SAFETY: the header's rules.
    unsafe { free(gpu) }
}

/// A communicator of the context's ranks, which must all call it, each with a GPU of its own. It
/// has the context's time limit, and learns of dead ranks through it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_nccl_create(
    context: *const Context,
    gpu: *const Gpu,
    out: *mut *mut Communicator,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let out = Out::handle(out, "out");
        built_in! {
            let call = Call::new(context, ptr::null_mut())?;
            let out = call.require("nccl_create", out)?;
            let gpu = call.require("nccl_create", borrow(gpu, "gpu"))?;
            out.give(Communicator(nccl::Communicator::new(call.context, &gpu.0)?));
            Ok(())
        }
    })
}

/// Writes a new id's ALLFOLD_NCCL_ID_BYTES to `id`. It serves one communicator, and this process
/// must live until that is made.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_nccl_unique_id(gpu: *const Gpu, id: *mut c_void) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            let id = Out::required(id.cast::<[u8; ALLFOLD_NCCL_ID_BYTES]>(), "id")?;
            id.set(UniqueId::new(&borrow(gpu, "gpu")?.0)?.to_bytes());
            Ok(())
        }
    })
}

/// A communicator of the `size` ranks that give the same `id`, with a time limit of `seconds`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_nccl_from_unique_id(
    id: *const c_void,
    gpu: *const Gpu,
    rank: c_int,
    size: c_int,
    seconds: f64,
    out: *mut *mut Communicator,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            built_in! {
                let (id, gpu) = (UniqueId::from_bytes(*borrow(id.cast(), "id")?), &borrow(gpu, "gpu")?.0);
                let (rank, size, limit) = (natural(rank, "rank")?, natural(size, "size")?, duration(seconds)?);
                Ok(Communicator(nccl::Communicator::from_unique_id(&id, gpu, rank, size, limit)?))
            }
        })
    })
}

/// This process's number in the group, or -1 if this fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_nccl_rank(nccl: *const Communicator) -> c_int {
    // SAFETY: the header's rules.
    guard_or(-1, || unsafe {
        built_in! {
            Ok(to_int(borrow(nccl, "nccl")?.0.rank()))
        }
    })
}

/// How many ranks the group has, or -1 if this fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_nccl_size(nccl: *const Communicator) -> c_int {
    // SAFETY: the header's rules.
    guard_or(-1, || unsafe {
        built_in! {
            Ok(to_int(borrow(nccl, "nccl")?.0.size()))
        }
    })
}

/// Writes the communicator's group id, rank, size, GPU and NCCL version to `text`, as one line of at
/// most `capacity` bytes with its final zero. 400 bytes hold any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_nccl_describe(
    nccl: *const Communicator,
    text: *mut c_char,
    capacity: usize,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            let room = capacity.checked_sub(1).ok_or_else(|| "`capacity` is 0".to_owned())?;
            let line = borrow(nccl, "nccl")?.0.to_string();
            Out::required(text.cast::<u8>(), "text")?.set_all(line.bytes().take(room).chain([0]));
            Ok(())
        }
    })
}

/// Another handle on the same communicator, with a time limit of `seconds`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_nccl_with_timeout(
    nccl: *const Communicator,
    seconds: f64,
    out: *mut *mut Communicator,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            built_in! {
                Ok(Communicator(borrow(nccl, "nccl")?.0.with_timeout(duration(seconds)?)))
            }
        })
    })
}

/// Lends its ncclComm_t, which is non-blocking, and valid until it fails or closes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_nccl_raw(
    nccl: *const Communicator,
    out: *mut *mut c_void,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            Out::handle(out, "out")?.set(borrow(nccl, "nccl")?.0.as_raw()?);
            Ok(())
        }
    })
}

/// Waits for the work on `stream`, within the time limit. If a rank has died it names the rank, and
/// stops the kernels. A stream is a cudaStream_t, or null for the default, but not
/// cudaStreamPerThread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_nccl_synchronize(
    nccl: *const Communicator,
    stream: *mut c_void,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            Ok(Communicator::on(nccl, stream)?.synchronize()?)
        }
    })
}

/// Waits for `count` communicators, each on its stream, for up to `seconds`. A fault aborts them
/// all, since one's stuck kernel would hold up the others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_nccl_synchronize_all(
    communicators: *const *const Communicator,
    streams: *const *mut c_void,
    count: usize,
    seconds: f64,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            let streams = array(streams, count, "streams")?;
            let pairs = array(communicators, count, "communicators")?.iter().zip(streams);
            let all = pairs.map(|(&nccl, &stream)| Communicator::on(nccl, stream));
            let all = all.collect::<Checked<Vec<_>>>()?;
            Ok(nccl::synchronize(&Vec::from_iter(&all), duration(seconds)?)?)
        }
    })
}

/// Ends the communicator on every rank, and stops its kernels. `reason` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_nccl_abort(
    nccl: *const Communicator,
    reason: *const c_char,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            borrow(nccl, "nccl")?.0.abort(&abort_reason(reason));
            Ok(())
        }
    })
}

/// Synchronises `stream`, and closes the communicator for all its handles, which must still be
/// freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_nccl_close(
    nccl: *const Communicator,
    stream: *mut c_void,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            Ok(Communicator::on(nccl, stream)?.close()?)
        }
    })
}

/// When the last handle is freed, enqueued work gets 3 s to finish and is then aborted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_nccl_free(nccl: *mut Communicator) {
    // SAFETY: the header's rules.
    unsafe { free(nccl) }
}
