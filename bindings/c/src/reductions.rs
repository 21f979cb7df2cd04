//! The collectives that combine elements.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr;

use crate::arguments::{Checked, array};
use crate::call::{Call, overlap, submit};
use crate::context::Context;
use crate::dtype::Dtype;
use crate::op::Op;
use crate::request::Request;
use crate::status::{Status, guard};

/// Fills `output` with the element-wise reduction of every rank's `input`. All ranks get the same
/// bits. `input` may be `output`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_all_reduce(
    context: *const Context,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    op: MaybeUninit<Op>,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let mut call = Call::typed(context, dtype, request)?;
        let op = call.op(op);
        if ptr::eq(input, output) {
            let data = call.output(output, count);
            return submit!(call.all_reduce(data, op));
        }
        let (input, output) = call.apart((input, count), (output, count));
        submit!(call.all_reduce_into(input, output, op))
    })
}

/// All-reduces `buffer_count` buffers in place, in far fewer messages than one call each.
/// `buffers[i]` has `counts[i]` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_all_reduce_many(
    context: *const Context,
    buffers: *const *mut c_void,
    counts: *const usize,
    buffer_count: usize,
    dtype: MaybeUninit<Dtype>,
    op: MaybeUninit<Op>,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let mut call = Call::typed(context, dtype, request)?;
        let op = call.op(op);
        let starts = call.note(array(buffers, buffer_count, "buffers")).unwrap_or_default();
        let counts = call.note(array(counts, buffer_count, "counts")).unwrap_or_default();
        call.note(check_apart(&call, starts, counts));
        let mut tensors: Vec<_> =
            starts.iter().zip(counts).map(|(&start, &count)| call.output(start, count)).collect();
        if tensors.is_empty() && call.has_refusal() {
            tensors.push(call.output(ptr::null_mut(), 0));
        }
        submit!(call.all_reduce_many(tensors, op))
    })
}

fn check_apart(call: &Call<'_>, starts: &[*mut c_void], counts: &[usize]) -> Checked {
    let spans = starts.iter().zip(counts).map(|(&start, &count)| call.span(start, count));
    let mut spans: Vec<_> = spans.enumerate().filter(|(_, span)| !span.is_empty()).collect();
    spans.sort_by_key(|(_, span)| span.start);
    match spans.windows(2).find(|pair| overlap(&pair[0].1, &pair[1].1)) {
        Some(pair) => Err(format!("`buffers[{}]` and `buffers[{}]` overlap", pair[0].0, pair[1].0)),
        None => Ok(()),
    }
}

/// Like allfold_all_reduce, but only the root's `output` is filled. The other ranks' is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_reduce(
    context: *const Context,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    op: MaybeUninit<Op>,
    root: c_int,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let mut call = Call::typed(context, dtype, request)?;
        let (op, root) = (call.op(op), call.rank(root, "root"));
        if call.is_root(root) && ptr::eq(input, output) {
            let data = call.output(output, count);
            return submit!(call.reduce(data, op, root));
        }
        let filled = if call.is_root(root) { count } else { 0 };
        let (input, output) = call.apart((input, count), (output, filled));
        submit!(call.reduce_into(input, output, op, root))
    })
}

/// Reduces every rank's `input`, which has a block of `count` elements for each rank, and gives
/// rank r block r of the result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_reduce_scatter(
    context: *const Context,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    op: MaybeUninit<Op>,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let mut call = Call::typed(context, dtype, request)?;
        let op = call.op(op);
        let (input, output) = call.apart((input, call.for_all(count)), (output, count));
        submit!(call.reduce_scatter(input, output, op))
    })
}

/// Like allfold_reduce_scatter, where block r has `counts[r]` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_reduce_scatter_uneven(
    context: *const Context,
    input: *const c_void,
    counts: *const usize,
    output: *mut c_void,
    dtype: MaybeUninit<Dtype>,
    op: MaybeUninit<Op>,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let mut call = Call::typed(context, dtype, request)?;
        let (op, (counts, total)) = (call.op(op), call.counts(counts, "counts"));
        let (input, output) = call.apart((input, total), (output, counts[call.context.rank()]));
        submit!(call.reduce_scatter_uneven(input, &counts, output, op))
    })
}

/// Replaces rank r's `data` by the reduction of ranks 0 to r. An average is refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_scan(
    context: *const Context,
    data: *mut c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    op: MaybeUninit<Op>,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let mut call = Call::typed(context, dtype, request)?;
        let (op, data) = (call.op(op), call.output(data, count));
        submit!(call.scan(data, op))
    })
}

/// Like allfold_scan, over ranks 0 to r - 1. Rank 0's `data` stays as it is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_exclusive_scan(
    context: *const Context,
    data: *mut c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    op: MaybeUninit<Op>,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let mut call = Call::typed(context, dtype, request)?;
        let (op, data) = (call.op(op), call.output(data, count));
        submit!(call.exclusive_scan(data, op))
    })
}
