//! One-sided operations on GPU memory.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr;

#[cfg(feature = "nccl")]
use allfold::nccl::{self, DeviceTensor, GetBuffer, PutBuffer, Stream};
use allfold::{Tensor, TensorMut};

use super::communicator::Gpu;
use crate::arguments::{Checked, Out, borrow, borrow_optional, duration, natural, naturals};
use crate::call::Call;
use crate::context::Context;
use crate::dtype::{Dtype, read_dtype};
use crate::handle::{create, free};
use crate::status::{Status, guard};

/// Where a part or a buffer is. Later versions may add more.
#[repr(i32)]
pub enum Memory {
    /// In the host's memory.
    Host = 1,
    /// In the memory of the rank's GPU.
    Gpu = 2,
}

/// A window whose parts and buffers may be in GPU memory. A call with a buffer in GPU memory, and a
/// signal, is only enqueued on `stream`. A call with a buffer in host memory waits for the stream,
/// and has finished with the buffer when it returns. Any error but a refusal or a timeout of
/// allfold_gpu_window_wait_signal ends the window on every rank, as does the death of any rank.
/// If the window has links, do not free GPU memory or load a kernel while a stream has a wait, or a
/// put or get over a link, left to run: it may time out.
pub struct GpuWindow(#[cfg(feature = "nccl")] nccl::GpuWindow);

#[cfg(feature = "nccl")]
impl GpuWindow {
    unsafe fn on(window: *const Self, stream: *mut c_void) -> Checked<nccl::GpuWindow> {
        // SAFETY: the header's rules.
        unsafe { Ok(borrow(window, "window")?.0.with_stream(&Stream::from_raw(stream))) }
    }

    /// The window, and a `rank` that it has.
    unsafe fn with_rank<'a>(
        window: *const Self,
        rank: c_int,
    ) -> Checked<(&'a nccl::GpuWindow, usize)> {
        // SAFETY: the header's rules.
        let (window, rank) = (&unsafe { borrow(window, "window") }?.0, natural(rank, "rank")?);
        window
            .len_of(rank)
            .map(|_| (window, rank))
            .ok_or_else(|| format!("rank {rank} is out of range"))
    }
}

#[cfg(feature = "nccl")]
unsafe fn read_memory(memory: MaybeUninit<Memory>) -> Checked<nccl::Memory> {
    // SAFETY: C has passed an `int32_t`.
    match unsafe { memory.as_ptr().cast::<i32>().read() } {
        code if code == Memory::Host as i32 => Ok(nccl::Memory::Host),
        code if code == Memory::Gpu as i32 => Ok(nccl::Memory::Gpu),
        code => Err(format!("`memory` is {code}, which is no allfold_memory")),
    }
}

#[cfg(feature = "nccl")]
unsafe fn source<'a>(
    data: *const c_void,
    memory: MaybeUninit<Memory>,
    count: usize,
    dtype: MaybeUninit<Dtype>,
) -> Checked<PutBuffer<'a>> {
    // SAFETY: the header's rules.
    unsafe {
        Ok(match (read_memory(memory)?, read_dtype(dtype)?) {
            (nccl::Memory::Host, dtype) => Tensor::from_raw_parts(data.cast(), count, dtype).into(),
            (_, dtype) => DeviceTensor::from_raw_parts(data.cast_mut(), count, dtype).into(),
        })
    }
}

/// Allocates a window in which this rank has `count` elements in that kind of `memory`, and so many
/// `signals`, all zero. All ranks must call it with one `dtype`. The rest may differ. A rank whose
/// `gpu` is null has only host memory. The window has the time limit of `context`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_gpu_window_create(
    context: *const Context,
    gpu: *const Gpu,
    memory: MaybeUninit<Memory>,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    signals: usize,
    out: *mut *mut GpuWindow,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let out = Out::handle(out, "out");
        built_in! {
            let call = Call::new(context, ptr::null_mut())?;
            let read = |out| Ok((out, borrow_optional(gpu, "gpu")?, read_memory(memory)?, read_dtype(dtype)?));
            let (out, gpu, memory, dtype) = call.require("gpu_window_create", out.and_then(read))?;
            let gpu = gpu.map(|gpu| &gpu.0);
            out.give(GpuWindow(nccl::GpuWindow::new(call.context, gpu, memory, count, dtype, signals)?));
            Ok(())
        }
    })
}

/// Another handle on the same window, with a time limit of `seconds`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_gpu_window_with_timeout(
    window: *const GpuWindow,
    seconds: f64,
    out: *mut *mut GpuWindow,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            built_in! {
                Ok(GpuWindow(borrow(window, "window")?.0.with_timeout(duration(seconds)?)))
            }
        })
    })
}

/// `count` gets how many elements the part of `rank` has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_gpu_window_count(
    window: *const GpuWindow,
    rank: c_int,
    count: *mut usize,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            let (window, rank) = GpuWindow::with_rank(window, rank)?;
            Out::required(count, "count")?.set(window.len_of(rank).unwrap_or(0));
            Ok(())
        }
    })
}

/// `is_direct` gets whether an access to the part of `rank` is one copy, or else goes over a link.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_gpu_window_is_direct(
    window: *const GpuWindow,
    rank: c_int,
    is_direct: *mut bool,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            let (window, rank) = GpuWindow::with_rank(window, rank)?;
            Out::required(is_direct, "is_direct")?.set(window.is_direct(rank));
            Ok(())
        }
    })
}

/// Lends the device address of this rank's part, which is valid until the last handle is freed. It
/// is null if the rank gave no GPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_gpu_window_part(
    window: *const GpuWindow,
    out: *mut *mut c_void,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            let (out, part) = (Out::handle(out, "out")?, borrow(window, "window")?.0.part());
            out.set(part.map_or(ptr::null_mut(), |part| part.as_raw()));
            Ok(())
        }
    })
}

/// Writes `data`, which is in that kind of `memory`, at `offset` of rank `to`'s part. Later work on
/// the stream may reuse `data`, but it may not have landed: follow it with a signal, a flush or a
/// fence.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_gpu_window_put(
    window: *const GpuWindow,
    data: *const c_void,
    memory: MaybeUninit<Memory>,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    to: c_int,
    offset: usize,
    stream: *mut c_void,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            let data = source(data, memory, count, dtype)?;
            Ok(GpuWindow::on(window, stream)?.put(data, natural(to, "to")?, offset)?)
        }
    })
}

/// Fills `data` from `offset` of rank `from`'s part. It sees the stream's earlier puts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_gpu_window_get(
    window: *const GpuWindow,
    data: *mut c_void,
    memory: MaybeUninit<Memory>,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    from: c_int,
    offset: usize,
    stream: *mut c_void,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            let data: GetBuffer<'_> = match (read_memory(memory)?, read_dtype(dtype)?) {
                (nccl::Memory::Host, dtype) => TensorMut::from_raw_parts(data.cast(), count, dtype).into(),
                (_, dtype) => DeviceTensor::from_raw_parts(data, count, dtype).into(),
            };
            Ok(GpuWindow::on(window, stream)?.get(data, natural(from, "from")?, offset)?)
        }
    })
}

/// Adds `amount` to a `signal` of rank `to`, wrapping, once the stream's earlier work has finished
/// and its puts to that part have landed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_gpu_window_signal(
    window: *const GpuWindow,
    to: c_int,
    signal: usize,
    amount: u64,
    stream: *mut c_void,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            Ok(GpuWindow::on(window, stream)?.signal(natural(to, "to")?, signal, amount)?)
        }
    })
}

/// A put and then a signal.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_gpu_window_put_signal(
    window: *const GpuWindow,
    data: *const c_void,
    memory: MaybeUninit<Memory>,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    to: c_int,
    offset: usize,
    signal: usize,
    amount: u64,
    stream: *mut c_void,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            let (data, to) = (source(data, memory, count, dtype)?, natural(to, "to")?);
            Ok(GpuWindow::on(window, stream)?.put_signal(data, to, offset, signal, amount)?)
        }
    })
}

/// Blocks this thread, as allfold_window_wait_signal does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_gpu_window_wait_signal(
    window: *const GpuWindow,
    signal: usize,
    threshold: u64,
    from: *const c_int,
    from_count: usize,
    seconds: f64,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            let (from, limit) = (naturals(from, from_count, "from")?, duration(seconds)?);
            Ok(borrow(window, "window")?.0.wait_signal(signal, threshold, &from, limit)?)
        }
    })
}

/// Returns at once, and has the stream wait instead. `threshold` is at most 2^62. If the wait fails
/// the stream is released, so trust its results only after a synchronize has succeeded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_gpu_window_enqueue_wait_signal(
    window: *const GpuWindow,
    signal: usize,
    threshold: u64,
    from: *const c_int,
    from_count: usize,
    seconds: f64,
    stream: *mut c_void,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            let (from, limit) = (naturals(from, from_count, "from")?, duration(seconds)?);
            Ok(GpuWindow::on(window, stream)?.enqueue_wait_signal(signal, threshold, &from, limit)?)
        }
    })
}

/// `value` gets this rank's `signal` as it is now.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_gpu_window_read_signal(
    window: *const GpuWindow,
    signal: usize,
    value: *mut u64,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            Out::required(value, "value")?.set(borrow(window, "window")?.0.read_signal(signal)?);
            Ok(())
        }
    })
}

/// Waits for the stream, and sets this rank's `signal` to 0. `value`, which may be null, gets what
/// it was. A wait that another stream has yet to reach counts from 0 too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_gpu_window_reset_signal(
    window: *const GpuWindow,
    signal: usize,
    value: *mut u64,
    stream: *mut c_void,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            Out::optional(value, "value")?.set(GpuWindow::on(window, stream)?.reset_signal(signal)?);
            Ok(())
        }
    })
}

/// Waits for the work on `stream`, within the time limit. Its puts over links may not have landed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_gpu_window_synchronize(
    window: *const GpuWindow,
    stream: *mut c_void,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            Ok(GpuWindow::on(window, stream)?.synchronize()?)
        }
    })
}

/// Synchronises `stream`, and waits until its puts and signals have landed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_gpu_window_flush(
    window: *const GpuWindow,
    stream: *mut c_void,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            Ok(GpuWindow::on(window, stream)?.flush()?)
        }
    })
}

/// Waits until the puts and signals on the `stream` that each rank gives have landed. Flush any
/// other stream first. It is a collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_gpu_window_fence(
    window: *const GpuWindow,
    stream: *mut c_void,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            Ok(GpuWindow::on(window, stream)?.fence()?)
        }
    })
}

/// When the last handle is freed, enqueued accesses get 3 s to finish, and this rank's part goes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_gpu_window_free(window: *mut GpuWindow) {
    // SAFETY: the header's rules.
    unsafe { free(window) }
}
