//! The program's own operations.

use std::ffi::c_int;

use crate::abi::Address;
use crate::buffer::{Scratch, pack, unpack};
use crate::datatype::Datatype;
use crate::handle::Ref;

/// Sets the items at its second address to `first ⊕ second`.
pub type UserFunction = unsafe extern "C" fn(Address, Address, *mut c_int, *mut usize);

#[derive(Clone, Copy)]
pub struct Custom {
    pub function: UserFunction,
    pub is_commutative: bool,
}

impl Custom {
    /// Sets the packed items in `left` to `left ⊕ right`.
    ///
    /// # Panics
    ///
    /// If there is no memory to unpack them. That fails the call.
    pub(super) fn combine(self, datatype: &Ref<Datatype>, left: &mut [u8], right: &[u8]) {
        let (layout, len) = (&*datatype.layout, left.len());
        let count = len / layout.size;
        let (left, right) = (Address::of(left.as_mut_ptr()), Address::of(right.as_ptr()));
        let call = |first, second| {
            // SAFETY: the program gave the function for this use, and both have `count` items.
            unsafe {
                (self.function)(
                    first,
                    second,
                    &mut (count as c_int),
                    &mut (datatype.handle() as usize),
                )
            };
        };
        let span = layout.span(count).expect("the items fit in memory");
        let is_unpacked = layout.is_contiguous(count) && span == (0..len as isize);
        if self.is_commutative && is_unpacked && (left.0 | right.0).is_multiple_of(layout.alignment)
        {
            return call(right, left);
        }
        let lowest = span.start - span.start.rem_euclid(Scratch::ALIGNMENT as isize);
        let [(_first_memory, first), (_second_memory, second)] = [left, right].map(|packed| {
            let memory = Scratch::new(span.end.abs_diff(lowest)).expect("the items fit in memory");
            let start = memory.start.offset(-lowest);
            // SAFETY: the scratch covers the items' span.
            unsafe { unpack(layout, start, packed, len) };
            (memory, start)
        });
        call(first, second);
        // SAFETY: `left` has `count` packed items.
        unsafe { pack(layout, second, count, left) };
    }
}
