//! The collectives that only move elements.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use crate::call::{Call, submit};
use crate::context::Context;
use crate::dtype::Dtype;
use crate::request::Request;
use crate::status::{Status, guard};

/// Ends once every rank has entered it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_barrier(
    context: *const Context,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let call = Call::new(context, request)?;
        call.require("barrier", Ok(()))?;
        submit!(call.barrier())
    })
}

/// Copies the root's `data` into every other rank's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_broadcast(
    context: *const Context,
    data: *mut c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    root: c_int,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let mut call = Call::typed(context, dtype, request)?;
        let (root, data) = (call.rank(root, "root"), call.output(data, count));
        submit!(call.broadcast(data, root))
    })
}

/// Fills `output` with every rank's `count` elements of `input`, in the order of their ranks.
/// `input` may be this rank's block of `output`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_all_gather(
    context: *const Context,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let mut call = Call::typed(context, dtype, request)?;
        let (total, before) = (call.for_all(count), count.saturating_mul(call.context.rank()));
        if input.addr() == call.span(output, before).end {
            let data = call.output(output, total);
            return submit!(call.all_gather_in_place(data));
        }
        let (input, output) = call.apart((input, count), (output, total));
        submit!(call.all_gather(input, output))
    })
}

/// Fills `output` with every rank's `input`, where rank r's has `counts[r]` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_all_gather_uneven(
    context: *const Context,
    input: *const c_void,
    output: *mut c_void,
    counts: *const usize,
    dtype: MaybeUninit<Dtype>,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let mut call = Call::typed(context, dtype, request)?;
        let (counts, total) = call.counts(counts, "counts");
        let (input, output) = call.apart((input, counts[call.context.rank()]), (output, total));
        submit!(call.all_gather_uneven(input, output, &counts))
    })
}

/// Fills the root's `output` with every rank's `count` elements of `input`. The other ranks'
/// `output` is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_gather(
    context: *const Context,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    root: c_int,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let mut call = Call::typed(context, dtype, request)?;
        let root = call.rank(root, "root");
        let total = if call.is_root(root) { call.for_all(count) } else { 0 };
        let (input, output) = call.apart((input, count), (output, total));
        submit!(call.gather(input, output, root))
    })
}

/// Like allfold_gather, where rank r's `count` is the root's `counts[r]`. The other ranks' `counts`
/// is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_gather_uneven(
    context: *const Context,
    input: *const c_void,
    count: usize,
    output: *mut c_void,
    counts: *const usize,
    dtype: MaybeUninit<Dtype>,
    root: c_int,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let mut call = Call::typed(context, dtype, request)?;
        let root = call.rank(root, "root");
        let (counts, total) =
            if call.is_root(root) { call.counts(counts, "counts") } else { (Vec::new(), 0) };
        let (input, output) = call.apart((input, count), (output, total));
        submit!(call.gather_uneven(input, output, &counts, root))
    })
}

/// Gives rank r block r of the root's `input`, each of `count` elements. The other ranks' `input`
/// is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_scatter(
    context: *const Context,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    root: c_int,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let mut call = Call::typed(context, dtype, request)?;
        let root = call.rank(root, "root");
        let total = if call.is_root(root) { call.for_all(count) } else { 0 };
        let (input, output) = call.apart((input, total), (output, count));
        submit!(call.scatter(input, output, root))
    })
}

/// Like allfold_scatter, where rank r's `count` is the root's `counts[r]`. The other ranks'
/// `counts` is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_scatter_uneven(
    context: *const Context,
    input: *const c_void,
    counts: *const usize,
    output: *mut c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    root: c_int,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let mut call = Call::typed(context, dtype, request)?;
        let root = call.rank(root, "root");
        let (counts, total) =
            if call.is_root(root) { call.counts(counts, "counts") } else { (Vec::new(), 0) };
        let (input, output) = call.apart((input, total), (output, count));
        submit!(call.scatter_uneven(input, &counts, output, root))
    })
}

/// Sends block r of `input` to rank r, and fills block r of `output` from it. Each block has
/// `count` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_all_to_all(
    context: *const Context,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let mut call = Call::typed(context, dtype, request)?;
        let total = call.for_all(count);
        let (input, output) = call.apart((input, total), (output, total));
        submit!(call.all_to_all(input, output))
    })
}

/// Like allfold_all_to_all, sending `input_counts[r]` elements to rank r and receiving
/// `output_counts[r]` from it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_all_to_all_uneven(
    context: *const Context,
    input: *const c_void,
    input_counts: *const usize,
    output: *mut c_void,
    output_counts: *const usize,
    dtype: MaybeUninit<Dtype>,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let mut call = Call::typed(context, dtype, request)?;
        let (input_counts, sent) = call.counts(input_counts, "input_counts");
        let (output_counts, received) = call.counts(output_counts, "output_counts");
        let (input, output) = call.apart((input, sent), (output, received));
        submit!(call.all_to_all_uneven(input, &input_counts, output, &output_counts))
    })
}
