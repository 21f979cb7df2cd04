//! One-sided operations.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;

use allfold::{Scope, Tensor, TensorMut};

use crate::arguments::{Checked, Out, borrow, duration, natural, naturals};
use crate::call::Call;
use crate::context::Context;
use crate::dtype::{Dtype, read_dtype};
use crate::handle::free;
use crate::request::Request;
use crate::status::{Result, Status, guard};

/// Memory that the ranks of a group write and read without its owner taking part. Each rank has a
/// part: elements, and 64-bit signals. It reaches its own as any other, by naming its rank. Offsets
/// count elements. Accesses that race give a mix of old and new bytes.
pub struct Window {
    context: allfold::Context,
    /// Requests share it, since handles are freed in any order.
    window: Arc<allfold::Window>,
}

impl Window {
    #[inline]
    unsafe fn read<'a>(window: *const Self) -> Checked<&'a allfold::Window> {
        // SAFETY: the header's rules.
        unsafe { borrow(window, "window") }.map(|handle| &*handle.window)
    }

    fn start(
        &self,
        out: &Out<*mut Request>,
        call: impl for<'scope, 'a> FnOnce(
            &Scope<'scope, 'a>,
            &'a allfold::Window,
        ) -> allfold::Request<'scope>,
    ) -> Result {
        let pending = self.context.start(self.window.clone(), |scope, window| call(scope, window));
        Request::give(out, pending, |_| ())
    }
}

/// Where to put a request, if the caller wants one.
#[inline]
unsafe fn wanted(request: *mut *mut Request) -> Checked<Option<Out<*mut Request>>> {
    // SAFETY: the header's rules.
    (!request.is_null()).then(|| unsafe { Out::handle(request, "request") }).transpose()
}

/// Allocates a window in which this rank has `count` elements and so many `signals`, all zero. All
/// ranks must call it with one `dtype`. Their sizes may differ, and be 0. Calls on the window have
/// the time limit and tag of `context`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_window_create(
    context: *const Context,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    signals: usize,
    out: *mut *mut Window,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let out = Out::handle(out, "out");
        let call = Call::new(context, ptr::null_mut())?;
        let (out, dtype) =
            call.require("window", out.and_then(|out| Ok((out, read_dtype(dtype)?))))?;
        let window = call.context.window(count, dtype, signals)?.into();
        out.give(Window { context: call.context.clone(), window });
        Ok(())
    })
}

/// `count` gets how many elements the part of `rank` has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_window_count(
    window: *const Window,
    rank: c_int,
    count: *mut usize,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let Window { context, window } = borrow(window, "window")?;
        let missing = || format!("rank {rank} is out of range for a group of {}", context.size());
        let len = window.len_of(natural(rank, "rank")?).ok_or_else(missing)?;
        Out::required(count, "count")?.set(len);
        Ok(())
    })
}

/// Writes `data` at `offset` of rank `to`'s part. When it ends `data` is free, but may not have
/// landed: follow it with a signal, a flush or a fence. Puts to one rank land in order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_window_put(
    window: *const Window,
    data: *const c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    to: c_int,
    offset: usize,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let (request, handle, to) =
            (wanted(request)?, borrow(window, "window")?, natural(to, "to")?);
        let data = Tensor::from_raw_parts(data.cast(), count, read_dtype(dtype)?);
        match request {
            Some(out) => handle.start(&out, |scope, window| scope.put(window, data, to, offset)),
            None => Ok(handle.window.put(data, to, offset)?),
        }
    })
}

/// Fills `data` from `offset` of rank `from`'s part. It sees this rank's earlier puts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_window_get(
    window: *const Window,
    data: *mut c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    from: c_int,
    offset: usize,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let (request, handle, from) =
            (wanted(request)?, borrow(window, "window")?, natural(from, "from")?);
        let data = TensorMut::from_raw_parts(data.cast(), count, read_dtype(dtype)?);
        match request {
            Some(out) => handle.start(&out, |scope, window| scope.get(window, data, from, offset)),
            None => Ok(handle.window.get(data, from, offset)?),
        }
    })
}

/// Adds `amount` to a `signal` of rank `to`, wrapping, once this rank's earlier puts to that part
/// have landed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_window_signal(
    window: *const Window,
    to: c_int,
    signal: usize,
    amount: u64,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| Ok(unsafe { Window::read(window) }?.signal(natural(to, "to")?, signal, amount)?))
}

/// A put and then a signal, for the cost of one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_window_put_signal(
    window: *const Window,
    data: *const c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    to: c_int,
    offset: usize,
    signal: usize,
    amount: u64,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let data = Tensor::from_raw_parts(data.cast(), count, read_dtype(dtype)?);
        Ok(Window::read(window)?.put_signal(data, natural(to, "to")?, offset, signal, amount)?)
    })
}

/// Waits, for at most `seconds`, until this rank's `signal` is at least `threshold`. Any rank may
/// raise it, but the wait counts on the `from_count` ranks in `from`: it fails if one of them dies,
/// or once all have left or freed the window.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_window_wait_signal(
    window: *const Window,
    signal: usize,
    threshold: u64,
    from: *const c_int,
    from_count: usize,
    seconds: f64,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let from = naturals(from, from_count, "from")?;
        Ok(Window::read(window)?.wait_signal(signal, threshold, &from, duration(seconds)?)?)
    })
}

/// `value` gets this rank's `signal`. The puts that came before it can be read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_window_read_signal(
    window: *const Window,
    signal: usize,
    value: *mut u64,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        Out::required(value, "value")?.set(Window::read(window)?.read_signal(signal)?);
        Ok(())
    })
}

/// Sets this rank's `signal` to 0. `value`, which may be null, gets what it was. No addition falls
/// in between.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_window_reset_signal(
    window: *const Window,
    signal: usize,
    value: *mut u64,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        Out::optional(value, "value")?.set(Window::read(window)?.reset_signal(signal)?);
        Ok(())
    })
}

/// Waits until all of this rank's earlier puts and signals in the window have landed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_window_flush(window: *const Window) -> Status {
    // SAFETY: the header's rules.
    guard(|| Ok(unsafe { Window::read(window) }?.flush()?))
}

/// Waits until every rank's earlier puts and signals in the window have landed. It is a collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_window_fence(window: *const Window) -> Status {
    // SAFETY: the header's rules.
    guard(|| Ok(unsafe { Window::read(window) }?.fence()?))
}

/// This rank's part goes when the window and its requests are freed, and waits for nobody. Other
/// ranks that use it then get ALLFOLD_PEER_LOST. A window keeps its group open, as a handle does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_window_free(window: *mut Window) {
    // SAFETY: the header's rules.
    unsafe { free(window) }
}
