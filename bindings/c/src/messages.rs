//! Tagged messages between two ranks.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use allfold::{Error, Received};

use crate::arguments::{Out, naturals, to_int};
use crate::call::{Call, submit};
use crate::context::Context;
use crate::dtype::Dtype;
use crate::request::Request;
use crate::status::{Status, guard};

/// Sends `data` to rank `to`, which may be this one. Messages from one rank under one `tag` arrive
/// in order. A send of over 64 KiB may wait for its receive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_send(
    context: *const Context,
    data: *const c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    to: c_int,
    tag: u32,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let mut call = Call::typed(context, dtype, request)?;
        let (to, data) = (call.rank(to, "to"), call.input(data, count));
        submit!(call.send(data, to, tag))
    })
}

/// Like allfold_send, but ends only once a receive has the message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_send_synchronous(
    context: *const Context,
    data: *const c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    to: c_int,
    tag: u32,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let mut call = Call::typed(context, dtype, request)?;
        let (to, data) = (call.rank(to, "to"), call.input(data, count));
        submit!(call.send_synchronous(data, to, tag))
    })
}

/// Receives the next message from rank `from` under `tag` into the front of `data`. `length`, which
/// may be null, gets the message's size in bytes, on ALLFOLD_TOO_LONG too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_recv(
    context: *const Context,
    data: *mut c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    from: c_int,
    tag: u32,
    length: *mut usize,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let mut call = Call::typed(context, dtype, request)?;
        let length = call.note(Out::optional(length, "length")).unwrap_or_default();
        let (from, data) = (call.rank(from, "from"), call.output(data, count));
        submit!(call.recv(data, from, tag), report(Out::default(), length))
    })
}

/// Like allfold_recv, from whichever of the `from_count` ranks in `from` sent first. `source`,
/// which may be null, gets that rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_recv_any(
    context: *const Context,
    data: *mut c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    from: *const c_int,
    from_count: usize,
    tag: u32,
    source: *mut c_int,
    length: *mut usize,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let mut call = Call::typed(context, dtype, request)?;
        let source = call.note(Out::optional(source, "source")).unwrap_or_default();
        let length = call.note(Out::optional(length, "length")).unwrap_or_default();
        let from = call.note(naturals(from, from_count, "from")).unwrap_or_default();
        let data = call.output(data, count);
        submit!(call.recv_any(data, &from, tag), report(source, length))
    })
}

fn report(source: Out<c_int>, length: Out<usize>) -> impl FnOnce(&allfold::Result<Received>) {
    move |outcome| {
        if let Ok(Received { source: rank, bytes, .. })
        | Err(Error::TooLong { rank, length: bytes, .. }) = outcome
        {
            source.set(to_int(*rank));
            length.set(*bytes);
        }
    }
}
