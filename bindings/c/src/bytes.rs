//! Byte strings whose lengths the receivers do not know.

use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::ptr;

use crate::arguments::{Out, array, borrow, copy_bytes};
use crate::call::{Call, submit};
use crate::context::Context;
use crate::handle::free;
use crate::request::Request;
use crate::status::{Status, guard, guard_or};

/// A list of byte strings.
pub struct Bytes(Vec<Vec<u8>>);

/// The list that a call fills. It goes to the caller if the call succeeds.
pub(crate) struct PendingList {
    list: *mut Bytes,
    out: Out<*mut Bytes>,
}

impl PendingList {
    /// The strings must be out of use before the list is delivered or dropped.
    pub unsafe fn new(
        strings: Vec<Vec<u8>>,
        out: Out<*mut Bytes>,
    ) -> (Self, &'static mut Vec<Vec<u8>>) {
        let list = Box::into_raw(Box::new(Bytes(strings)));
        // SAFETY: it is a new allocation, which lasts as long as the caller needs.
        (Self { list, out }, unsafe { &mut (*list).0 })
    }

    pub fn deliver<T>(self, outcome: &allfold::Result<T>) {
        if outcome.is_ok() {
            let delivered = ManuallyDrop::new(self);
            delivered.out.set(delivered.list);
        }
    }
}

impl Drop for PendingList {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and the call that filled it has ended.
        unsafe { free(self.list) }
    }
}

/// Gives every rank a list of one string: the root's `length` bytes of `data`. The other ranks' are
/// ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_broadcast_bytes(
    context: *const Context,
    data: *const c_void,
    length: usize,
    root: c_int,
    out: *mut *mut Bytes,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let out = Out::handle(out, "out");
        let mut call = Call::new(context, request)?;
        let (out, root) = (call.note(out).unwrap_or_default(), call.rank(root, "root"));
        let length = if call.is_root(root) { length } else { 0 };
        let own = call.note(copy_bytes(data.cast(), length, "data")).unwrap_or_default();
        // With no tensor to make null, it is the root that gets the call refused.
        let root = if call.has_refusal() { usize::MAX } else { root };
        let (list, strings) = PendingList::new(vec![own], out);
        let string = &mut strings[0];
        submit!(call.broadcast_bytes(string, root), |outcome| list.deliver(outcome))
    })
}

/// Gives every rank the list of every rank's `data`, whatever their lengths.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_all_gather_bytes(
    context: *const Context,
    data: *const c_void,
    length: usize,
    out: *mut *mut Bytes,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let out = Out::handle(out, "out");
        let call = Call::new(context, request)?;
        let out = call.require("all_gather_bytes", out)?;
        let own = call.require("all_gather_bytes", array(data.cast::<u8>(), length, "data"))?;
        let (list, strings) = PendingList::new(Vec::new(), out);
        submit!(call.all_gather_bytes(own, strings), |outcome| list.deliver(outcome))
    })
}

/// How many strings the list has, or 0 if this fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_bytes_count(bytes: *const Bytes) -> usize {
    // SAFETY: the header's rules.
    guard_or(0, || Ok(unsafe { borrow(bytes, "bytes") }?.0.len()))
}

/// String `index`, which has `*length` bytes and lasts as long as the list. Null only if this fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_bytes_get(
    bytes: *const Bytes,
    index: usize,
    length: *mut usize,
) -> *const c_void {
    // SAFETY: the header's rules.
    guard_or(ptr::null(), || unsafe {
        let length = Out::required(length, "length")?;
        length.set(0);
        let strings = &borrow(bytes, "bytes")?.0;
        let beyond = || format!("`index` is {index}, but the list has {} strings", strings.len());
        let string = strings.get(index).ok_or_else(beyond)?;
        length.set(string.len());
        Ok(string.as_ptr().cast())
    })
}

/// Frees the bytes. Null is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_bytes_free(bytes: *mut Bytes) {
    // SAFETY: the header's rules.
    unsafe { free(bytes) }
}
